"""SIGReg, the regulariser with which LeWM keeps its latents from collapsing."""

import jax
import jax.numpy as jnp

KNOTS = 17
LAST_KNOT = 3.0


def sigreg(key: jax.Array, latents: jax.Array, directions: int) -> jax.Array:
    """Measures how far `latents` [B, T, D] are from a unit Gaussian, averaged over T.

    Along each random direction it compares the batch's characteristic function with the Gaussian's.
    """
    axes = jax.random.normal(key, (latents.shape[-1], directions))
    projected = latents @ (axes / jnp.linalg.norm(axes, axis=0))
    t, dt = jnp.linspace(0.0, LAST_KNOT, KNOTS, retstep=True)
    gaussian = jnp.exp(-(t**2) / 2)
    weights = gaussian * jnp.full(KNOTS, 2 * dt).at[:: KNOTS - 1].set(dt)

    # The knots are evenly spaced, so each one's phase is the last one's turned by the same angle.
    # That takes one sine and cosine instead of 17.
    turn_cos, turn_sin = jnp.cos(dt * projected), jnp.sin(dt * projected)
    cos, sin, total = turn_cos, turn_sin, jnp.zeros(())
    for knot in range(1, KNOTS):  # At t = 0 both functions are 1.
        gap = (cos.mean(axis=0) - gaussian[knot]) ** 2 + sin.mean(axis=0) ** 2
        total += weights[knot] * gap.mean()
        cos, sin = cos * turn_cos - sin * turn_sin, sin * turn_cos + cos * turn_sin
    return len(latents) * total
