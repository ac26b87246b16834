"""The simulators that learning from a reward accepts."""

import functools
from typing import Any

import jax
import numpy as np

from imwm_jax.core.errors import InputError, lookup
from imwm_jax.core.reward_config import REPEAT, TASKS
from imwm_jax.envs.adapters import Adapted, from_playground
from imwm_jax.envs.base import Env, Simulator


@functools.cache
@jax.enable_x64(False)
def make(task: str) -> Adapted:
    with jax.ensure_compile_time_eval():  # The cached model must outlive a caller's trace.
        return from_playground(lookup("task with a reward", task, TASKS), repeat=REPEAT, camera=0)


def resolve(task: Any) -> Any:
    """Returns the simulator of a task's name, or a user's own once it is checked."""
    env = make(task) if isinstance(task, str) else task
    if not isinstance(env, Simulator) or isinstance(env, Env) or not hasattr(env, "max_steps"):
        raise InputError(
            f"{type(env).__name__} is not a simulator with a reward and max_steps. Use "
            "envs.from_mjcf, from_brax or from_playground."
        )
    if not (np.isfinite(env.high - env.low) & (env.low < env.high)).all():
        raise InputError("The policy needs bounded actions. Give each actuator a ctrlrange.")
    return env


def state_size(env: Simulator) -> int:
    return len(jax.eval_shape(lambda: env.to_vector(env.reset(jax.random.key(0))[0])))


def drawable(env: Simulator) -> bool:
    return hasattr(env, "render") and getattr(env, "scene", True) is not None
