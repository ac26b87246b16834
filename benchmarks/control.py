"""The latency of a controller's calls, encoder included, and of the runner on a real clock.

python -m benchmarks.control --out=runs/control.json
"""

import time

import numpy as np
from absl import app, flags

import imwm_jax as iw
from benchmarks.measure import new_file
from imwm_jax.runtime import machine

CHECKPOINTS = flags.DEFINE_list("checkpoints", "two_room,push_t", "Folders or tasks' names.")
SIZES = flags.DEFINE_list("sizes", "64x64,224x224,512x512", "Of the frames, as heightxwidth.")
STEPS = flags.DEFINE_integer("steps", 1000, "For each figure.", lower_bound=1)
RATE = flags.DEFINE_float("rate", 100.0, "Ticks a second of the runner.")
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)


def measure(agent: iw.Agent, size: str) -> dict:
    shape = (*map(int, size.split("x")), 3)
    frame, goal = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    controller, began, seconds = agent.controller(), time.perf_counter(), []
    controller.warm_up(frame)
    compiling = time.perf_counter() - began
    controller.reset(goal)
    for _ in range(STEPS.value):
        began = time.perf_counter()
        controller(frame)
        seconds.append(time.perf_counter() - began)
    runner = agent.runner(rate=RATE.value, safe_action=np.zeros(agent.model.space.size))
    return {
        "compile_seconds": compiling,
        "call_seconds": {f"p{q}": np.percentile(seconds, q) for q in (50, 99, 100)},
        "runner": runner.run(lambda: frame, lambda _: None, goal, steps=STEPS.value),
    }


def main(_: list[str]) -> None:
    with new_file(OUT.value) as results:
        results["machine"] = machine.describe()
        for name in CHECKPOINTS.value:
            results[name] = {size: measure(iw.load(name), size) for size in SIZES.value}
            print(name, results[name])


if __name__ == "__main__":
    app.run(main)
