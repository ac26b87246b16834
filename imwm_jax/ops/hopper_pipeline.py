"""The launch, weight streaming and row access that the Hopper kernels share (Pallas Mosaic GPU).

Each compute warpgroup owns 64 rows, held in registers as a list of [64, 64] column blocks. One more
warpgroup streams the weights, packed as tiles [width, 64], through a ring buffer in shared memory.
With few rows, several thread blocks split the hidden units, and their partial sums are added after
the kernel.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from imwm_jax.ops.packing import TILE

MULTIPROCESSOR_COUNT = 132
SHARED_MEMORY_BYTES = 226 * 1024
MAX_SPLIT_COUNT = 16
SWIZZLED = (plgpu.TilingTransform((8, TILE)), plgpu.SwizzleTransform(128))

# JAX 0.10, the last for Python 3.11, requires the argument that later versions deprecate.
_load: Any = plgpu.load
if jax.__version_info__ < (0, 11):
    _load = functools.partial(_load, idx=...)

Ref = Any
Outputs = tuple[jax.Array, ...]
Blocks = list[jax.Array]  # The [64, 64] column blocks of a matrix [64, width].


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The order in which a kernel reads its tiles: a prologue, equal steps, then an epilogue.

    Attributes:
        prologue_size: tiles at the start of the array, which every split reads.
        step_count: steps over all splits; each covers 64 hidden units.
        step_size: tiles in each step.
        epilogue_size: tiles at the end of the array, which every split reads.
        buffer_count: matrices [64, width] that each warpgroup keeps in shared memory.
    """

    prologue_size: int
    step_count: int
    step_size: int
    epilogue_size: int
    buffer_count: int = 0


