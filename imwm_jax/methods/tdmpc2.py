"""TD-MPC2: MPPI in a latent with rewards, seeded by a policy and closed by a value."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from imwm_jax.control import floors
from imwm_jax.control.base import Controller
from imwm_jax.control.mpc import MPC
from imwm_jax.control.stacking import Prior, Stacking
from imwm_jax.control.switch import Switch
from imwm_jax.core.errors import lookup
from imwm_jax.models.rewards import RewardModel
from imwm_jax.planning.valued import valued_planner
from imwm_jax.solvers.drawing import Drawing


def tdmpc2(model: RewardModel, exploring: bool = False) -> MPC:
    solver = Drawing(
        samples=model.config.samples,
        iterations=model.config.iterations,
        elites=model.config.elites,
        deviation=jnp.float32(2),
        min_deviation=jnp.float32(0.05),
        momentum=jnp.float32(0),
        temperature=jnp.float32(2),  # The paper's 0.5 multiplies, and ours divides.
        exploration=jnp.float32(exploring),
    )
    return MPC(valued_planner(model, solver), execute=1)


def explorer(model: RewardModel, warming: jax.Array, planning: jax.Array) -> Stacking:
    """What acts in training: at random at first, then with the planner or the policy."""
    gated = Switch(planning, tdmpc2(model, exploring=True), Prior(model, exploring=True))
    return Stacking(model, Switch(warming, floors.random(model.space), gated))


PLANNERS: dict[str, Callable[[RewardModel], Controller]] = {
    "noop": lambda model: floors.noop(model.space),
    "random": lambda model: floors.random(model.space),
    "policy": lambda model: Prior(model, exploring=False),
    "tdmpc2": tdmpc2,
}


def controller(model: RewardModel, name: str) -> Controller:
    return Stacking(model, lookup("planner", name, PLANNERS)(model))
