"""Compiles the main programs for a GPU that this machine need not have, and tabulates them.

It needs `jax[cuda13]` and JAX_PLATFORMS=cpu. Nothing is autotuned or run.

python -m benchmarks.cross_compile --target=h100_sxm.txtpb --out=runs/cross_compile.json
"""

import time
from pathlib import Path

import jax
from absl import app, flags
from jax.experimental import topologies

from benchmarks import measure
from benchmarks.hlo_statistics import count_launches
from benchmarks.programs import PROGRAMS, Program
from imwm_jax.runtime import machine

TARGET = flags.DEFINE_string("target", None, "XLA's description of the GPU.", required=True)
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)
ONLY = flags.DEFINE_string("only", "", "Compiles only the programs whose names hold this text.")
COLUMNS = {
    "lower_seconds": "Tracing and lowering (CPU s)",
    "compile_seconds": "Compilation (CPU s)",
    "launches": "Launches",
    "traffic_gigabytes": "Traffic (GB)",
    "temporary_gigabytes": "Temporary memory (GB)",
}


def compile_program(program: Program, device: jax.Device) -> dict[str, float]:
    function, arguments = program
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        jax.eval_shape(lambda *leaves: leaves, *arguments),
    )
    jax.clear_caches()  # Or a program would reuse the traces of the one before.
    start_time = time.process_time()
    lowered = jax.jit(function).lower(*shapes)
    lowered_time = time.process_time()
    compiled = lowered.compile()
    compiled_time = time.process_time()
    totals = count_launches(compiled.as_text())
    return {
        "lower_seconds": round(lowered_time - start_time, 1),
        "compile_seconds": round(compiled_time - lowered_time, 1),
        "launches": totals["launches"],
        "traffic_gigabytes": round(totals["bytes"] / 1e9, 2),
        "temporary_gigabytes": round(compiled.memory_analysis().temp_size_in_bytes / 1e9, 2),
        "unbounded_loops": totals["unbounded_loops"],
    }


def main(_: list[str]) -> None:
    names = [name for name in PROGRAMS if ONLY.value in name]
    if not names:
        raise app.UsageError(f"--only={ONLY.value} matches none of: {', '.join(PROGRAMS)}.")
    target = Path(TARGET.value)
    topology = topologies.get_topology_desc(
        target.stem, "cuda", target_config=target.read_text(), topology="1x1x1"
    )
    with measure.new_file(OUT.value) as results:
        results |= {"target": target.stem, "host": machine.describe(), "programs": {}}
        print(f"| Program | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
        for name in names:
            row = compile_program(PROGRAMS[name](), topology.devices[0])
            results["programs"][name] = row
            print(f"| {name} | {' | '.join(f'{row[key]:,}' for key in COLUMNS)} |", flush=True)


if __name__ == "__main__":
    app.run(main)
