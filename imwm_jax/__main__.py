from imwm_jax.cli.main import main

main()
