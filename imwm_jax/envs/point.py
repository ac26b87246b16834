"""What the tasks that move a point over a plane share."""

from typing import ClassVar

import jax
import jax.numpy as jnp

from imwm_jax.envs.base import Env, State

CHANGE = 0.2  # The chance, at each step of a random demonstration, of a new action.


class Point(Env):
    """The state is a position, and an action a velocity."""

    state_size = 2
    action_size = 2
    tolerance: ClassVar[float]

    def distance(self, state: State, goal: State) -> jax.Array:
        return jnp.linalg.norm(state.vector - goal.vector)

    def success(self, state: State, goal: State) -> jax.Array:
        return self.distance(state, goal) < self.tolerance

    def variables(self, state: State) -> dict[str, jax.Array]:
        return {"x": state.vector[0], "y": state.vector[1]}


class Wandering(Point):
    """Its demonstrations are random, and never end early. The target is the present action."""

    protocol = "long"

    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        return state.target

    def _retarget(self, key: jax.Array, state: State) -> jax.Array:
        change_key, action_key = jax.random.split(key)
        return jnp.where(
            jax.random.bernoulli(change_key, CHANGE), heading(action_key), state.target
        )

    def _terminated(self, state: State) -> jax.Array:
        return jnp.zeros((), bool)


def heading(key: jax.Array) -> jax.Array:
    return jax.random.uniform(key, (2,), minval=-1.0)
