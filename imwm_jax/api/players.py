"""The controllers that an evaluation compares."""

from collections.abc import Mapping, Sequence
from typing import Any

from imwm_jax import methods
from imwm_jax.control.base import Controller
from imwm_jax.control.memory import Remembering
from imwm_jax.control.mpc import MPC
from imwm_jax.core.errors import InputError
from imwm_jax.envs.base import Env
from imwm_jax.models.model import Model


def check_sizes(model: Model, task: str, action_size: int, state_size: int) -> None:
    for column, ours, theirs in [
        ("action", model.space.size, action_size),
        ("state", model.config.state_size or state_size, state_size),
    ]:
        if ours != theirs:
            raise InputError(
                f"The checkpoint's {column} has {ours} numbers, but that of {task} has {theirs}. "
                "Choose the task that it was trained for."
            )


def controllers(
    model: Model, env: Env | None, planners: Sequence[str] | Mapping
) -> dict[str, Controller]:
    """Returns the floors and `planners`. Those given true state need an `env`."""
    own = planners if isinstance(planners, Mapping) else {}
    made = {k: methods.remembering(model, own[k]) for k in own}
    made |= {} if env is None else methods.with_state(model, env)  # type: ignore[arg-type]
    names = [*methods.FLOORS, *(made.keys() & {methods.SHORTCUT}), *planners]
    return {name: made.get(name) or methods.controller(model, name) for name in names}


def levels(controller: Controller) -> list[tuple[MPC, float]]:
    """Returns the controllers that plan inside it, each with its plans for an environment step."""
    inner = controller.inner if isinstance(controller, Remembering) else controller
    return getattr(inner, "levels", [])


def entry(name: str, model: Model, controller: Controller) -> dict[str, Any]:
    """Starts a controller's entry in the results, with what it is given."""
    observes_state = model.config.state_size > 0 and name not in methods.FLOORS
    rollouts = sum(mpc.planner.rollouts * rate for mpc, rate in levels(controller))
    return {
        "true_state": observes_state or name in (methods.ORACLE, methods.SHORTCUT),
        "plan_seconds": 0.0,
        "rollouts_per_25_steps": round(25.0 * rollouts, 6),
    }
