"""Several devices and hosts. Weights and data are copied to each device; batches are split."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import PyTree

P = ParamSpec("P")
T = TypeVar("T")
AXIS = "devices"


def mesh(devices: Sequence[jax.Device] | None = None) -> Mesh:
    """Returns a row of `devices`; by default those of all hosts."""
    return Mesh(np.array(jax.devices() if devices is None else devices), (AXIS,))


def split(tree: PyTree) -> PyTree:
    """Inside `jit`, deals the first axis of every leaf out to the devices."""
    return _constrain(tree, mesh(), PartitionSpec(AXIS))


def whole(tree: PyTree, over: Mesh | None = None) -> PyTree:
    """Inside `jit`, gives every device all of `tree`, so that any host can read it."""
    return _constrain(tree, over or mesh(), PartitionSpec())


def _constrain(tree: PyTree, over: Mesh, spec: PartitionSpec) -> PyTree:
    return (
        jax.lax.with_sharding_constraint(tree, NamedSharding(over, spec)) if over.size > 1 else tree
    )


def on_each(
    function: Callable[[PyTree, jax.Array], PyTree], shared: PyTree, items: np.ndarray, over: Mesh
) -> PyTree:
    """Runs `function(shared, item)` with one of `items` on each device, and stacks the results."""

    def run(shared: PyTree, items: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[None], function(shared, items[0]))

    specs = PartitionSpec(), PartitionSpec(AXIS)
    run = jax.shard_map(run, mesh=over, in_specs=specs, out_specs=specs[1], check_vma=False)
    return whole(run(shared, items), over)


def copied(tree: PyTree, over: Mesh | None = None) -> PyTree:
    """Puts on every device a `tree` that all hosts hold alike."""
    if jax.device_count() == 1:
        return jax.device_put(tree)
    return _copy(tree, NamedSharding(over or mesh(), PartitionSpec()))


@jax.jit(static_argnums=1)  # Unlike `device_put`, this does not compare the hosts' copies.
def _copy(tree: PyTree, sharding: NamedSharding) -> PyTree:
    return jax.lax.with_sharding_constraint(tree, sharding)


def once(action: Callable[[], object]) -> None:
    """Runs `action` on the first host while the others wait. If it fails there, all fail."""
    failure = None
    try:
        if jax.process_index() == 0:
            action()
    except Exception as error:
        failure = error
    failed = jax.process_count() > 1 and multihost_utils.broadcast_one_to_all(failure is not None)
    if failure or failed:
        raise failure or InputError("Process 0 stopped. Its message names the cause.")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_hopper(device: jax.Device) -> bool:
    return device.device_kind.startswith("NVIDIA") and device.compute_capability == "9.0"


def get_accelerator_memory() -> int:
    """Returns the bytes that JAX may use on a local accelerator, or on an assumed one of 32 GiB."""
    statistics = jax.local_devices()[0].memory_stats()
    return statistics["bytes_limit"] if statistics else 2**35


def exact(function: Callable[P, T]) -> Callable[P, T]:
    """Keeps all of float32 in the products of `function`, where a GPU would keep 10 bits.

    A network does not mind those. Physics drifts, and pictures shift by whole pixels.
    """
    return jax.default_matmul_precision("highest")(function)


def cores() -> int:
    """Returns how many CPU cores this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
