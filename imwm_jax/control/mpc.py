"""Receding-horizon control."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from imwm_jax.core.errors import InputError, check_count, lookup
from imwm_jax.core.trees import Node, PyTree, as_pytree, as_vector, copy_buffers, static
from imwm_jax.costs.combine import CONSTRAINT
from imwm_jax.planning.planner import Planner
from imwm_jax.solvers.loop import Plan

Fallback = Callable[[PyTree], jax.Array]  # state -> action [A]


class MPC(Node):
    """Plans, plays `execute` steps, and plans again from what is left. Its state is the plan.

    While that is not feasible, a `fallback` acts in its place, and `plan.why()` gives the reason.
    """

    planner: Planner
    execute: int = static()
    fallback: Fallback | None = None

    @property
    def levels(self) -> list[tuple["MPC", float]]:
        """Itself, with the plans that it makes for an environment step."""
        return [(self, 1 / self.execute)]

    def init(self, features: PyTree = None) -> Plan:
        return self.planner.idle()

    def step(
        self, key: jax.Array, state: Plan, features: PyTree, goal: PyTree, clock: jax.Array
    ) -> tuple[Plan, jax.Array]:
        return _step(self, key, state, *copy_buffers((features, goal)), clock)

    def replan(self, key: jax.Array, state: Plan, features: PyTree, goal: PyTree) -> Plan:
        leftover = self.execute < self.planner.steps
        warm = self.planner.shift(state.actions, self.execute) if leftover else None
        return self.planner.executing(self.execute)(key, features, goal, warm)


@jax.jit
def _step(
    mpc: MPC, key: jax.Array, state: Plan, features: PyTree, goal: PyTree, clock: jax.Array
) -> tuple[Plan, jax.Array]:
    phase = clock % mpc.execute
    plan = jax.lax.cond(phase == 0, lambda: mpc.replan(key, state, features, goal), lambda: state)
    if mpc.fallback is None:
        return plan, plan.actions[phase]
    safe = as_vector("What fallback returns", mpc.fallback(features), mpc.planner.space.size)
    return plan, jnp.where(plan.feasible, plan.actions[phase], safe)


def make_mpc(
    planner: Planner,
    execute: int = 1,
    *,
    fallback: ArrayLike | Fallback | Literal["best"] | None = None,
) -> MPC:
    """Builds a controller that plans again after every `execute` environment steps.

    `fallback` says what to do while no plan is feasible: an action [A], a function from the state
    to one, or "best" to play the plan that is forbidden least. A constraint or a veto needs it.
    """
    execute = check_count("execute", execute, most=planner.steps)
    if fallback is None and (planner.idle().vetoes or CONSTRAINT in planner.terms):
        raise InputError(
            "This planner's constraint or vetoes may allow nothing. Say what to do then, with "
            "make_mpc(planner, fallback=action), or fallback='best' to play the plan anyway."
        )
    if fallback is None or isinstance(fallback, str):
        lookup("fallback", fallback or "best", {"best": None})
        return MPC(planner, execute)
    if callable(fallback):
        return MPC(planner, execute, as_pytree("fallback", fallback))
    action = as_vector("fallback", fallback, planner.space.size)
    if not isinstance(action, jax.core.Tracer) and not jnp.isfinite(action).all():
        raise InputError(f"fallback must be finite, got {action}.")
    return MPC(planner, execute, Partial(_constant, action))


def _constant(action: jax.Array, state: PyTree) -> jax.Array:
    return action
