"""`load`, `run` and `evaluate`, which pass each kind of task to its own function."""

import importlib
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from imwm_jax.core import recipes, reward_config
from imwm_jax.core.errors import InputError, lookup
from imwm_jax.core.manifest import GOALS, locate, read_manifest

# The module of each function, by kind.
KINDS = {
    GOALS: {"load": "agent", "run": "pipeline", "evaluate": "evaluation"},
    "rewards": {"load": "reward_agent", "run": "reward_training", "evaluate": "reward_evaluation"},
    "glasses": {"load": "glasses", "run": "glasses", "evaluate": "glasses"},
}
TASKS = dict.fromkeys(recipes.TASKS, GOALS) | dict.fromkeys(reward_config.TASKS, "rewards")
TASKS |= {"glasses": "glasses"}


def load(name: str | Path) -> Any:
    """Loads a checkpoint folder, a run folder, or a shipped checkpoint by its task's name."""
    folder = locate(name)
    return _call(read_manifest(folder).get("kind", GOALS), "load", folder)


def run(task: str, out: str | Path, **options: Any) -> dict[str, Any]:
    """Trains for `task` and evaluates, in the folder `out`. The same call resumes a stopped one.

    `options` are the flags of `imwm run`. Returns what results.json holds.
    """
    if not isinstance(task, str):
        raise InputError("run takes a task's name. For your own simulator, use train_online.")
    return _call(lookup("task", task, TASKS), "run", task, out, **options)


def evaluate(
    agent: Any, planners: Sequence[str] | Mapping | None = None, **options: Any
) -> dict[str, Any]:
    """Plays the same fresh episodes with each of `planners`, and with `noop` and `random`.

    `options` are `episodes`, `seed`, `out` (a folder for results.json and report.html) and
    `overwrite`; except for glasses, `task`; and for goals, `protocol` and `goal_offset`.
    """
    if not hasattr(agent, "kind"):
        raise InputError(f"Expected an agent, as `load` returns, got {type(agent).__name__}.")
    return _call(agent.kind, "evaluate", agent, planners, **options)


def _call(kind: str, name: str, *arguments: Any, **options: Any) -> Any:
    module = lookup("kind of checkpoint", kind, KINDS)[name]
    function = getattr(importlib.import_module(f"imwm_jax.api.{module}"), name)
    options = {key: value for key, value in options.items() if value is not None}
    if "settings" not in (known := inspect.signature(function).parameters):
        for key in options:
            lookup(f"option for {kind}", key, dict.fromkeys(list(known)[1:]))
    with jax.enable_x64(False):  # Tasks and models are float32, whatever the caller's program uses.
        return function(*arguments, **options)
