"""Two tasks with far goals in Two-Room's world."""

import jax
import jax.numpy as jnp

from imwm_jax.envs.point import Wandering, heading
from imwm_jax.envs.two_room import TwoRoom


class FarDoor(TwoRoom):
    """Start and goal are high and the door is low, so the way first leads away from the goal."""

    door_y = 175
    far_lowest = 70.0
    max_steps = 200
    protocol = "long"
    far_budget = 75

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Half of the demonstrations make the long way round.
        far_key, any_key, pick_key = jax.random.split(key, 3)
        far, anywhere = jnp.stack(self.far_pair(far_key)), jnp.stack(super()._draw(any_key))
        start, target = jnp.where(jax.random.bernoulli(pick_key), far, anywhere)
        return start, target


class Wall(Wandering, TwoRoom):
    """Two-Room with short random demonstrations, of which few pass the door."""

    max_steps = 50

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start_key, action_key = jax.random.split(key)
        return super()._draw(start_key)[0], heading(action_key)


def make(task: str) -> TwoRoom:
    return FarDoor() if task == "far_door" else Wall()
