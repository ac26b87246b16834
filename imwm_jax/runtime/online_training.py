"""Drives the loop of `online` from the host: a stretch at a time, with saves and a gate."""

import itertools
import math
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from imwm_jax.core.errors import InputError
from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.models.rewards import RewardModel
from imwm_jax.models.td_learning import LOSSES, Learner
from imwm_jax.runtime import gates, store
from imwm_jax.runtime.online import Loop
from imwm_jax.runtime.progress import progress

STRETCH = 2000  # Steps between two points of the curve, and two decisions of the gate.
MAX_REPLAY = 2**33  # Bytes.

Stretch = dict[str, Any]  # One point of the curve.


def replay_rows(config: RewardConfig, row_bytes: int) -> int:
    """Returns the rows of one environment's replay. Each episode's start takes one too."""
    steps = min(config.replay, config.steps + config.steps // 10)
    if steps * row_bytes > MAX_REPLAY:
        raise InputError(
            f"A replay of {steps} steps would take over {MAX_REPLAY >> 30} GiB. Set replay to "
            f"{MAX_REPLAY // row_bytes} or less."
        )
    return max(steps // config.envs, 4 * config.horizon)


def train(
    loop: Loop,
    model: RewardModel,
    rows: int,
    folder: Path,
    judge: Callable[[RewardModel, bool], dict[str, Any]],
) -> Generator[RewardModel, None, tuple[RewardModel, list[Stretch]]]:
    """Goes on from the newest save in `folder`. `judge` evaluates the planner or the policy.

    Yields the model after each stretch, whose arrays the next stretch overwrites.
    """
    config, saves = model.config, store.Saves(folder)
    state, notes = saves.newest(_begin(loop, model, rows))
    curve: list[Stretch] = notes.get("curve", [])
    advance = _advance.lower(loop, state, 0, False).compile()  # So that no stretch's time holds it.
    probe = _probe.lower(loop, state).compile() if config.gate == "probe" else None
    decisions, stops = _stops(config, config.steps), _stops(config, config.eval_every)

    with progress("training", config.steps, "step", int(state.ticks) * config.envs) as bar:
        for first, last in list(itertools.pairwise(stops))[len(curve) :]:
            began, updates = time.perf_counter(), int(state.updates)
            probed = updates and first in decisions  # A stop to evaluate must not move the gate.
            reading = float(probe(loop, state)) if probe and probed else None
            readings = [x["probe"] for x in curve] + [reading]
            planning = bool(updates) and gates.is_open(config, first, readings)
            state, sums = advance(loop, state, last // config.envs, planning)
            sums, updates = jax.tree.map(float, sums), int(state.updates) - updates
            if not math.isfinite(sum(sums.values())):
                raise InputError("A loss is no longer finite. Lower learning_rate, or rescale.")
            point: Stretch = {
                "step": last,
                "seconds": time.perf_counter() - began,
                "planning": planning,
                "probe": reading,
                "episodes": int(sums["episodes"]),
                "blown_up": int(sums["blown_up"]),
                "return": sums["return"] / sums["episodes"] if sums["episodes"] else None,
                "losses": {
                    name: float(f"{sums[name] / updates:.4g}") for name in LOSSES if updates
                },
            }
            if config.eval_every and last // config.eval_every > first // config.eval_every:
                point["evaluation"] = judge(state.model, planning)
            curve.append(point)
            if point["return"] is not None:
                bar.set_postfix({"return": round(point["return"])}, refresh=False)
            bar.update(last - first)
            if saves.due():
                saves.add(last, state, {"curve": curve})
            yield state.model
    return state.model, curve


def _stops(config: RewardConfig, also_every: int) -> list[int]:
    """Returns the steps between which stretches lie. All environments take a step together."""
    stops = [*range(0, config.steps, max(STRETCH, config.steps // 500)), config.steps]
    stops += [config.warmup, config.gate_step]
    stops += range(0, config.steps, also_every or config.steps)
    whole = -(-np.array(stops) // config.envs) * config.envs
    return np.unique(np.minimum(whole, config.steps)).tolist()


_advance = jax.jit(Loop.advance, donate_argnums=1)
_probe = jax.jit(Loop.probe)


@jax.jit(static_argnums=2)
def _begin(loop: Loop, model: RewardModel, rows: int) -> Any:
    return loop.begin(Learner.of(model), rows)
