"""Two-Room: a dot, a dividing wall and one door. Units are pixels of the 224 frame, y down."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.envs.base import State
from imwm_jax.envs.point import Point
from imwm_jax.render.canvas import shrink, to_frame

FRAME = 224
SPEED = 5.0
RADIUS = 7.0
WALL_X = 112.0
WALL_REACH = 12.0  # Half the wall's thickness and the agent's radius.
DOOR_REACH = 15.75


class TwoRoom(Point):
    """The state is the agent's position. An episode ends when the agent reaches its target."""

    tolerance = 16.0
    max_steps = 100
    door_y: ClassVar[int] = 49
    far_lowest: ClassVar[float] = 203.0  # The largest y of a far start or goal.

    def far_pair(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        place_key, side_key = jax.random.split(key)
        corner = jnp.array([WALL_X - WALL_REACH - 0.5, self.far_lowest])
        ends = jax.random.uniform(place_key, (2, 2), minval=21.0, maxval=corner)
        mirrored = jnp.arange(2) == jax.random.bernoulli(side_key)
        start, goal = ends.at[:, 0].set(jnp.where(mirrored, FRAME - ends[:, 0], ends[:, 0]))
        return start, goal

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start_key, target_key = jax.random.split(key)
        # Drawing from a narrower range and skipping the wall equals redrawing starts inside it.
        far_corner = jnp.array([209.0 - 2 * WALL_REACH, 209.0])
        x, y = jax.random.uniform(start_key, (2,), minval=14.0, maxval=far_corner)
        x += jnp.where(x >= WALL_X - WALL_REACH, 2 * WALL_REACH, 0.0)
        return jnp.stack([x, y]), jax.random.uniform(target_key, (2,), minval=14.0, maxval=209.0)

    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        x, y = jnp.clip(vector + SPEED * action, 21.0, 203.0)
        side = jnp.where(vector[0] < WALL_X, -1.0, 1.0)
        blocked = (side * (x - WALL_X) < WALL_REACH) & (jnp.abs(y - self.door_y) > DOOR_REACH)
        return jnp.stack([jnp.where(blocked, WALL_X + side * (WALL_REACH + 0.5), x), y])

    def _terminated(self, state: State) -> jax.Array:
        return self.success(state, state.replace(vector=state.target))

    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        door = jnp.array([WALL_X, self.door_y])
        apart = (state.vector[0] < WALL_X) != (state.target[0] < WALL_X)
        via_door = apart & (jnp.linalg.norm(door - state.vector) > 10.5)
        heading = jnp.where(via_door, door, state.target) - state.vector
        heading /= jnp.linalg.norm(heading) + 1e-8
        return jnp.clip(heading + 2.0 * jax.random.normal(key, (2,)), -1.0, 1.0)

    def render(self, state: State, size: int = 64) -> jax.Array:
        # Floor and agent are outer products of a column and a row. Shrinking those gives the
        # shrunk 224 frame without drawing it.
        def picture(column: jax.Array, row: jax.Array) -> jax.Array:
            return jnp.outer(shrink(column, size), shrink(row, size))

        def white(column: jax.Array, row: jax.Array) -> jax.Array:
            column, row = column * inside, row * inside
            return picture(column, row) - picture(column * ~door, row * _span(107, 117))

        door = _span(self.door_y - 14, self.door_y + 14)
        inside = ~(_span(10, 13) | _span(210, 213))
        glow = jnp.exp(-((jnp.arange(FRAME) - state.vector[:, None]) ** 2) / (2 * RADIUS**2))
        row, column = glow / glow.max(axis=1, keepdims=True)
        uncovered = 255 * (white(jnp.ones(FRAME), jnp.ones(FRAME)) - white(column, row))
        return to_frame((uncovered + 255 * picture(column, row), uncovered, uncovered))


def _span(first: int, last: int) -> np.ndarray:
    return (np.arange(FRAME) >= first) & (np.arange(FRAME) <= last)


def make() -> TwoRoom:
    return TwoRoom()
