"""Checks each fused operation against its plain JAX form on this device, and times both.

python -m benchmarks.kernels --out=runs/kernels.json
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
from absl import app, flags

from benchmarks import measure
from benchmarks.kernel_cases import make_cases
from imwm_jax.core.trees import PyTree
from imwm_jax.ops.dispatch import Operation
from imwm_jax.runtime import machine

OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)
ROW_COUNTS = flags.DEFINE_list("rows", "300,15000", "Row counts: candidates times problems.")
CHAIN_LENGTH = 16  # Dependent calls in one program, so that dispatch does not dominate.
TOLERANCE = 0.01


@functools.partial(jax.jit, static_argnums=0)
def run_chain(function: Callable, weights: PyTree, inputs: PyTree) -> tuple[PyTree, jax.Array]:
    """Returns the first call's outputs, and the last output of a chain that starts with it."""
    apply = jax.jit(jax.vmap(function, (None, 0)))
    (_, *constants), structure = jax.tree.flatten(inputs)
    first = outputs = apply(weights, inputs)
    for _ in range(CHAIN_LENGTH - 1):
        outputs = apply(weights, structure.unflatten([jax.tree.leaves(outputs)[0], *constants]))
    return first, jax.tree.leaves(outputs)[0]


def measure_case(operation: Operation, weights: PyTree, inputs: PyTree) -> dict[str, float]:
    results, outputs = {}, []
    for name, function in {"fused": operation, "plain": operation.reference}.items():
        run = functools.partial(run_chain, function, weights, inputs)
        outputs.append(np.concatenate([np.float32(x) for x in jax.tree.leaves(run()[0])]))
        seconds = measure.timings(lambda run=run: jax.block_until_ready(run()), 0.1)
        results[f"{name}_microseconds"] = 1e6 * float(np.median(seconds)) / CHAIN_LENGTH
    actual, expected = outputs
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    return results | {"relative_error": float(error)}


def main(_: list[str]) -> None:
    rows = []
    with measure.new_file(OUT.value) as results:
        results |= {"hardware": machine.describe(), "rows": rows}
        for row_count in map(int, ROW_COUNTS.value):
            for name, case in make_cases(row_count).items():
                rows.append({"operation": name, "row_count": row_count} | measure_case(*case))
                print(rows[-1], flush=True)
    if not all(row["relative_error"] < TOLERANCE for row in rows):
        raise SystemExit(f"A kernel's relative error exceeds {TOLERANCE}.")


if __name__ == "__main__":
    app.run(main)
