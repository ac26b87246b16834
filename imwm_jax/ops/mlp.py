"""The two-layer MLP, alone and as a modulated residual branch."""

from typing import NamedTuple

import jax

from imwm_jax.ops.matmul import gelu, matmul
from imwm_jax.ops.normalization import ModulationWeights, modulate


class MlpWeights(NamedTuple):
    up: jax.Array  # [I, H]
    up_bias: jax.Array  # [H]
    down: jax.Array  # [H, O]
    down_bias: jax.Array  # [O]


def apply_mlp(weights: MlpWeights, x: jax.Array) -> jax.Array:
    """Maps `x` [..., I] to [..., O]."""
    hidden = gelu(matmul(x, weights.up, weights.up_bias), weights.down.dtype)
    return matmul(hidden, weights.down, weights.down_bias)


def apply_mlp_branch(
    modulation: ModulationWeights, weights: MlpWeights, x: jax.Array, condition: jax.Array
) -> jax.Array:
    """Returns the token `x` [D] plus its gated MLP output, under `condition` [D]."""
    normalized, gate = modulate(modulation, x, condition)
    return x + gate * apply_mlp(weights, normalized)
