"""The perceptrons behind the small models."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imwm_jax.nets.layers import Dense

GATED_BLOCKS = 3


class MLP(nnx.Module):
    """Maps [..., sizes[0]] to [..., sizes[-1]]."""

    def __init__(self, sizes: Sequence[int], rngs: nnx.Rngs, zero_output: bool = False) -> None:
        *hidden, last = itertools.pairwise(sizes)
        self.hidden = nnx.List([Dense(a, b, rngs) for a, b in hidden])
        self.output = Dense(*last, rngs, zero=zero_output)

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        return self.output(x)


class GatedBlocks(nnx.Module):
    """Residual blocks that multiply two projections, and start as the identity.

    Contact depends on where one thing lies in another's frame, which is a product of coordinates.
    """

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.gates = nnx.List([Dense(width, width, rngs) for _ in range(GATED_BLOCKS)])
        self.values = nnx.List([Dense(width, width, rngs) for _ in range(GATED_BLOCKS)])
        self.mixes = nnx.List([Dense(width, width, rngs, zero=True) for _ in range(GATED_BLOCKS)])

    def __call__(self, x: jax.Array) -> jax.Array:
        for gate, value, mix in zip(self.gates, self.values, self.mixes, strict=True):
            unit = x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)
            x += mix(jax.nn.relu(gate(unit)) * value(unit))
        return x


class GatedMLP(GatedBlocks):
    """Gated blocks between an input layer and an output layer that starts at zero."""

    def __init__(self, inputs: int, width: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.input = Dense(inputs, width, rngs)
        super().__init__(width, rngs)
        self.output = Dense(width, outputs, rngs, zero=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.output(super().__call__(self.input(x)))


def waves(x: jax.Array, count: int) -> jax.Array:
    """Appends to `x` [D] two triangle waves of each number at each of `count` frequencies.

    A perceptron of bare coordinates takes very long to learn many sharp walls.
    """
    if not count:
        return x
    turns = (
        x[:, None, None] * 0.3 * 1.7 ** np.arange(count)[:, None] + np.array([0, 0.25])
    ).ravel()
    return jnp.concatenate([x, 4 * jnp.abs(turns - jnp.round(turns)) - 1])


def head(sizes: Sequence[int], gated: bool, rngs: nnx.Rngs) -> MLP | GatedMLP:
    """Returns a perceptron whose output starts at zero."""
    if gated:
        return GatedMLP(sizes[0], sizes[1], sizes[-1], rngs)
    return MLP(sizes, rngs, zero_output=True)
