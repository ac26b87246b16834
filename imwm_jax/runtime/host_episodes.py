"""Evaluation in an environment on the host. A start is restored by replaying a seed's actions."""

import copy
import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from imwm_jax.control.host import HostController
from imwm_jax.core import keys
from imwm_jax.core.errors import InputError
from imwm_jax.envs.hosted import Hosted
from imwm_jax.runtime.pairs import Protocol

PATIENCE = 1000  # Demonstrations in a row that may give no pair.


@dataclasses.dataclass(frozen=True)
class Pair:
    """A start and a goal.

    Attributes:
        seed: of the reset.
        prefix: the actions that lead from there to the start.
        start: its state vector or frame, by which a replay is checked.
        goal: the environment's observation.
        seen: the goal as `Hosted.see` gives it.
    """

    seed: int
    prefix: list[np.ndarray]
    start: np.ndarray
    goal: Any
    seen: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Played:
    distances: np.ndarray  # [budget], after each step
    frames: list[np.ndarray]  # from the start on, if the controller observes them
    seconds: float  # spent in the controller


def draw_pairs(task: Hosted, protocol: Protocol, names: list[str], seed: int) -> Iterator[Pair]:
    """Yields a pair from each fresh demonstration that has one, by the rule of `pairs`."""
    if not task.tolerance or (task.measure is None and "state" not in task.observed):
        raise InputError(
            f"Say when {task.name} has met a goal: give a tolerance for the distance between "
            "state vectors, or in Python also a distance of your own."
        )
    own = task.env.spec.max_episode_steps if task.env.spec else None
    limit, last = min(task.max_steps, own or task.max_steps), -1
    for number in itertools.count():
        if number - last > PATIENCE:
            raise InputError(
                f"{PATIENCE} demonstrations of {task.name} gave no goal {protocol.goal_offset} "
                "steps from a start. Give a policy that lasts and moves, or a smaller tolerance."
            )
        rng = keys.generator(seed, "evaluate/pairs", number)
        row = int(rng.integers(max(limit - (protocol.goal_offset or 0), 0) + 1))
        if pair := _cut(task, protocol, names, int(rng.integers(2**31 - 1)), row):
            last = number
            yield pair


def _cut(task: Hosted, protocol: Protocol, names: list[str], seed: int, row: int) -> Pair | None:
    actions = []
    for number, step in enumerate(task.demonstrate(seed)):
        if number == row:
            start, mark = copy.deepcopy(step.observation), _mark(task, step.observation)
        if number == row + (protocol.goal_offset or 0):
            goal = copy.deepcopy(step.observation)
            if not protocol.keep_solved and task.distance(start, goal) < task.tolerance:
                return None
            return Pair(seed, actions[:row], mark, goal, task.see(goal, names))  # type: ignore[arg-type]
        actions.append(step.action)
    return None


def _mark(task: Hosted, observation: Any) -> np.ndarray:
    name = task.observed[-1]
    return task.see(observation, [name])[name]


def play(task: Hosted, controller: HostController, pair: Pair, budget: int) -> Played:
    """Plays the whole budget. If the environment terminates, it stays as it then was."""
    observation, names = task.env.reset(seed=pair.seed)[0], list(pair.seen)
    for action in pair.prefix:
        observation = task.step(action).observation
    if not np.allclose(_mark(task, observation), pair.start, rtol=1e-4, atol=1e-4):
        raise InputError(
            f"{task.name} does not repeat itself, so a start cannot be restored. Draw all its "
            "randomness from the seed that reset is given."
        )
    controller.reset(pair.seen)
    distances, seen, seconds = [], [task.see(observation, names)], 0.0
    for _ in range(budget):
        began = time.perf_counter()
        action = controller(seen[-1])
        seconds += time.perf_counter() - began
        step = task.step(action)
        distances.append(task.distance(step.observation, pair.goal))
        seen.append(task.see(step.observation, names))
        if step.terminated:
            break
    frames = [x["pixels"] for x in seen if "pixels" in x]
    return Played(np.pad(distances, (0, budget - len(distances)), "edge"), frames, seconds)
