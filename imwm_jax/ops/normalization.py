"""Layer normalization, and its modulation by a condition (AdaLN)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from imwm_jax.ops.matmul import matmul

INNER_EPSILON = 1e-6
OUTER_EPSILON = 1e-5


class ModulationWeights(NamedTuple):
    """The weights that prepare the input of one residual branch and gate its output.

    Attributes:
        kernel: [D, 3 D], from the condition to the shift, the scale and the gate.
        bias: [3 D].
        norm_scale: [D], of the layer normalization after the modulation.
        norm_bias: [D].
    """

    kernel: jax.Array
    bias: jax.Array
    norm_scale: jax.Array
    norm_bias: jax.Array


def standardize(x: jax.Array, epsilon: float) -> jax.Array:
    x -= x.mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)


def modulate(
    weights: ModulationWeights, x: jax.Array, condition: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns a branch's input [D] and gate [D], for the token `x` [D] and `condition` [D]."""
    shift, scale, gate = jnp.split(matmul(condition, weights.kernel, weights.bias), 3)
    modulated = standardize(x, INNER_EPSILON) * (1 + scale) + shift
    return standardize(modulated, OUTER_EPSILON) * weights.norm_scale + weights.norm_bias, gate
