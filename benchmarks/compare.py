"""Times imwm_jax beside its peers, and writes results.json and plot.png.

python -m benchmarks.compare --suites=headline --out=runs/speed
"""

import contextlib
import dataclasses
import importlib.metadata
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks import measure, summary
from benchmarks.cases import OURS, SUITES, Case, Setting, Sweep, settings
from benchmarks.workers import Worker, advance
from imwm_jax.core.files import write_json

SUITE_NAMES = flags.DEFINE_list("suites", "headline", f"Any of {', '.join(SUITES)}.")
ONLY = flags.DEFINE_string("only", "", "Runs just the sweeps whose names hold this text.")
OUT = flags.DEFINE_string("out", None, "A new folder for the results.", required=True)
PEERS = flags.DEFINE_bool("peers", True, "Runs the peers too; see benchmarks/peers.txt.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "How long to repeat each case.", lower_bound=0.001)
PATIENCE = flags.DEFINE_float("patience", 600, "Seconds after which a case is given up.")
MINUTES = flags.DEFINE_float("minutes", 1e6, "Cases that are not done by then are left out.")
SKIP = flags.DEFINE_list("skip", "", "Leaves out settings whose labels hold any of these words.")
TOGETHER = flags.DEFINE_bool("together", False, "Compiles the settings of a sweep side by side.")
CHECKPOINT = flags.DEFINE_string("checkpoint", None, "For the suite distilled: a paper-size one.")
flags.register_validator("suites", lambda names: set(names) <= set(SUITES), f"Use {list(SUITES)}.")
BEGAN = time.monotonic()
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.1}


def run_sweep(sweep: Sweep, folder: Path, hardware: dict) -> Iterator[dict[str, Any]]:
    """Yields a row for each setting and case. A case that did not finish has no measures."""
    libraries, expected = (OURS, *sweep.peers)[: None if PEERS.value else 1], {}
    chosen = [x for library in libraries for x in settings(library, sweep, hardware["device"])]
    chosen = [x for x in chosen if not any(word in str(x) for word in SKIP.value)]
    for group in [chosen] if TOGETHER.value else [[x] for x in chosen]:
        for case, setting, measures in _measured(sweep.cases(), group, folder):
            row = {"sweep": sweep.name, "size": getattr(case, sweep.axis)}
            row |= dataclasses.asdict(case) | dataclasses.asdict(setting)
            row |= {"setting": str(setting)} | measures
            if costs := row.pop("fixed_costs", None):
                row["cost_gap"] = _gap(setting, costs, expected.setdefault(case, costs), hardware)
            if flops := row.pop("flops", None):
                rate = hardware["matmul_flops"][setting.precision]
                row["matmul_share"] = flops / row["median_seconds"] / rate
            print(sweep.name, row["size"], setting, row.get("median_seconds"), flush=True)
            yield row


def _measured(cases: list[Case], group: list[Setting], folder: Path) -> Iterator[tuple]:
    """The settings compile side by side, and each is timed while the others wait."""
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(measure.sweep, cases, x, folder, SECONDS.value))
            for x in group
        ]
        for case in cases:
            _advance(workers)
            for worker in workers:
                _advance([worker])
            for setting, measures in zip(group, _advance(workers), strict=True):
                yield case, setting, measures


def _advance(workers: list[Worker]) -> list[dict]:
    return advance(workers, min(time.monotonic() + PATIENCE.value, BEGAN + 60 * MINUTES.value))


def _gap(setting: Setting, costs: list[float], expected: list[float], hardware: dict) -> float:
    """A time means nothing unless both sides compute the same thing."""
    gap = float(np.abs(np.subtract(costs, expected)).max() / np.abs(expected).max())
    # Accelerators round float32 products to fewer bits.
    if not gap < TOLERANCES[setting.precision if hardware["device"] == "cpu" else "bfloat16"]:
        raise SystemExit(f"{setting} scores the fixed candidates differently, by {gap:.1e}.")
    return gap


def main(_: list[str]) -> None:
    out = Path(OUT.value)
    if out.exists():
        raise SystemExit(f"{out} already exists. Choose another --out.")
    if "distilled" in SUITE_NAMES.value and not CHECKPOINT.value:
        raise SystemExit("The suite distilled needs --checkpoint, from `imwm distill`.")
    sweeps = [s for name in SUITE_NAMES.value for s in SUITES[name] if ONLY.value in s.name]
    peers = {peer for sweep in sweeps for peer in sweep.peers if PEERS.value}
    try:
        names = [OURS, "jax", "flax", *sorted(peers), *["torch"] * bool(peers)]
        versions = {name: importlib.metadata.version(name) for name in names}
    except importlib.metadata.PackageNotFoundError as error:
        raise SystemExit(f"{error}. Install benchmarks/peers.txt, or pass --nopeers.") from error

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or the first would take the whole GPU.
    with tempfile.TemporaryDirectory() as weights:
        with Worker(measure.prepare, Path(weights), SECONDS.value, CHECKPOINT.value) as worker:
            (hardware,) = _advance([worker])
        if not hardware:
            raise SystemExit("The weights could not be prepared.")
        results = {"hardware": hardware, "versions": versions, "rows": []}
        for sweep in sweeps:
            results["rows"] += run_sweep(sweep, Path(weights), hardware)
            write_json(out / "results.json", results)
    summary.plot(results["rows"]).savefig(out / "plot.png", dpi=80)
    print(summary.table(results["rows"]))


if __name__ == "__main__":
    app.run(main)
