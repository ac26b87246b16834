"""TD-MPC2's layers: normalised perceptrons, SimNorm, and numbers held as histograms."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.reward_config import GROUP
from imwm_jax.nets.layers import Dense, LayerNorm
from imwm_jax.ops.matmul import matmul

REACH = 10.0  # The outermost bins, in symlog.


class NormedMLP(nnx.Module):
    """Layers of linear, LayerNorm and Mish. The output is a latent, or else starts at zero."""

    def __init__(self, sizes: Sequence[int], rngs: nnx.Rngs, latent: bool = False) -> None:
        *hidden, last = itertools.pairwise(sizes)
        self.layers = nnx.List([Dense(a, b, rngs) for a, b in hidden])
        self.layers.append(Dense(*last, rngs, zero=not latent))
        self.norms = nnx.List([LayerNorm(size) for size in sizes[1 : None if latent else -1]])
        self.latent = latent

    def __call__(self, x: jax.Array, action: jax.Array | None = None) -> jax.Array:
        # Not one joined input: all candidates then share the product with their common start.
        kernel, size = self.layers[0].kernel[...], x.shape[-1]
        x = matmul(x, kernel[:size]) + self.layers[0].bias[...]  # type: ignore[index]
        if action is not None:
            x += matmul(action, kernel[size:])
        for norm, layer in zip(self.norms, self.layers[1:], strict=False):
            x = layer(mish(norm(x)))
        return simnorm(self.norms[-1](x)) if self.latent else x


def mish(x: jax.Array) -> jax.Array:
    """Returns x tanh(softplus(x)) from one exponential, in a third of `jax.nn.mish`'s time."""
    power = jnp.exp(jnp.minimum(x, 20.0))
    square = power * (power + 2)
    return x * square / (square + 2)


def simnorm(x: jax.Array) -> jax.Array:
    """Takes a softmax in groups. A group's members lie far apart, so that groups vectorise."""
    return jax.nn.softmax(x.reshape(*x.shape[:-1], GROUP, -1), axis=-2).reshape(x.shape)


def symlog(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def expected(logits: jax.Array) -> jax.Array:
    """Returns the number that a histogram [..., bins] stands for."""
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
    centres = jnp.linspace(-REACH, REACH, logits.shape[-1], dtype=jnp.float32)
    mean = (weights * centres).sum(axis=-1) / weights.sum(axis=-1)
    return jnp.where(mean < 0, -jnp.expm1(-mean), jnp.expm1(mean))


def two_hot_loss(logits: jax.Array, target: jax.Array) -> jax.Array:
    """Returns the cross-entropy of `logits` [..., bins] with the two bins round `target` [...]."""
    bins = logits.shape[-1]
    level = jnp.clip(symlog(target), -REACH, REACH)
    place = (level[..., None] + REACH) * (bins - 1) / (2 * REACH)
    shares = jnp.maximum(1 - jnp.abs(place - jnp.arange(bins)), 0)
    return jax.nn.logsumexp(logits, axis=-1) - (shares * logits).sum(axis=-1)
