"""Reacher: bring both joints of a planar arm to the angles shown in a goal frame."""

import functools
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco

from imwm_jax.envs import physics
from imwm_jax.envs.base import Env, State
from imwm_jax.render.reading import make_scene
from imwm_jax.render.scene import Scene

WRIST_LIMIT = math.radians(160)
TOLERANCE = 0.05


class Reacher(Env):
    """The state is the shoulder and wrist angles, then their speeds."""

    model: physics.Model
    scene: Scene

    state_size = 4
    action_size = 2
    max_steps = 200

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        angles = jax.random.uniform(key, (2,), minval=-1.0) * jnp.array([math.pi, WRIST_LIMIT])
        return jnp.concatenate([angles, jnp.zeros(2)]), jnp.full(4, jnp.inf, jnp.float32)

    @jax.jit  # MJX takes seconds a step when it runs operation by operation.
    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        return physics.advance(self.model, vector, action, substeps=2)

    def distance(self, state: State, goal: State) -> jax.Array:
        return jnp.abs(state.vector - goal.vector)[:2].max()  # The benchmark wraps no angle.

    def success(self, state: State, goal: State) -> jax.Array:
        return self.distance(state, goal) < TOLERANCE

    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        return jax.random.uniform(key, (2,), minval=-1.0)

    def variables(self, state: State) -> dict[str, jax.Array]:
        return {"shoulder": jnp.exp(1j * state.vector[0]), "wrist": jnp.exp(1j * state.vector[1])}

    @jax.enable_x64(False)
    def render(self, state: State, size: int = 64) -> jax.Array:
        return self.scene.draw(physics.kinematics(self.model, state.vector[:2]), size)


@functools.cache
def make() -> Reacher:
    model = mujoco.MjModel.from_xml_string(Path(__file__).with_suffix(".xml").read_text())
    with jax.ensure_compile_time_eval():  # The cached model must outlive a caller's trace.
        return Reacher(physics.put(model), make_scene(model))
