"""Timing. Each function here runs in a fresh process, so that libraries share no threads."""

import contextlib
import importlib
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app

from benchmarks import inputs
from benchmarks.cases import CRITICS, EVOSAX, MPPI, OURS, SWM, Case, Setting

MODULES = {OURS: "with_imwm", SWM: "with_swm", MPPI: "with_mppi", EVOSAX: "with_evosax"}


@contextlib.contextmanager
def new_file(path: str) -> Iterator[dict[str, Any]]:
    """Yields the results to fill in, which are then written as JSON."""
    from imwm_jax.core.files import write_json

    if Path(path).exists():
        raise app.UsageError(f"{path} already exists. Choose another --out.")
    results: dict[str, Any] = {}
    yield results
    write_json(Path(path), results)


def timings(run: Callable[[], object], seconds: float) -> list[float]:
    """Repeats `run` for `seconds`, and three times unless that takes over ten times as long."""
    times: list[float] = []
    while sum(times) < seconds * (1 if len(times) >= 3 else 10):
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return times


def sweep(cases: list[Case], setting: Setting, folder: Path, seconds: float) -> Iterator[dict]:
    """Pauses when a case is compiled and when it is timed, and then yields its measures."""
    if setting.sharded:
        os.environ["JAX_NUM_CPU_DEVICES"] = str(os.cpu_count())
    module = MODULES[setting.library] + "_tdmpc2" * (cases[0].model in CRITICS)
    build = importlib.import_module(f"benchmarks.{module}").build
    for case in cases:
        contender = build(case, setting, folder)
        fixed = np.random.default_rng(0).uniform(-1, 1, (16, *inputs.action_shape(case)))
        began = time.perf_counter()
        plans = contender.run()
        first = time.perf_counter() - began
        yield {}
        times = timings(contender.run, seconds)
        compile_seconds = max(first - float(np.median(times)), 0.0)
        times = np.divide(times, contender.step_count)
        median, peak = float(np.median(times)), _peak_bytes()
        yield {}
        if case.solver != "train":
            fixed[-1] = plans[0]
        *costs, achieved = contender.costs(np.float32(fixed)).tolist()
        yield {
            "compile_seconds": compile_seconds,
            "median_seconds": median,
            "p95_seconds": float(np.percentile(times, 95)),
            "repeats": len(times),
            "rollouts_per_second": case.rollouts / median,
            "peak_bytes": peak,
            "flops": contender.flops and contender.flops() / contender.step_count,
            "fixed_costs": costs or [achieved],
            "cost": achieved,
        }


def _peak_bytes() -> int:
    """Returns the most that the process has held so far: on its accelerator, if it has one."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if (jax := sys.modules.get("jax")) and (stats := jax.local_devices()[0].memory_stats()):
        return stats["peak_bytes_in_use"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def prepare(folder: Path, seconds: float, checkpoint: str | None) -> Iterator[dict[str, Any]]:
    """Writes the weights. Yields the hardware, with its rate on large matrix products."""
    import jax

    import imwm_jax as iw
    from benchmarks import with_imwm
    from imwm_jax.nets.layers import PRECISIONS
    from imwm_jax.ops.matmul import matmul
    from imwm_jax.runtime import machine

    for name in inputs.SIZES:
        inputs.write_lewm(folder / name, name)
    if checkpoint:
        with_imwm.write_trained(folder / "trained", iw.load(checkpoint))
    model = iw.load("two_room").model
    weights = jax.tree.leaves(model.predictor)
    np.savez(folder / "shipped.npz", model.space.mean, model.space.deviation, *weights)

    side, product, rates = 2048 if jax.default_backend() == "cpu" else 8192, jax.jit(matmul), {}
    for name, dtype in PRECISIONS.items():
        x = jax.random.normal(jax.random.key(0), (side, side), dtype)
        times = timings(lambda x=x: product(x, x).block_until_ready(), seconds)
        rates[name] = 2 * side**3 / min(times)
    units = np.show_config("dicts")["SIMD Extensions"]["found"]
    yield machine.describe() | {
        "vector_units": units,
        "matmul_flops": rates,
    }
