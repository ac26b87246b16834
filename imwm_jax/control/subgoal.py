"""Two levels of control: one plans subgoals, and the other reaches the first of them."""

import jax
import jax.numpy as jnp

from imwm_jax.control.mpc import MPC
from imwm_jax.core.context import Context, push
from imwm_jax.core.trees import Node
from imwm_jax.planning.leaps import Aim
from imwm_jax.solvers.loop import Plan


class Levels(Node):
    visited: jax.Array
    high: Plan
    subgoal: jax.Array
    low: Plan


class Subgoal(Node):
    """Each step of `high` lasts for one whole plan of `low`.

    Attributes:
        high: its model maps a latent and one of its own actions to the next subgoal. Its goal
            is an `Aim`.
        low: a trained model's flat controller.
        slack: `low` is given the goal itself if it expects to come this near to it, beyond the
            nearest that `high` comes.
        weights: [D] of that distance.
    """

    high: MPC
    low: MPC
    slack: jax.Array
    weights: jax.Array

    @property
    def execute(self) -> int:
        return self.low.execute

    @property
    def levels(self) -> list[tuple[MPC, float]]:
        """Each level, with the plans that it makes for an environment step."""
        period = self.low.planner.steps
        return [(self.high, 1 / period), (self.low, 1 / self.low.execute + 1 / period)]

    def init(self, features: jax.Array) -> Levels:
        return Levels(Aim.fresh(features).visited, self.high.init(), features, self.low.init())

    def step(
        self, key: jax.Array, state: Levels, features: Context, goal: jax.Array, clock: jax.Array
    ) -> tuple[Levels, jax.Array]:
        (high_key, low_key), age = jax.random.split(key), clock % self.low.planner.steps
        context = features.replace(age=age)
        state = jax.lax.cond(
            age == 0, lambda: self._renew(high_key, state, context, goal), lambda: state
        )
        plan, action = self.low.step(low_key, state.low, context, state.subgoal, age)
        return state.replace(low=plan), action

    def _renew(self, key: jax.Array, state: Levels, context: Context, goal: jax.Array) -> Levels:
        plan = self.high.replan(key, state.high, context.now, Aim(goal, state.visited))
        subgoals = self.high.planner.rollout(context.now, plan.actions)
        flat = self.low.planner
        path = flat.rollout(context, flat(key, context, goal).actions)
        direct, planned = (
            jnp.linalg.norm(self.weights * (x - goal), axis=1).min() for x in (path, subgoals)
        )
        subgoal = jnp.where(direct < planned + self.slack, goal, subgoals[0])
        return Levels(push(state.visited, context.now), plan, subgoal, self.low.init())
