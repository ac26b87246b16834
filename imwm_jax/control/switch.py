"""One of two controllers, of which only the chosen one costs anything."""

import jax

from imwm_jax.control.base import Controller
from imwm_jax.core.trees import Node, PyTree


class Switch(Node):
    """Plays `first` while `on`, and otherwise `second`. Keep `on` unbatched under `vmap`."""

    on: jax.Array
    first: Controller
    second: Controller

    def init(self, features: PyTree) -> tuple:
        return self.first.init(features), self.second.init(features)

    def step(
        self, key: jax.Array, state: tuple, features: PyTree, goal: PyTree, clock: jax.Array
    ) -> tuple[tuple, jax.Array]:
        fresh = self.init(
            features
        )  # The idle one forgets, or it would come back with a stale plan.

        def first() -> tuple[tuple, jax.Array]:
            own, action = self.first.step(key, state[0], features, goal, clock)
            return (own, fresh[1]), action

        def second() -> tuple[tuple, jax.Array]:
            own, action = self.second.step(key, state[1], features, goal, clock)
            return (fresh[0], own), action

        return jax.lax.cond(self.on, first, second)
