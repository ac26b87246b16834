"""Scores planners in a Gymnasium environment."""

import collections
import itertools
import time
from typing import Any

import numpy as np

from imwm_jax import methods
from imwm_jax.api.players import check_sizes, controllers, entry
from imwm_jax.control.host import HostController
from imwm_jax.core import keys
from imwm_jax.core.errors import InputError
from imwm_jax.data.table import resized
from imwm_jax.envs.hosted import Hosted
from imwm_jax.models.model import Model
from imwm_jax.runtime import host_episodes, report, scoring
from imwm_jax.runtime.pairs import Protocol
from imwm_jax.runtime.progress import progress


def on_host(
    model: Model, task: Hosted, planners: Any, episodes: int, rules: Protocol, seed: int
) -> tuple[dict, dict, report.Film]:
    names, key = model.encoder.observed, keys.stream(seed, "evaluate/act")
    if missing := set(names) - set(task.observed):
        raise InputError(
            f"The checkpoint observes {missing.pop()}, and {task.name} gives only {task.observed}. "
            "For frames, make it with render_mode='rgb_array'."
        )
    if methods.ORACLE in planners:
        raise InputError("The oracle plans inside the simulator, so it needs a built-in task.")
    first = task.see(task.env.reset(seed=0)[0], names)
    check_sizes(model, task.name, task.action_size, len(first.get("state", ())))
    pairs = host_episodes.draw_pairs(task, rules, names, seed)
    scores, players, films, starts = {}, {}, {}, []
    for name, controller in controllers(model, None, planners).items():
        # Baselines ignore the frames, so any proportions suit them.
        encoder = (
            model.encoder.replace(aspect_ratios=()) if name in methods.FLOORS else model.encoder
        )
        players[name], began = HostController(encoder, controller, key), time.perf_counter()
        players[name].warm_up(first)
        scores[name] = entry(name, model, controller) | {"run_seconds": 0.0}
        scores[name]["compile_seconds"] = time.perf_counter() - began

    distances = {name: np.zeros((episodes, rules.budget)) for name in players}
    tally = collections.Counter()
    with progress(task.name, episodes, "episode") as bar:
        for i, pair in enumerate(itertools.islice(pairs, episodes)):
            starts.append({"seed": pair.seed, "step": len(pair.prefix)})
            for name, player in players.items():
                began = time.perf_counter()
                played = host_episodes.play(task, player, pair, rules.budget)
                scores[name]["run_seconds"] += time.perf_counter() - began
                scores[name]["plan_seconds"] += (
                    played.seconds / episodes * (name not in methods.FLOORS)
                )
                distances[name][i] = played.distances
                reached = bool(played.distances.min() < task.tolerance)
                tally[name, reached] += 1
                if played.frames and tally[name, reached] <= report.EXAMPLES:
                    hits = np.r_[played.distances < task.tolerance, True]
                    steps = report.moments(min(hits.argmax() + 1, len(played.frames) - 1))
                    shown = [pair.seen["pixels"], *(played.frames[step] for step in steps)]
                    films[name, i] = [resized(frame, report.FRAME_SIZE) for frame in shown]
            bar.update()
    for name, values in distances.items():
        scores[name] |= scoring.summary(values < task.tolerance, values)
    return scores, {"start": starts}, lambda *which: films.get(which, [])
