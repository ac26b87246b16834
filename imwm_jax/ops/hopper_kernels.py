"""The MLP and attention branches as Hopper kernels, with their norms, modulation and residual.

Hidden activations stay in registers. Attention recomputes keys and values from the window's
normalized tokens, which is faster than reading a cache that is ten times as large.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from imwm_jax.ops import hopper_pipeline as pipeline
from imwm_jax.ops.hopper_pipeline import Blocks, Outputs, Ref, Schedule, Warpgroup
from imwm_jax.ops.normalization import INNER_EPSILON, OUTER_EPSILON
from imwm_jax.ops.packing import TILE, PackedWeights, Vector


def run_mlp(weights: PackedWeights, x: jax.Array) -> Outputs:
    """Computes `apply_mlp` on `x` [row_count, D]."""
    block_count = x.shape[1] // TILE

    def compute(group: Warpgroup, inputs: Sequence[Ref], output: Ref) -> None:
        blocks = _accumulate_mlp(group, group.load_rows(inputs[0]), 0, block_count)
        for i, block in enumerate(blocks):
            group.store_block(output, i, _add_output_bias(group, block, i))

    schedule = Schedule(0, len(weights.tiles) // 2, 2, 0)
    return pipeline.launch(compute, schedule, *weights, [x.astype(jnp.bfloat16)], "mlp")


def run_mlp_branch(weights: PackedWeights, x: jax.Array, condition: jax.Array) -> Outputs:
    """Computes `apply_mlp_branch` on `x` and `condition`, each [row_count, D]."""
    block_count = x.shape[1] // TILE
    step_count = (len(weights.tiles) - 3 * block_count) // 2
    schedule = Schedule(2 * block_count, step_count, 2, block_count, buffer_count=2)

    def compute(group: Warpgroup, inputs: Sequence[Ref], output: Ref) -> None:
        group.fill_buffer(1, _modulate(group, *inputs))
        # With every block in registers, ptxas runs short of them and serializes the matmuls.
        normalized = [group.get_buffer(1).at[:, :TILE], *group.read_buffer(1)[1:]]
        first_bias = len(Vector) * block_count
        blocks = _accumulate_mlp(group, normalized, schedule.prologue_size, first_bias)
        _store_residual(group, schedule, blocks, inputs[0], output)

    return pipeline.launch(compute, schedule, *weights, [x, condition], "mlp_branch")


def run_attention_branch(
    weights: PackedWeights, x: jax.Array, condition: jax.Array, past: Sequence[jax.Array]
) -> Outputs:
    """Computes `apply_attention_branch` on `x` and `condition`, each [row_count, D].

    `past` holds the window's earlier normalized tokens, likewise shaped, in bfloat16. Returns the
    branch's output and the normalized `x`.
    """
    block_count = x.shape[1] // TILE
    head_count = (len(weights.tiles) - 4 * block_count) // 4 if past else 0
    schedule = Schedule(3 * block_count, head_count, 4, block_count, max(len(past) + 1, 2))

    def compute(group: Warpgroup, inputs: Sequence[Ref], output: Ref, token_output: Ref) -> None:
        x, condition, *past = inputs
        normalized = _modulate(group, x, condition)
        for i, block in enumerate(normalized):
            group.store_block(token_output, i, block)
        first_token = group.load_rows(past[0]) if past else normalized
        if past:
            _fill_buffers(group, first_token, past[1:], normalized)
        share = [block * (1 / group.split_count) for block in first_token]

        def accumulate(accumulators: Sequence[Ref]) -> None:
            for index, accumulator in enumerate(accumulators, 2 * block_count):
                pipeline.accumulate_input_tile(accumulator, share, group.acquire_tile(index))
                plgpu.wgmma_wait(0)
                group.release_tile(index)
            if past:
                attend = functools.partial(_accumulate_head, group, schedule, accumulators)
                pl.loop(0, group.step_count)(attend)
                group.fill_buffer(0, group.load_rows(condition))

        blocks = pipeline.run_accumulation(accumulate, block_count)
        _store_residual(group, schedule, blocks, x, output)

    name = f"attention_branch_{len(past) + 1}"
    return pipeline.launch(compute, schedule, *weights, [x, condition, *past], name, 1)


def _broadcast_column(column: jax.Array) -> jax.Array:
    return lax.broadcast_in_dim(column, (TILE, TILE), [0])


def _standardize(blocks: Blocks, epsilon: float) -> Blocks:
    def get_row_means(blocks: Blocks) -> jax.Array:
        return functools.reduce(jnp.add, blocks).sum(axis=1) * (1 / (TILE * len(blocks)))

    mean = _broadcast_column(get_row_means(blocks))
    blocks = [block - mean for block in blocks]
    scale = _broadcast_column(lax.rsqrt(get_row_means([x * x for x in blocks]) + epsilon))
    return [block * scale for block in blocks]


def _modulate(group: Warpgroup, x_ref: Ref, condition_ref: Ref) -> Blocks:
    """Returns the branch's normalized input in bfloat16, and leaves the condition in buffer 0."""
    blocks = group.load_rows(x_ref)
    group.fill_buffer(0, group.load_rows(condition_ref))
    modulated = group.get_buffer(1)
    count = len(blocks)
    columns = pipeline.get_block_slices(count * TILE)
    # Storing each block at once stops ptxas from deferring its arithmetic and spilling registers.
    for i, block in enumerate(_standardize(blocks, INNER_EPSILON)):
        scale = group.project(group.get_buffer(0), 2 * i)
        scale += group.load_vector(Vector.SCALE * count + i)
        shift = group.project(group.get_buffer(0), 2 * i + 1)
        shift += group.load_vector(Vector.SHIFT * count + i)
        modulated[:, columns[i]] = (block * (1 + scale) + shift).astype(jnp.bfloat16)
    blocks = _standardize([x.astype(jnp.float32) for x in group.read_buffer(1)], OUTER_EPSILON)
    for i in range(count):
        blocks[i] *= group.load_vector(Vector.NORM_SCALE * count + i)
        blocks[i] += group.load_vector(Vector.NORM_BIAS * count + i)
    return [block.astype(jnp.bfloat16) for block in blocks]


