"""Scores planners in a built-in simulator."""

from typing import Any

import jax
import numpy as np

from imwm_jax import methods
from imwm_jax.api.players import controllers, entry, levels
from imwm_jax.api.requests import MAX_EPISODES
from imwm_jax.control.base import Controller
from imwm_jax.core import keys, trees
from imwm_jax.core.errors import check_count
from imwm_jax.envs.base import Env
from imwm_jax.models.model import Model
from imwm_jax.runtime import episodes as runner
from imwm_jax.runtime import report, scoring
from imwm_jax.runtime.demonstrations import render
from imwm_jax.runtime.pairs import Pairs, Protocol, draw_pairs
from imwm_jax.runtime.timing import plan_seconds

MAX_TRACE = 2**28  # Numbers that the episodes of one planner leave behind.


def on_device(
    model: Model, env: Env, planners: Any, episodes: int, rules: Protocol, seed: int
) -> tuple[dict, dict, report.Film]:
    scores, traces = {}, {}
    most = MAX_TRACE // (rules.budget * (env.state_size + 2))
    check_count(f"With a budget of {rules.budget} steps, episodes", episodes, most=most)
    players = controllers(model, env, planners)
    pairs = draw_pairs(env, rules, episodes, keys.stream(seed, "evaluate/pairs"))
    for name, controller in players.items():
        scores[name], traces[name] = play(name, env, model, controller, pairs, rules, seed)

    def film(name: str, i: int) -> Any:
        path = np.vstack([pairs.start[i], traces[name].vectors[i]])
        steps = report.moments(scores[name]["records"][i]["steps_to_success"] or rules.budget)
        vectors = np.vstack([pairs.goal[i], path[steps]])
        frames = render(env, trees.pad(vectors, report.MOMENTS + 1), report.FRAME_SIZE)
        return np.asarray(frames)[: len(vectors)]

    return scores, {"start": pairs.start.tolist(), "goal": pairs.goal.tolist()}, film


def play(
    name: str,
    env: Env,
    model: Model,
    controller: Controller,
    pairs: Pairs,
    rules: Protocol,
    seed: int,
) -> tuple[dict[str, Any], runner.Trace]:
    """Returns one controller's entry in the results, and what it did."""
    encoder = None if name in (methods.ORACLE, methods.SHORTCUT) else model.encoder
    score, count = entry(name, model, controller), len(pairs.start)
    seen, most = jax.device_get(runner.perceived(env, encoder, pairs)), MAX_EPISODES
    first = trees.take((seen.start, seen.goal), 0)
    for mpc, _ in levels(controller):
        most = min(most, mpc.planner.capacity(*first) // mpc.planner.solver.samples)
    far = rules.goal_offset is None  # Small batches then stay full as episodes end.
    batch = runner.batch_size(count, min(most, 8) if far and levels(controller) else most)
    key = keys.stream(seed, "evaluate/act")
    outcome = runner.run(name, env, encoder, controller, pairs, seen, rules, key, batch)
    hits, distances = np.asarray(outcome.trace.hits), np.asarray(outcome.trace.distances)

    steps = np.minimum((~hits).sum(axis=1) + 1, rules.budget) if far else rules.budget
    for mpc, rate in levels(controller):
        seconds = plan_seconds(mpc, jax.tree.map(lambda x: trees.pad(x, batch), seen))
        score["plan_seconds"] += seconds * float(np.mean(np.ceil(steps * rate - 1e-6)))
    score |= {"compile_seconds": outcome.compile_seconds, "run_seconds": outcome.run_seconds}
    return score | scoring.summary(hits, distances), outcome.trace
