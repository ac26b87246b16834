"""Times every command and public call, cold and warm, on a small and a large input.

python -m benchmarks.interfaces --out=runs/interfaces.json
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from absl import app, flags, logging

from benchmarks import inputs, measure
from benchmarks.calls import CALLS
from imwm_jax.runtime import machine

OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)
ONLY = flags.DEFINE_string("only", "", "Times just the rows whose names match this expression.")
# Name, arguments, and the small and large size. Later commands read what `collect` wrote.
COMMANDS = [
    ("--help", "", [0]),
    ("collect", "--task=two_room --episodes={n} --out={n}.h5", [200, 20_000]),
    ("inspect", "{n}.h5", [200, 20_000]),
    ("inspect", "{n}", ["two_room"]),
    ("train", "--data={n}.h5 --out=out", [200, 20_000]),
    ("eval", "--checkpoint=two_room --planners=fast --episodes={n} --out=out", [20, 2000]),
    ("eval", "--checkpoint=cartpole_swingup --episodes={n} --out=out", [4, 320]),
    ("eval", "--checkpoint=glasses --planners=veto --episodes={n} --out=out", [2]),
    ("diagnose", "--checkpoint=two_room --episodes={n} --out=out", [2, 200]),
    ("export", "--checkpoint=two_room --height={n} --width={n} --out=out", [64, 720]),
    ("import-lewm", "{n} --data=200.h5 --out=out", ["small", "paper"]),
]
BAR = re.compile(r"([\w ]+): 100%.*?\[(\d+):(\d+)<")


def command(words: list[str], folder: Path, cache: str) -> dict[str, Any]:
    """Returns the seconds of a new process, and those that its progress bars show."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    if words[0] == "collect":
        (folder / words[-1].removeprefix("--out=")).unlink(missing_ok=True)
    env, began = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}, time.perf_counter()
    line = [sys.executable, "-m", "imwm_jax", *words]
    done = subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    stages = {name: 60 * int(m) + int(s) for name, m, s in BAR.findall(done.stderr)}
    return {"seconds": time.perf_counter() - began} | ({"stages": stages} if stages else {})


def commands(folder: Path) -> Iterator[dict[str, Any]]:
    """A command is cold with an empty compilation cache, and warm with the one that it filled."""
    for size in inputs.SIZES:
        inputs.write_lewm(folder / size, size)
    for name, arguments, sizes in COMMANDS:
        for size in sizes * bool(re.search(ONLY.value, f"imwm {name}")):
            words = [name, *arguments.format(n=size).split()]
            with tempfile.TemporaryDirectory() as cache:
                times = {state: command(words, folder, cache) for state in ("cold", "warm")}
            yield {"name": " ".join(["imwm", *words]).removesuffix(" --out=out")} | times


def calls() -> Iterator[dict[str, Any]]:
    """A call is cold when nothing is compiled yet, and warm when it is made again."""
    for call in CALLS:
        for size in call.sizes * bool(re.search(ONLY.value, call.name)):
            ready = call.recipe(size)
            jax.clear_caches()
            began = time.perf_counter()
            jax.block_until_ready(ready())
            cold = time.perf_counter() - began
            warm = sorted(measure.timings(lambda f=ready: jax.block_until_ready(f()), 0.2))
            times = {"cold": {"seconds": cold}, "warm": {"seconds": warm[len(warm) // 2]}}
            yield {"name": f"{call.name}: {size:,} {call.unit}"} | times


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    jax.config.update("jax_enable_compilation_cache", False)
    with measure.new_file(OUT.value) as results, tempfile.TemporaryDirectory() as folder:
        results |= {"machine": machine.describe(), "rows": []}
        for rows in (calls(), commands(Path(folder))):
            for row in rows:
                results["rows"].append(row)
                seconds = [f"{row[state]['seconds']:.3g}" for state in ("cold", "warm")]
                print("", row["name"], *seconds, "", sep=" | ", flush=True)


if __name__ == "__main__":
    app.run(main)
