"""Weights in the order in which the Hopper kernels read them."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp

from imwm_jax.ops.attention import AttentionWeights
from imwm_jax.ops.mlp import MlpWeights
from imwm_jax.ops.normalization import ModulationWeights

TILE = 64


class PackedWeights(NamedTuple):
    tiles: jax.Array  # [tile_count, D, 64], bfloat16
    vectors: jax.Array  # [vector_count, 64], float32


class Vector(enum.IntEnum):
    """The order of a branch's vectors [D]. An MLP's hidden bias follows them."""

    OUTPUT_BIAS = 0
    SHIFT = 1
    SCALE = 2
    GATE = 3
    NORM_SCALE = 4
    NORM_BIAS = 5


def pack_mlp(weights: MlpWeights) -> PackedWeights:
    tiles = _interleave(_pack_input_tiles(weights.up), _pack_output_tiles(weights.down))
    return PackedWeights(tiles, _pack_vectors(weights.down_bias, weights.up_bias))


def pack_mlp_branch(modulation: ModulationWeights, weights: MlpWeights) -> PackedWeights:
    return _pack_branch(modulation, pack_mlp(weights).tiles, weights.down_bias, weights.up_bias)


def pack_attention_branch(
    modulation: ModulationWeights, weights: AttentionWeights
) -> PackedWeights:
    projections = map(_pack_input_tiles, (weights.query, weights.key, weights.value))
    heads = _interleave(*projections, _pack_output_tiles(weights.out))
    tiles = jnp.concatenate([_pack_input_tiles(weights.value_out), heads])
    return _pack_branch(modulation, tiles, weights.out_bias)


def _pack_branch(
    modulation: ModulationWeights, tiles: jax.Array, output_bias: jax.Array, *hidden_bias: jax.Array
) -> PackedWeights:
    shift, scale, gate = jnp.split(_pack_input_tiles(modulation.kernel), 3)
    norm = modulation.norm_scale, modulation.norm_bias
    vectors = _pack_vectors(output_bias, modulation.bias, *norm, *hidden_bias)
    return PackedWeights(jnp.concatenate([_interleave(scale, shift), tiles, gate]), vectors)


def _pack_input_tiles(kernel: jax.Array) -> jax.Array:
    """Cuts [D, H] into tiles [H / 64, D, 64] of 64 columns."""
    return kernel.reshape(len(kernel), -1, TILE).swapaxes(0, 1)


def _pack_output_tiles(kernel: jax.Array) -> jax.Array:
    """Cuts [H, D] into tiles [H / 64, D, 64] of 64 rows, whose [64, 64] blocks are stacked."""
    width = kernel.shape[1]
    return kernel.reshape(-1, TILE, width // TILE, TILE).swapaxes(1, 2).reshape(-1, width, TILE)


def _interleave(*tiles: jax.Array) -> jax.Array:
    return jnp.stack(tiles, axis=1).reshape(-1, *tiles[0].shape[1:])


def _pack_vectors(*vectors: jax.Array) -> jax.Array:
    return jnp.concatenate(vectors, dtype=jnp.float32).reshape(-1, TILE)
