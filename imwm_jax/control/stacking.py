"""Controllers of a model that was trained on rewards."""

import jax
import jax.numpy as jnp

from imwm_jax.control.base import Controller
from imwm_jax.core.context import push
from imwm_jax.core.trees import Node, PyTree, static
from imwm_jax.models.rewards import RewardModel


class Stacking(Node):
    """Passes `inner` the latent of the last observations. The first stands in for earlier ones."""

    model: RewardModel
    inner: Controller

    def init(self, features: jax.Array) -> tuple[jax.Array, PyTree]:
        return jnp.tile(features, (self.model.history, 1)), self.inner.init(None)

    def step(
        self, key: jax.Array, state: tuple, features: jax.Array, goal: PyTree, clock: jax.Array
    ) -> tuple[tuple, jax.Array]:
        seen = push(state[0], features)
        inner, action = self.inner.step(key, state[1], self.model.nets.encode(seen), None, clock)
        return (seen, inner), action


class Prior(Node):
    """The policy, with no search. It draws its action only while `exploring`."""

    model: RewardModel
    exploring: bool = static()

    def init(self, features: PyTree) -> None:
        return None

    def step(
        self, key: jax.Array, state: None, features: jax.Array, goal: PyTree, clock: jax.Array
    ) -> tuple[None, jax.Array]:
        action, space = (
            self.model.nets.act(features, key if self.exploring else None)[0],
            self.model.space,
        )
        return None, space.clip(space.from_blocks(action)[0])
