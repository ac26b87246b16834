"""A scripted Push-T demonstrator. It pushes wherever that helps most, and walks round to there."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csgraph

from imwm_jax.envs import tee

REACH = 0.36  # The longest action; about 15 pixels a step.
STANDOFF = tee.RADIUS + 4
CLEARANCE = 10.0  # Under the radius over root 2, so that a touching pusher is outside the margin.
HOP = 3.0  # Added for each corner on a way, so that a corner just reached is left behind.
DETOUR = 700.0  # A walk this long costs as much as a perfect push is worth.
GYRATION = tee.MOMENT**0.5

# Each face: its inward normal, and the points on it where the pusher may stand.
FACES = [
    ((0, 1), [(u, -45) for u in (-52, -26, 0, 26, 52)]),
    ((0, -1), [(-50, -15), (50, -15), (0, 75)]),
    ((1, 0), [(-60, -30), (-15, 8), (-15, 35), (-15, 66)]),
    ((-1, 0), [(60, -30), (15, 8), (15, 35), (15, 66)]),
]
NORMALS = np.array([normal for normal, points in FACES for _ in points], np.float32)
POINTS = np.array([point for _, points in FACES for point in points], np.float32)
STANDS = POINTS - STANDOFF * NORMALS
WAYPOINTS = tee.CORNERS + 24 * np.array([[-1, -1], [1, -1], [1, 1], [1, 1], [-1, 1], [-1, 1]])
NODES = np.concatenate([STANDS, WAYPOINTS], dtype=np.float32)


def act(pose: jax.Array, disc: jax.Array, target: jax.Array) -> jax.Array:
    """Returns the action that brings the block's `pose` [3] nearer to `target` [3]."""
    here = tee.rotate(disc - pose[:2], -pose[2])
    error = jnp.append(tee.rotate(target[:2] - pose[:2], -pose[2]), GYRATION * turn(pose, target))
    # Without friction, a push moves the block along the normal and turns it by the lever arm.
    effects = jnp.column_stack([NORMALS, tee.cross(POINTS, NORMALS) / GYRATION])
    progress = jnp.sum(effects * error, axis=1) / jnp.linalg.norm(effects, axis=1)

    ways = _lengths(here, NODES)[:, None] + _onward()  # [first node, stand]
    room = jnp.abs(pose[:2] + tee.rotate(STANDS, pose[2]) - 256).max(axis=1) < 245
    worth = progress / (jnp.linalg.norm(error) + 1e-6) - ways.min(axis=0) / DETOUR
    best = jnp.argmax(jnp.where(room, worth, worth - 1))

    stand, normal = jnp.asarray(STANDS)[best], jnp.asarray(NORMALS)[best]
    lined_up = (jnp.abs(tee.cross(stand - here, normal)) < 7) & (ways[:, best].min() < 16)
    push = stand + normal * (4 + jnp.clip(0.35 * progress[best], 2, 10))
    first = jnp.argmin(ways[:, best])
    move = jnp.where(lined_up, push, jnp.asarray(NODES)[first]) - here
    action = tee.rotate(move, pose[2]) / 50
    length = jnp.linalg.norm(action) + 1e-6
    passing = ~lined_up & (first != best)  # No need to slow down for a corner.
    return action / length * jnp.where(passing, REACH, jnp.minimum(length, REACH))


def turn(pose: jax.Array, target: jax.Array) -> jax.Array:
    """Returns the signed angle from one pose to the other, the short way."""
    return (target[2] - pose[2] + jnp.pi) % (2 * jnp.pi) - jnp.pi


def _lengths(start: jax.Array, ends: np.ndarray) -> jax.Array:
    """Returns the length of the straight way to each of `ends`; very long if the block is on it."""
    ray = (ends - start)[:, None]
    ray = jnp.where(jnp.abs(ray) < 1e-6, 1e-6, ray)
    a, b = ((tee.CENTRES + side * (tee.HALVES + CLEARANCE) - start) / ray for side in (-1, 1))
    enter, leave = jnp.minimum(a, b).max(axis=2), jnp.maximum(a, b).min(axis=2)
    blocked = (jnp.maximum(enter, 0) < jnp.minimum(leave, 1)).any(axis=1)
    return jnp.linalg.norm(ends - start, axis=1) + 1e4 * blocked


@functools.cache
def _onward() -> np.ndarray:
    """Returns the shortest way [node, stand] round the block."""
    with jax.ensure_compile_time_eval():
        direct = np.asarray(jax.vmap(_lengths, (0, None))(jnp.asarray(NODES), NODES))
    return csgraph.shortest_path(direct + HOP)[:, : len(STANDS)].astype(np.float32)
