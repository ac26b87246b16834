"""Controllers that learn nothing. Every score is read against theirs."""

import jax

from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.trees import Node, PyTree
from imwm_jax.envs.base import Env


class Blind(Node):
    """Draws each action uniformly between `low` and `high` [A]."""

    low: jax.Array
    high: jax.Array

    def init(self, features: PyTree) -> None:
        return None

    def step(
        self, key: jax.Array, state: None, features: PyTree, goal: PyTree, clock: jax.Array
    ) -> tuple[None, jax.Array]:
        return None, jax.random.uniform(key, self.low.shape, minval=self.low, maxval=self.high)


class Shortcut(Node):
    """Plays a task's way of ignoring its object. It is given true state."""

    env: Env

    def init(self, features: object) -> None:
        return None

    def step(
        self, key: jax.Array, state: None, features: object, goal: object, clock: jax.Array
    ) -> tuple[None, jax.Array]:
        return None, self.env.shortcut(features, goal, clock)


def noop(space: ActionSpace) -> Blind:
    nearest_to_zero = space.clip(0 * space.mean)
    return Blind(nearest_to_zero, nearest_to_zero)


def random(space: ActionSpace) -> Blind:
    return Blind(space.low, space.high)
