"""Maps a function over many rows within a memory budget."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.extend import core
from jax.sharding import Mesh

from imwm_jax.core import devices
from imwm_jax.core.trees import PyTree

CPU_MEMORY = 2**30
ACCELERATOR_MEMORY_FRACTION = 0.25
# A CPU is quickest on chunks that stay in its cache, provided that they fill a matrix product.
CPU_CACHE = 2**23  # For each core.
CPU_ROWS = 512
EVEN = 64  # XLA splits a long loop among cores, and vectorises it only if the shares are equal.
_MARK = 10_007  # A batch size that no model's own axis is a multiple of.


class ChunkSizes(NamedTuple):
    """The most rows that a device computes at a time, by the platform that is compiled for."""

    cpu: int
    accelerator: int

    def get_local(self) -> int:
        return self.cpu if devices.on_cpu() else self.accelerator

    def divide(self, group_size: int) -> "ChunkSizes":
        """Returns the sizes in whole groups of `group_size` rows, and at least 1."""
        return ChunkSizes(*(max(size // group_size, 1) for size in self))


def select_by_platform(function: Callable[[int], PyTree], sizes: ChunkSizes) -> PyTree:
    """Returns `function(size)`, with the size of the platform that is compiled for."""
    if sizes.cpu == sizes.accelerator:
        return function(sizes.cpu)
    cpu, accelerator = (functools.partial(function, size) for size in sizes)
    return jax.lax.platform_dependent(cpu=cpu, default=accelerator)


def mapped(
    function: Callable[[PyTree], PyTree],
    rows: PyTree,
    chunk: int | ChunkSizes,
    mesh: Mesh | None = None,
    axis: int = 0,
) -> PyTree:
    """Does `vmap(function, axis)(rows)`, with at most `chunk` rows at a time on each device.

    With a `mesh`, `function` must be a pytree such as `Partial`, and close over no array.
    """
    count = jax.tree.leaves(rows)[0].shape[axis]
    if isinstance(chunk, ChunkSizes):
        sizes = ChunkSizes(*(min(size, count) for size in chunk))
        return select_by_platform(lambda size: mapped(function, rows, size, mesh, axis), sizes)
    shared = mesh is not None and min(count, mesh.size) > 1
    if count <= chunk and not shared:
        return jax.vmap(function, axis)(rows)

    # Parts are equal, so the last may overlap the one before: a remainder would compile once more.
    parts = mesh.size if mesh is not None and shared else -(-count // chunk)
    size = -(-count // parts)
    if size > 16 * EVEN:
        size = min(size + -size % EVEN, count if shared else chunk)
    firsts = np.minimum(np.arange(parts) * size, count - size)

    def run(job: tuple, first: jax.Array) -> PyTree:
        function, rows = job
        part = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, first, size, axis), rows)
        return mapped(function, part, chunk, axis=axis)

    if mesh is not None and shared:
        outputs = devices.on_each(run, (function, rows), firsts, mesh)
    else:
        outputs = jax.lax.map(lambda first: run((function, rows), first), firsts)
    part = np.arange(count) // size
    where = slice(None) if count == parts * size else part * size + np.arange(count) - firsts[part]
    return jax.tree.map(lambda x: x.reshape(parts * size, *x.shape[2:])[where], outputs)


def estimate_chunk_sizes(
    function: Callable[[PyTree], PyTree], rows: PyTree, memory: int | None
) -> ChunkSizes:
    """Returns the chunks for `mapped` that stay within `memory` bytes, or a default budget."""
    marked = jax.tree.map(lambda x: jax.ShapeDtypeStruct((_MARK, *x.shape[1:]), x.dtype), rows)
    row_bytes = max(_peak(jax.make_jaxpr(jax.vmap(function))(marked).jaxpr), 1)
    # A lone device splits each matmul among all cores, which only a large matmul repays.
    cache_bytes = CPU_CACHE * (devices.cores() if jax.device_count() == 1 else 1)
    cpu_bytes = min(memory or CPU_MEMORY, max(cache_bytes, CPU_ROWS * row_bytes))
    default_bytes = int(ACCELERATOR_MEMORY_FRACTION * devices.get_accelerator_memory())
    return ChunkSizes(cpu_bytes, memory or default_bytes).divide(row_bytes)


def _peak(jaxpr: core.Jaxpr) -> int:
    """Returns the most bytes that one row holds at any time."""

    def size(variable: core.Var) -> int:
        values = math.prod(getattr(variable.aval, "shape", ()))
        return 0 if values % _MARK else 4 * values // _MARK

    def variables(atoms: list) -> set[core.Var]:
        return {atom for atom in atoms if isinstance(atom, core.Var)}

    # Backwards, a value comes alive at its last use and ends where it is made.
    alive = variables(jaxpr.outvars)
    held = peak = sum(map(size, alive))
    for equation in reversed(jaxpr.eqns):
        made, used = alive & variables(equation.outvars), variables(equation.invars) - alive
        inner = max(map(_peak, core.jaxprs_in_params(equation.params)), default=0)
        held += sum(map(size, used))
        peak = max(peak, held + inner)
        held -= sum(map(size, made))
        alive -= made
        alive |= used
    return peak
