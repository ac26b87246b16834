"""Sampling noise."""

import jax
import jax.numpy as jnp
import numpy as np

# The normal quantile of u in (-1, 1), over u, as a polynomial in -log(1 - u^2). Within 0.3%.
QUANTILE = (-5.90035e-06, 0.000253008, -0.00372206, 0.0145629, 0.330524, 1.25302)


def sample(key: jax.Array, count: int, shape: tuple[int, ...], beta: jax.Array | None) -> jax.Array:
    """Returns [T, A, count] of unit variance, with power 1 / frequency ** beta along T."""
    white = _normal(key, count, shape)
    if beta is None:
        return white
    # A cosine basis, unlike a Fourier one, does not tie a plan's end to its start.
    steps = shape[0]
    waves = np.arange(steps)
    basis = np.cos(np.pi * np.outer(waves + 0.5, waves) / steps) * np.sqrt(np.minimum(waves + 1, 2))
    colour = basis * jnp.maximum(waves, 1) ** (-beta / 2)
    colour /= jnp.linalg.norm(colour, axis=1, keepdims=True)
    return jnp.einsum("tf,fan->tan", colour.astype(white.dtype), white)


def _normal(key: jax.Array, count: int, shape: tuple[int, ...]) -> jax.Array:
    u = uniform(key, count, shape)
    return u * jnp.polyval(jnp.float32(QUANTILE), -jnp.log((1 - u) * (1 + u)))


def uniform(key: jax.Array, count: int, shape: tuple[int, ...]) -> jax.Array:
    """Stretches one word of `jax.random` into each row of [*shape, count], in (-1, 1).

    `jax.random.normal` takes ten times as long, which is more than a small model's rollouts do.
    """
    counter = jnp.arange(count, dtype=jnp.uint32) * np.uint32(0x9E3779B9)
    bits = jax.random.bits(key, (*shape, 1), jnp.uint32) + counter
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:  # MurmurHash3's finaliser.
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return ((bits.view(jnp.int32) >> 8).astype(jnp.float32) + 0.5) * 2.0**-23
