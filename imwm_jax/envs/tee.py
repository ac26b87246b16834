"""Push-T's block: its shape, and how a disc moves it. Units are pixels of the 512 world."""

import jax
import jax.numpy as jnp
import numpy as np

# The bar and the stem, measured from the centre of mass, which lies 45 below the block's origin.
CENTRES = np.array([[0.0, -30.0], [0.0, 30.0]], np.float32)
HALVES = np.array([[60.0, 15.0], [15.0, 45.0]], np.float32)
CORNERS = np.array([[-60, -45], [60, -45], [60, -15], [15, 75], [-15, 75], [-60, -15]], np.float32)
ORIGIN = np.array([0.0, -45.0], np.float32)
MOMENT = 3000.0
RADIUS = 15.0
WALLS = (7.0, 504.0)
TICK = 0.01
SLOP = 0.1
CORRECTION = 1 - 0.9**0.6  # The share of an overlap that one tick removes.
SWEEPS = 10


def rotate(points: jax.Array | np.ndarray, angle: jax.Array | float) -> jax.Array:
    """Turns `points` [..., 2]."""
    cos, sin, u, v = jnp.cos(angle), jnp.sin(angle), points[..., 0], points[..., 1]
    return jnp.stack([u * cos - v * sin, u * sin + v * cos], axis=-1)


def cross(a: jax.Array | np.ndarray, b: jax.Array | np.ndarray) -> jax.Array:
    return jnp.asarray(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])


def response(pose: jax.Array, disc: jax.Array, velocity: jax.Array) -> jax.Array:
    """Returns the block's velocity [3] for the next tick. Damping is total, so none carries over.

    Args:
        pose: [3] the centre of mass and the angle.
        disc: [2] the pusher's position.
        velocity: [2] the pusher's velocity.
    """
    normals, arms, depths = map(jnp.concatenate, zip(_disc(pose, disc), _walls(pose), strict=True))
    rows = jnp.column_stack([normals, cross(arms, normals)])
    pushes = rows / np.array([1.0, 1.0, MOMENT], np.float32)
    masses = jnp.where(depths > 0, 1 / jnp.sum(rows * pushes, axis=1), 0.0)
    # Two problems are solved side by side: keep up with the other body, and undo the overlap.
    speeds = jnp.sum(normals * velocity, axis=1) * (np.arange(len(rows)) < len(CENTRES))
    wanted = jnp.stack([speeds, CORRECTION * jnp.maximum(depths - SLOP, 0) / TICK], axis=1)

    def contact(twists: jax.Array, item: tuple) -> tuple[jax.Array, jax.Array]:
        row, push, mass, speed, before = item
        after = jnp.maximum(before + mass * (speed - jnp.sum(twists * row, axis=1)), 0.0)
        return twists + (after - before)[:, None] * push, after

    def sweep(_: int, carry: tuple) -> tuple:
        return jax.lax.scan(contact, carry[0], (rows, pushes, masses, wanted, carry[1]))

    twists, _ = jax.lax.fori_loop(0, SWEEPS, sweep, (jnp.zeros((2, 3)), jnp.zeros_like(wanted)))
    return twists.sum(axis=0)


def _disc(pose: jax.Array, disc: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the inward normal, lever arm and depth of the disc against each rectangle."""
    local = rotate(disc - pose[:2], -pose[2]) - CENTRES
    beyond = jnp.abs(local) - HALVES
    nearest_face = beyond.max(axis=1, keepdims=True)
    outside = jnp.maximum(beyond, 0.0)
    gap = jnp.linalg.norm(outside, axis=1, keepdims=True)
    face = jax.nn.one_hot(beyond.argmax(axis=1), 2)
    outward = jnp.where(gap > 0, outside / (gap + 1e-12), face) * jnp.where(local < 0, -1, 1)
    depths = RADIUS - jnp.where(gap > 0, gap, nearest_face)[:, 0]
    return rotate(-outward, pose[2]), jnp.tile(disc - pose[:2], (len(CENTRES), 1)), depths


def _walls(pose: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the same for each corner against its nearest wall."""
    arms = rotate(CORNERS, pose[2])
    offsets = pose[:2] + arms - sum(WALLS) / 2
    depths = jnp.abs(offsets) - (WALLS[1] - WALLS[0]) / 2
    normals = jax.nn.one_hot(depths.argmax(axis=1), 2) * jnp.where(offsets < 0, 1, -1)
    return normals, arms, depths.max(axis=1)