@dataclasses.dataclass(frozen=True)
class Warpgroup:
    """What the code of one compute warpgroup can access.

    Attributes:
        index: within its thread block.
        rows: its 64 rows of the inputs and outputs.
        buffers: each [warpgroup_count, 64, width], in shared memory.
        vectors: [vector_count, 64] in shared memory.
        tiles: the ring buffer [slot_count, width, 64].
        loaded: for each slot, the barrier on which its tile arrives.
        released: for each slot, the barrier on which it becomes free.
        split_count: thread blocks that share these rows.
        first_step: the first of this split's steps.
        step_count: steps of this split.
    """

    index: jax.Array
    rows: Any
    buffers: list[Ref]
    vectors: Ref
    tiles: Ref
    loaded: Ref
    released: Ref
    split_count: int
    first_step: jax.Array
    step_count: int

    def load_block(self, matrix: Ref, index: int) -> jax.Array:
        block = matrix.at[self.rows, pl.ds(index * TILE, TILE)]
        return _load(block, layout=plgpu.Layout.WGMMA, optimized=False)

    def load_rows(self, matrix: Ref) -> Blocks:
        return [self.load_block(matrix, index) for index in range(matrix.shape[1] // TILE)]

    def store_block(self, matrix: Ref, index: int, block: jax.Array) -> None:
        matrix[self.rows, pl.ds(index * TILE, TILE)] = block

    def get_buffer(self, index: int) -> Ref:
        """Returns its own matrix [64, width] in shared memory. Call it again for each matmul.

        The barrier makes the compiler recompute a matmul's 12 address descriptors. It would keep
        those of every buffer and slot in registers, and spill.
        """
        return self.buffers[index].at[lax.optimization_barrier(self.index)]

    def fill_buffer(self, index: int, blocks: Blocks) -> None:
        """Stores `blocks` to buffer `index`, where a matmul can read them."""
        buffer = self.get_buffer(index)
        for columns, block in zip(get_block_slices(buffer.shape[1]), blocks, strict=True):
            buffer[:, columns] = block
        plgpu.commit_smem()

    def read_buffer(self, index: int) -> Blocks:
        buffer = self.get_buffer(index)
        return [buffer[:, columns] for columns in get_block_slices(buffer.shape[1])]

    def load_vector(self, index: int | jax.Array) -> jax.Array:
        """Returns vector `index`, repeated in each row of a block."""
        vector = _load(self.vectors.at[index], layout=plgpu.Layout.WGMMA.reduce(0))
        return lax.broadcast_in_dim(vector, (TILE, TILE), [1])

    def acquire_tile(self, index: int | jax.Array) -> Ref:
        """Waits for tile `index` of this split's schedule."""
        slot = self._get_slot(index)
        plgpu.barrier_wait(self.loaded.at[slot])
        return self.tiles.at[lax.optimization_barrier(slot)]

    def release_tile(self, index: int | jax.Array) -> None:
        plgpu.barrier_arrive(self.released.at[self._get_slot(index)])

    def project(self, x: Blocks | Ref, index: int | jax.Array) -> jax.Array:
        """Returns x @ tile `index` as float32 [64, 64], and releases the tile."""
        output = multiply(x, self.acquire_tile(index))
        self.release_tile(index)
        return output

    def _get_slot(self, index: int | jax.Array) -> jax.Array:
        return lax.rem(jnp.int32(index), jnp.int32(self.tiles.shape[0]))


def get_block_slices(width: int) -> list[Any]:
    return [pl.ds(start, TILE) for start in range(0, width, TILE)]


def accumulate_input_tile(accumulator: Ref, x: Blocks | Ref, tile: Ref) -> None:
    """Starts accumulator [64, 64] += x [64, width] @ tile, for `x` in registers or a buffer."""
    if not isinstance(x, list):
        plgpu.wgmma(accumulator, x, tile)
        return
    for block, rows in zip(x, get_block_slices(tile.shape[0]), strict=True):
        plgpu.wgmma(accumulator, block, tile.at[rows])


def accumulate_output_tile(accumulators: Sequence[Ref], hidden: jax.Array, tile: Ref) -> None:
    """Starts accumulators [64, width] += hidden [64, 64] @ a tile of 64 rows of a matrix."""
    for accumulator, rows in zip(accumulators, get_block_slices(tile.shape[0]), strict=True):
        plgpu.wgmma(accumulator, hidden, tile.at[rows])


def multiply(x: Blocks | Ref, tile: Ref) -> jax.Array:
    """Returns x @ tile as float32 [64, 64], once every pending matmul has completed."""

    def compute(accumulator: Ref) -> jax.Array:
        accumulate_input_tile(accumulator, x, tile)
        return accumulator[...]

    return pl.run_scoped(compute, plgpu.ACC((TILE, TILE), jnp.float32))


def run_accumulation(function: Callable[[Sequence[Ref]], None], block_count: int) -> Blocks:
    """Calls `function` on `block_count` zeroed accumulators, and returns their final values."""

    def compute(*accumulators: Ref) -> Blocks:
        function(accumulators)
        return [accumulator[...] for accumulator in accumulators]

    return pl.run_scoped(compute, *[plgpu.ACC((TILE, TILE), jnp.float32)] * block_count)


def choose_partition(row_count: int, step_count: int) -> tuple[int, int]:
    """Returns the compute warpgroups in a thread block, and the splits, that fill one wave."""
    warpgroup_count = 1 if pl.cdiv(row_count, TILE) <= MULTIPROCESSOR_COUNT // 8 else 2
    block_count = pl.cdiv(row_count, TILE * warpgroup_count)
    maximum = min(MULTIPROCESSOR_COUNT // block_count, MAX_SPLIT_COUNT, step_count)
    split_count = 1
    while 2 * split_count <= maximum and step_count % (2 * split_count) == 0:
        split_count *= 2
    return warpgroup_count, split_count


def launch(
    compute: Callable[..., None],
    schedule: Schedule,
    tiles: jax.Array,
    vectors: jax.Array,
    inputs: Sequence[jax.Array],
    name: str,
    extra_output_count: int = 0,
) -> Outputs:
    """Runs `compute(warpgroup, input_refs, output_ref, *extra_output_refs)` on each 64 rows.

    Args:
        compute: stores its split's partial sum to `output_ref`.
        schedule: the order in which `compute` acquires the tiles.
        tiles: [tile_count, width, 64], bfloat16.
        vectors: [vector_count, 64], float32.
        inputs: each [row_count, width].
        name: the kernel's name in a profile.
        extra_output_count: outputs in bfloat16, to which every split stores the same values.

    Returns:
        The sum over the splits in float32, then the extra outputs; each [row_count, width].
    """
    row_count, width = inputs[0].shape
    padded_count = max(row_count, TILE)
    inputs = [jnp.pad(x, ((0, padded_count - row_count), (0, 0))) for x in inputs]
    warpgroup_count, split_count = choose_partition(row_count, schedule.step_count)
    step_count = schedule.step_count // split_count
    epilogue_start = schedule.prologue_size + step_count * schedule.step_size
    tile_count = epilogue_start + schedule.epilogue_size
    capacity = (SHARED_MEMORY_BYTES - 4 * vectors.size) // (2 * TILE * width)
    slot_count = min(capacity - warpgroup_count * schedule.buffer_count, tile_count)

    def run_block(input_refs: Ref, tiles_ref: Ref, vectors_ref: Ref, *refs: Ref) -> None:
        output_ref, *extra_refs, buffers, ring, vector_buffer, barriers = refs
        vectors_loaded, loaded, released = barriers
        index = lax.axis_index("warpgroup")
        split = lax.axis_index("split")

        @pl.when(index < warpgroup_count)
        def consume() -> None:
            if warpgroup_count > 1:
                plgpu.set_max_registers(232, action="increase")
            # The last rows overlap the preceding ones, which then get the same values twice.
            first_row = (lax.axis_index("block") * warpgroup_count + index) * TILE
            warpgroup = Warpgroup(
                index=index,
                rows=pl.ds(jnp.minimum(first_row, padded_count - TILE), TILE),
                buffers=buffers,
                vectors=vector_buffer,
                tiles=ring,
                loaded=loaded,
                released=released,
                split_count=split_count,
                first_step=split * step_count,
                step_count=step_count,
            )
            plgpu.barrier_wait(vectors_loaded)
            compute(warpgroup, input_refs, output_ref.at[split], *extra_refs)

        @pl.when(index == warpgroup_count)
        def produce() -> None:
            if warpgroup_count > 1:
                plgpu.set_max_registers(40, action="decrease")
            plgpu.copy_gmem_to_smem(vectors_ref, vector_buffer, vectors_loaded)

            @pl.loop(0, tile_count)
            def load_tile(tile: jax.Array) -> None:
                slot = lax.rem(tile, jnp.int32(slot_count))
                pl.when(tile >= slot_count)(lambda: plgpu.barrier_wait(released.at[slot]))
                offset = split * step_count * schedule.step_size
                offset = jnp.where(tile < schedule.prologue_size, 0, offset)
                offset = jnp.where(tile < epilogue_start, offset, len(tiles) - tile_count)
                plgpu.copy_gmem_to_smem(tiles_ref.at[tile + offset], ring.at[slot], loaded.at[slot])

    buffer_type = plgpu.SMEM((warpgroup_count, TILE, width), jnp.bfloat16, transforms=SWIZZLED)
    partial_sums, *extra_outputs = plgpu.kernel(
        run_block,
        out_type=[
            jax.ShapeDtypeStruct((split_count, padded_count, width), jnp.float32),
            *[jax.ShapeDtypeStruct((padded_count, width), jnp.bfloat16)] * extra_output_count,
        ],
        scratch_types=[
            [buffer_type] * schedule.buffer_count,
            plgpu.SMEM((slot_count, width, TILE), jnp.bfloat16, transforms=SWIZZLED),
            plgpu.SMEM(vectors.shape, jnp.float32, transforms=()),
            [
                plgpu.Barrier(),
                plgpu.Barrier(num_barriers=slot_count),
                plgpu.Barrier(num_arrivals=warpgroup_count, num_barriers=slot_count),
            ],
        ],
        grid=(pl.cdiv(row_count, TILE * warpgroup_count), split_count),
        grid_names=("block", "split"),
        num_threads=warpgroup_count + 1,
        thread_name="warpgroup",
        kernel_name=name,
        compiler_params=plgpu.CompilerParams(approx_math=True),
    )(inputs, tiles, vectors)
    return tuple(x[:row_count] for x in (partial_sums.sum(axis=0), *extra_outputs))