def _add_output_bias(group: Warpgroup, block: jax.Array, index: int) -> jax.Array:
    """Adds this split's share of the bias, whose vectors come first, to column block `index`."""
    return block + group.load_vector(index) * (1 / group.split_count)


def _store_residual(
    group: Warpgroup, schedule: Schedule, blocks: Blocks, x_ref: Ref, output_ref: Ref
) -> None:
    """Stores this split's share of x + gate * (blocks + bias). Buffer 0 holds the condition."""
    first_tile = schedule.prologue_size + group.step_count * schedule.step_size
    for i, block in enumerate(blocks):
        x = group.load_block(x_ref, i) * (1 / group.split_count)
        gate = group.project(group.get_buffer(0), first_tile + i)
        gate += group.load_vector(Vector.GATE * len(blocks) + i)
        group.store_block(output_ref, i, x + gate * _add_output_bias(group, block, i))


def _accumulate_mlp(group: Warpgroup, x: Blocks, first_tile: int, first_bias: int) -> Blocks:
    """Returns gelu(x @ up + bias) @ down over this split's hidden units."""

    def activate(step: int | jax.Array) -> jax.Array:
        hidden = pipeline.multiply(x, group.acquire_tile(first_tile + 2 * step))
        group.release_tile(first_tile + 2 * step)
        hidden += group.load_vector(first_bias + group.first_step + step)
        half = 0.5 * hidden
        inner = hidden * (0.7978845608 + 0.0356774081 * hidden * hidden)
        return (half + half * jnp.tanh(inner)).astype(jnp.bfloat16)

    def accumulate(accumulators: Sequence[Ref]) -> None:
        def advance(step: jax.Array, activation: jax.Array) -> jax.Array:
            down = first_tile + 2 * step - 1
            pipeline.accumulate_output_tile(accumulators, activation, group.acquire_tile(down))
            activation = activate(step)  # Its wait also covers the matmul above.
            group.release_tile(down)
            return activation

        activation = lax.fori_loop(1, group.step_count, advance, activate(0))
        last = first_tile + 2 * group.step_count - 1
        pipeline.accumulate_output_tile(accumulators, activation, group.acquire_tile(last))
        plgpu.wgmma_wait(0)
        group.release_tile(last)

    return pipeline.run_accumulation(accumulate, len(x))


def _fill_buffers(
    group: Warpgroup, first_token: Blocks, middle_refs: Sequence[Ref], newest: Blocks
) -> None:
    """Stores the newest token, then each later token's difference from the first."""
    group.fill_buffer(0, newest)
    tokens = [*map(group.load_rows, middle_refs), newest]
    for index, token in enumerate(tokens, 1):
        group.fill_buffer(index, [x - first for x, first in zip(token, first_token, strict=True)])


def _accumulate_head(
    group: Warpgroup, schedule: Schedule, accumulators: Sequence[Ref], head: jax.Array
) -> None:
    differences = range(1, len(group.buffers))
    query_tile, key_tile, value_tile, out_tile = (
        schedule.prologue_size + 4 * head + offset for offset in range(4)
    )
    query = group.project(group.get_buffer(0), query_tile)
    tile = group.acquire_tile(key_tile)
    keys = (pipeline.multiply(group.get_buffer(i), tile) for i in differences)
    logits = [(query * key).sum(axis=1) * TILE**-0.5 for key in keys]
    group.release_tile(key_tile)

    # The first token's key is the origin of the differences, so its logit is 0.
    maximum = jnp.maximum(functools.reduce(jnp.maximum, logits), 0.0)
    exponentials = [jnp.exp(logit - maximum) for logit in logits]
    scale = 1.0 / functools.reduce(jnp.add, exponentials, jnp.exp(-maximum))

    tile = group.acquire_tile(value_tile)
    values = (pipeline.multiply(group.get_buffer(i), tile) for i in differences)
    pairs = zip(exponentials, values, strict=True)
    terms = (_broadcast_column(exponential * scale) * value for exponential, value in pairs)
    mixed = functools.reduce(jnp.add, terms).astype(jnp.bfloat16)
    group.release_tile(value_tile)
    pipeline.accumulate_output_tile(accumulators, mixed, group.acquire_tile(out_tile))
    plgpu.wgmma_wait(0)
    group.release_tile(out_tile)
