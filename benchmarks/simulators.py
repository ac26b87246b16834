"""Steps a second with 64x64 frames, beside stable-worldmodel's simulators. Each side has one core.

MUJOCO_GL=osmesa python -m benchmarks.simulators --out=runs/simulators.json
"""

import json
import multiprocessing
import os
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np
from absl import app, flags

from benchmarks.measure import new_file, timings

SIZE, BATCH = 64, 64
# The original's name, its settings, and those of its `render`. Two-Room draws only at 224.
ORIGINALS = {
    "two_room": ("swm/TwoRoom-v1", {}, {}),
    "reacher": ("swm/ReacherDMControl-v0", {}, {"width": SIZE, "height": SIZE}),
    "push_t": ("swm/PushT-v1", {"resolution": SIZE}, {}),
    "cube": ("swm/OGBCube-v0", {"width": SIZE, "height": SIZE}, {}),
}
TASKS = flags.DEFINE_list("tasks", list(ORIGINALS), "Which to time.")
PEERS = flags.DEFINE_bool("peers", True, "Also time the originals.")
SECONDS = flags.DEFINE_float("seconds", 5.0, "Of stepping, for each figure.")
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)


def ours(task: str, seconds: float) -> dict[str, Any]:
    import jax

    import imwm_jax as iw
    from imwm_jax.core.trees import stepper
    from imwm_jax.runtime import machine

    def step(env: iw.envs.Env, key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state, _ = env.step(key, state, action)
        return state, env.render(state, SIZE)

    env, keys = iw.envs.make(task), jax.random.split(jax.random.key(0), BATCH)
    states, rng = jax.jit(jax.vmap(env.reset))(keys)[0], np.random.default_rng(0)
    advance = stepper(jax.vmap(step, (None, 0, 0, 0)), env, keys)

    def run() -> None:
        nonlocal states
        actions = np.float32(rng.uniform(-1, 1, (BATCH, env.action_size)))
        states, _ = jax.block_until_ready(advance(states, actions))

    return _rate(run, BATCH, seconds) | {"batch": BATCH, "machine": machine.describe()}


def original(task: str, seconds: float) -> dict[str, Any]:
    import gymnasium
    import stable_worldmodel  # noqa: F401  It registers the environments.
    from PIL import Image

    name, settings, drawing = ORIGINALS[task]
    env, rng = gymnasium.make(name, **settings).unwrapped, np.random.default_rng(0)
    env.reset(seed=0)

    def run() -> None:
        env.step(np.float32(rng.uniform(-1, 1, env.action_space.shape)))
        if len(frame := env.render(**drawing)) != SIZE:
            Image.fromarray(frame).resize((SIZE, SIZE), Image.Resampling.BILINEAR)

    return _rate(run, 1, seconds) | {"version": metadata.version("stable-worldmodel")}


def _rate(run: Callable[[], None], steps: int, seconds: float) -> dict[str, float]:
    began = time.perf_counter()
    run()
    first, median = time.perf_counter() - began, float(np.median(timings(run, seconds)))
    return {"steps_per_second": steps / median, "compile_seconds": max(first - median, 0.0)}


def main(_: list[str]) -> None:
    if hasattr(os, "sched_setaffinity"):  # An original uses one core; its users start one for each.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    spawn = multiprocessing.get_context("spawn")
    with new_file(OUT.value) as results, spawn.Pool(1, maxtasksperchild=1) as pool:
        for task in TASKS.value:
            sides = [ours, original] if PEERS.value else [ours]
            row = results[task] = {x.__name__: pool.apply(x, (task, SECONDS.value)) for x in sides}
            print(task, json.dumps({side: x["steps_per_second"] for side, x in row.items()}))


if __name__ == "__main__":
    app.run(main)
