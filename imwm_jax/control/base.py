"""What every controller provides."""

from typing import Protocol

import jax

from imwm_jax.core.trees import PyTree


class Controller(Protocol):
    def init(self, features: PyTree) -> PyTree:
        """Returns the state for a new episode, whose first observation is `features`."""

    def step(
        self, key: jax.Array, state: PyTree, features: PyTree, goal: PyTree, clock: jax.Array
    ) -> tuple[PyTree, jax.Array]:
        """Returns the next state and the action [A].

        `clock` counts steps since `init`. Keep it unbatched under `vmap`: a batched clock would
        make every step pay for planning.
        """
