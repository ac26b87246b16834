"""The fused operations: each pairs a Hopper kernel with the plain function that defines it."""

import functools
import importlib
from types import ModuleType

import jax
import jax.numpy as jnp

from imwm_jax.core.config import ModelConfig
from imwm_jax.ops import attention, mlp
from imwm_jax.ops.attention import AttentionWeights
from imwm_jax.ops.dispatch import Operation
from imwm_jax.ops.mlp import MlpWeights
from imwm_jax.ops.normalization import ModulationWeights, modulate
from imwm_jax.ops.packing import TILE, PackedWeights

MAX_WIDTH = 192  # A wider accumulator does not fit in registers.
MAX_WINDOW = 3  # A longer window does not fit in shared memory.

MlpBranch = tuple[ModulationWeights, MlpWeights, PackedWeights]
AttentionBranch = tuple[ModulationWeights, AttentionWeights, PackedWeights]


def supports_config(config: ModelConfig) -> bool:
    """Says whether the kernels can compute the predictor that `config` describes."""
    sizes = config.latent_size, config.mlp_size, config.projector_size
    return (
        config.predictor == "transformer"
        and all(size % TILE == 0 for size in sizes)
        and config.latent_size <= MAX_WIDTH
        and config.head_size == TILE
        and config.window <= MAX_WINDOW
    )


@functools.cache
def _import_kernels() -> ModuleType:
    return importlib.import_module("imwm_jax.ops.hopper_kernels")  # Pallas is slow to import.


def _attend_to_tokens(branch: AttentionBranch, inputs: tuple) -> tuple[jax.Array, jax.Array]:
    modulation, weights, _ = branch
    x, condition, past = inputs
    cache = None
    for token in past:
        cache = attention.update_cache(weights, cache, token.astype(jnp.float32))
    output, _ = attention.apply_attention_branch(modulation, weights, x, condition, cache)
    return output, modulate(modulation, x, condition)[0].astype(jnp.bfloat16)


# ((MlpWeights, PackedWeights), x [D]) -> (output [D],)
apply_mlp = Operation(
    lambda weights, x: (mlp.apply_mlp(weights[0], x),),
    lambda weights, x: _import_kernels().run_mlp(weights[1], x),
)
# (MlpBranch, (x [D], condition [D])) -> (output [D],). The condition is bfloat16.
apply_mlp_branch = Operation(
    lambda branch, inputs: (mlp.apply_mlp_branch(*branch[:2], *inputs),),
    lambda branch, inputs: _import_kernels().run_mlp_branch(branch[2], *inputs),
)
# (AttentionBranch, (x [D], condition [D], earlier normalized tokens)) -> (output, normalized x)
apply_attention_branch = Operation(
    _attend_to_tokens,
    lambda branch, inputs: _import_kernels().run_attention_branch(branch[2], *inputs),
)
