"""Forward and inverse kinematics of a six-joint arm, for the last site of its model."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation

from imwm_jax.core.devices import exact
from imwm_jax.envs import physics

JOINTS = 6
LONGEST_STEP = math.pi / 4


@jax.jit
def effector(model: physics.Model, angles: jax.Array) -> jax.Array:
    """Returns the position and the yaw [4]."""
    data = physics.kinematics(model, model.qpos0.at[:JOINTS].set(angles))
    return jnp.append(data.site_xpos[-1], jnp.arctan2(*data.site_xmat[-1, 1::-1, 0]))


@jax.jit
@exact
def reach(model: physics.Model, angles: jax.Array, pose: jax.Array, rounds: int) -> jax.Array:
    """Returns angles [6] that point the effector down at `pose` [4], by Newton's method."""
    cos, sin = jnp.cos(pose[3]), jnp.sin(pose[3])
    wanted = jnp.array([[cos, sin, 0], [sin, -cos, 0], [0, 0, -1]])

    def improve(_: int, angles: jax.Array) -> jax.Array:
        data = physics.kinematics(model, model.qpos0.at[:JOINTS].set(angles))
        position, axes = data.site_xpos[-1], data.xaxis[:JOINTS]
        turn = Rotation.from_matrix(wanted @ data.site_xmat[-1].T).as_rotvec()
        jacobian = jnp.hstack([jnp.cross(axes, position - data.xanchor[:JOINTS]), axes]).T
        step = jnp.linalg.solve(jacobian, jnp.concatenate([pose[:3] - position, turn]))
        return angles + step / jnp.maximum(jnp.abs(step).max() / LONGEST_STEP, 1.0)

    return jax.lax.fori_loop(0, rounds, improve, angles)
