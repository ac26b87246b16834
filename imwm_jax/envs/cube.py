"""Cube: a UR5e with a two-finger gripper moves a cube. Units are metres and radians."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.envs import arm, cube_expert, cube_models, physics
from imwm_jax.envs.base import Env, State
from imwm_jax.render.reading import make_scene
from imwm_jax.render.scene import Scene

TOLERANCE = 0.04
SHUT = 0.8
STRIDES = np.array([0.05, 0.05, 0.05, 0.3, 1.0], np.float32)
HOME = np.radians([-90, -90, 90, -90, -90, 0], dtype=np.float32)
START = np.array([0.425, 0.0, 0.275], np.float32)
FENCE = np.array([[0.243, -0.357], [0.607, 0.357]], np.float32)  # Where the cube's centre can go.
LINKAGE = np.array(
    [1, 0, 1, -1], np.float32
)  # A finger's four joints, as multiples of its driver's angle.
# Where the simulated coordinates lie in the state vector.
SIMULATED = np.r_[0:7, 10, 14:21, 21:28, 31, 35:41]
CUBE, QPOS, ACCELERATIONS = slice(14, 17), 21, 14


class Cube(Env):
    """The state vector is qpos, then qvel: the arm's 6 joints, 4 for each finger, and the cube.
    Inside, the solver's last accelerations follow."""

    model: physics.Model
    bodies: physics.Model
    scene: Scene

    state_size = 41
    action_size = 5
    max_steps = 200
    batch = 32

    def from_vector(self, vector: jax.Array) -> State:
        state = super().from_vector(vector)
        inner = jnp.pad(state.vector, (0, ACCELERATIONS))
        return state.replace(vector=inner, target=jnp.full(9, jnp.nan, jnp.float32))

    def to_vector(self, state: State) -> jax.Array:
        return state.vector[: self.state_size]

    def variables(self, state: State) -> dict[str, jax.Array]:
        hand, cube = self._poses(state)
        places = {
            f"{name}_{axis}": pose[i]
            for name, pose in [("hand", hand), ("cube", cube)]
            for i, axis in enumerate("xyz")
        }
        # A half turn of the hand and a quarter turn of the cube change nothing.
        turns = {"hand_yaw": jnp.exp(2j * hand[3]), "cube_yaw": jnp.exp(4j * cube[3])}
        return places | turns | {"grip": state.vector[6] / SHUT}

    @jax.jit
    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        hand_key, cube_key, target_key = jax.random.split(key, 3)
        yaw = jax.random.uniform(hand_key, minval=-math.pi, maxval=math.pi)
        angles = arm.reach(self.model, HOME, jnp.append(START, yaw), 12)
        cube = cube_expert.draw(cube_key)
        turn = jnp.array([jnp.cos(cube[3] / 2), 0, 0, jnp.sin(cube[3] / 2)])
        vector = jnp.concatenate([angles, jnp.zeros(8), cube[:3], turn, jnp.zeros(20)])
        return self.from_vector(vector).vector, cube_expert.draw(target_key)

    @jax.jit
    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        # The original measures the hand as its last physics step found it.
        angles = vector[:6] - cube_models.ORIGINAL_TICK * vector[QPOS : QPOS + 6]
        pose = arm.effector(self.model, angles) + (STRIDES * action)[:4]
        pose = pose.at[:3].set(jnp.clip(pose[:3], *cube_expert.WORKSPACE))
        grip = 255 * jnp.clip(jnp.clip(vector[6] / SHUT, 0, 1) + action[4], 0, 1)
        control = jnp.hstack([arm.reach(self.model, vector[:6], pose, 3), grip, grip])

        small = jnp.concatenate([vector[SIMULATED], vector[self.state_size :]])
        small = physics.advance(self.model, small, control, cube_models.SUBSTEPS)
        angles, fingers, cube, speeds, closing, rest = jnp.split(small, [6, 8, 15, 21, 23])
        fingers, closing = ((x[:, None] * LINKAGE).ravel() for x in (fingers, closing))
        inside = jnp.clip(cube[:2], *FENCE)
        sliding = jnp.where(inside == cube[:2], rest[:2], 0.0)
        return jnp.hstack([angles, fingers, inside, cube[2:], speeds, closing, sliding, rest[2:]])

    def _retarget(self, key: jax.Array, state: State) -> jax.Array:
        finished = cube_expert.finished(*self._poses(state), state.target)
        return jnp.where(finished, cube_expert.draw(key), state.target)

    def distance(self, state: State, goal: State) -> jax.Array:
        return jnp.linalg.norm(state.vector[CUBE] - goal.vector[CUBE])

    def success(self, state: State, goal: State) -> jax.Array:
        return self.distance(state, goal) <= TOLERANCE

    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        hand, cube = self._poses(state)
        return cube_expert.act(key, hand, state.vector[6::QPOS][:2], cube, state.target)

    @jax.enable_x64(False)
    def render(self, state: State, size: int = 64) -> jax.Array:
        return self.scene.draw(physics.kinematics(self.bodies, state.vector[:QPOS]), size)

    def _poses(self, state: State) -> tuple[jax.Array, jax.Array]:
        """Returns the position and yaw [4] of the hand and of the cube."""
        w, x, y, z = state.vector[CUBE.stop : QPOS]
        yaw = jnp.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        return arm.effector(self.model, state.vector[:6]), jnp.append(state.vector[CUBE], yaw)


@functools.cache
def make() -> Cube:
    scene, bodies = cube_models.looks()
    with jax.ensure_compile_time_eval():  # The cached models must outlive a caller's trace.
        return Cube(physics.put(cube_models.dynamics()), physics.put(bodies), make_scene(scene))
