"""The `imwm` command."""
