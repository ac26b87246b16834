"""Tasks, each written for one environment."""

import importlib
import re
from typing import Any

import jax

from imwm_jax.core import reward_config
from imwm_jax.core.errors import InputError, lookup
from imwm_jax.envs import rewarding
from imwm_jax.envs.adapters import from_brax, from_playground
from imwm_jax.envs.base import Env, Simulator, Timestep

__all__ = [
    "TASKS",
    "Env",
    "Simulator",
    "Timestep",
    "from_brax",
    "from_gymnasium",
    "from_mjcf",
    "from_playground",
    "make",
]

# Modules load on demand, so that only a MuJoCo task imports MuJoCo.
TASKS = {name: name for name in ["two_room", "reacher", "push_t", "cube"]}
TASKS |= dict.fromkeys(["far_door", "wall"], "rooms")
TASKS |= {f"maze_{size}": "maze" for size in ["u", "medium", "large", "giant"]}
_LAZY = {"from_gymnasium": "hosted", "from_mjcf": "mjcf"}


def make(task: str) -> Any:
    """Returns a task's environment: an `Env` for goals, or a `Simulator` with a reward."""
    return rewarding.make(task) if task in reward_config.TASKS else with_goals(task)


@jax.enable_x64(False)  # Tasks are float32, and are cached.
def with_goals(task: str) -> Env:
    _check_goals(task)
    module = importlib.import_module(f"{__name__}.{TASKS[task]}")
    return module.make() if TASKS[task] == task else module.make(task)


def resolve(task: Any) -> Any:
    """Returns a built-in task's name as it is, and whatever belongs to Gymnasium as `Hosted`."""
    if isinstance(task, str) and not re.search(r"-v\d+$", task):
        _check_goals(task)
        return task
    hosted = importlib.import_module(f"{__name__}.hosted")
    return task if isinstance(task, hosted.Hosted) else hosted.from_gymnasium(task)


def _check_goals(task: str) -> None:
    if task in reward_config.TASKS or task == "glasses":
        raise InputError(f"{task} has no goals or demonstrations. Use `imwm run --task={task}`.")
    lookup("task", task, TASKS)


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
