"""The benchmark's scripted pick and place. A pose is a position and a yaw."""

import math

import jax
import jax.numpy as jnp
import numpy as np

TABLE = np.array([[0.3, -0.3, 0.02, 0], [0.55, 0.3, 0.02, 2 * math.pi]], np.float32)
WORKSPACE = np.array([[0.25, -0.35, 0.02], [0.6, 0.35, 0.35]], np.float32)
REST = np.array([[0.25, -0.35, 0.2, -math.pi], [0.6, 0.35, 0.35, math.pi]], np.float32)
NOISE = np.array([1, 1, 1, 3, 10], np.float32)
PLACED = 0.02
HOLDING = 0.38  # A finger angle that only a closing gripper passes.


def draw(key: jax.Array) -> jax.Array:
    """Returns a target [9]: the cube's pose, the hand's pose afterwards, and a noise level."""
    low, high = np.column_stack([TABLE, REST, np.array([0, 0.1], np.float32)])
    return jax.random.uniform(key, (9,), minval=low, maxval=high)


def finished(hand: jax.Array, cube: jax.Array, target: jax.Array) -> jax.Array:
    return (_gap(cube, target) <= PLACED) & (_gap(hand, target[4:]) <= 0.04)


def act(
    key: jax.Array, hand: jax.Array, finger: jax.Array, cube: jax.Array, target: jax.Array
) -> jax.Array:
    """Returns the action [5]. `finger` is its angle and speed, which stand in for a pad's force."""
    goal, rest, noise = jnp.split(target, [4, 8])
    above, near, high = jnp.array([0, 0, 0.18]), _gap(hand, cube) <= 0.02, hand[2] > 0.16
    gripping = (finger[0] > HOLDING) | ((finger[0] > 0.25) & (jnp.abs(finger[1]) < 0.3))
    placed, over = _gap(cube, goal) <= PLACED, _gap(cube, goal, 2) <= 0.04
    to_cube = _turn(cube[3] - hand[3], math.pi / 2)
    to_goal = _turn(goal[3] - hand[3], math.pi / 2) - to_cube
    to_rest = _turn(rest[3] - hand[3], 2 * math.pi)

    # The first row that applies gives the point to aim at, the turn and the grip.
    rows: list[tuple] = [
        (placed & near & (finger[0] > HOLDING), goal[:3], to_goal, -1),
        (placed & ~high, cube[:3].at[2].set(0.32), to_rest, -1),
        (placed, rest[:3], to_rest, -1),
        (_gap(hand, cube, 2) > 0.04, cube[:3] + above, to_cube, -1),
        (~near, cube[:3], to_cube, -1),
        (~gripping, cube[:3], to_cube, 1),
        (~high & ~over, cube[:3].at[2].set(0.36), to_goal, 1),
        (~over, goal[:3] + above, to_goal, 1),
        (True, goal[:3], to_goal, 1),
    ]
    choices = [jnp.hstack([aim - hand[:3], 3 * turn, grip]) for _, aim, turn, grip in rows]
    action = jnp.select([row[0] for row in rows], choices)
    stretch = 5 * jnp.maximum(0.4 / (jnp.linalg.norm(action[:3]) + 1e-6), 1.0)
    action = jnp.clip(action.at[:3].multiply(stretch), -1, 1)
    return jnp.clip(action + noise * NOISE * jax.random.normal(key, (5,)), -1, 1)


def _gap(a: jax.Array, b: jax.Array, axes: int = 3) -> jax.Array:
    return jnp.linalg.norm(a[:axes] - b[:axes])


def _turn(angle: jax.Array, period: float) -> jax.Array:
    return (angle + period / 2) % period - period / 2
