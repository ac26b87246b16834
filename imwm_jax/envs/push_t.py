"""Push-T: a disc pushes a T-shaped block. Units are pixels of the 512 world, y down."""

import functools
import math

import jax
import jax.numpy as jnp

from imwm_jax.envs import tee, tee_expert
from imwm_jax.envs.base import Env, State
from imwm_jax.render.canvas import Canvas, to_frame

MIDDLE = 256.0
TICKS = 10
TOLERANCE = 20.0
ANGLE_TOLERANCE = math.pi / 9
NOISE = 0.04
PACE = 25
DRIFT = 0.15  # The most that a demonstration's slow error may spread; each has its own.
PERSISTENCE = 0.85


class PushT(Env):
    """The state vector is the pusher's position, the block's origin and angle, and the pusher's
    velocity. Inside, the block has its centre of mass, and a velocity left from the last tick.
    The target is a pose of the block, then the spread and the present value of the drift."""

    state_size = 7
    action_size = 2
    max_steps = 200
    far_budget = 400

    def from_vector(self, vector: jax.Array) -> State:
        state = super().from_vector(vector)
        x = state.vector
        centre = x[2:4] - tee.rotate(tee.ORIGIN, x[4])
        inner = jnp.concatenate([x[:2], centre, x[4:], jnp.zeros(3)])
        return state.replace(vector=inner, target=jnp.full(6, jnp.nan, jnp.float32))

    def to_vector(self, state: State) -> jax.Array:
        x = state.vector
        origin = x[2:4] + tee.rotate(tee.ORIGIN, x[4])
        return jnp.concatenate([x[:2], origin, x[4:5] % (2 * math.pi), x[5:7]])

    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        low = jnp.array([50, 50, 100, 100, 0, 130, 130, 0, 0], jnp.float32)
        high = jnp.array([450, 450, 400, 400, 2 * math.pi, 382, 382, 2 * math.pi, DRIFT])
        draws = jax.random.uniform(key, (9,), minval=low, maxval=high)
        return self.from_vector(jnp.pad(draws[:5], (0, 2))).vector, jnp.pad(draws[5:], (0, 2))

    @jax.jit
    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        aim = vector[:2] + 100 * action

        def tick(_: int, x: jax.Array) -> jax.Array:
            disc, pose, velocity, twist = jnp.split(x, [2, 5, 7])
            velocity += tee.TICK * (100 * (aim - disc) - 20 * velocity)
            disc, pose = disc + tee.TICK * velocity, pose + tee.TICK * twist
            return jnp.concatenate([disc, pose, velocity, tee.response(pose, disc, velocity)])

        return jax.lax.fori_loop(0, TICKS, tick, vector)

    def _retarget(self, key: jax.Array, state: State) -> jax.Array:
        # A lasting error makes the expert miss and graze, which a predictor must have seen.
        fresh = state.target[3] * math.sqrt(1 - PERSISTENCE**2) * jax.random.normal(key, (2,))
        return state.target.at[4:].set(PERSISTENCE * state.target[4:] + fresh)

    def _terminated(self, state: State) -> jax.Array:
        pose = state.vector[2:5]
        near = jnp.linalg.norm(pose[:2] - state.target[:2]) < 10
        return near & (jnp.abs(tee_expert.turn(pose, state.target)) < 0.15)

    def distance(self, state: State, goal: State) -> jax.Array:
        """The larger of the position error and the angle error, scaled to the same tolerance."""
        here, there = self.to_vector(state), self.to_vector(goal)
        angle = jnp.abs(tee_expert.turn(here[2:5], there[2:5]))
        return jnp.maximum(
            jnp.linalg.norm(here[:4] - there[:4]), angle * TOLERANCE / ANGLE_TOLERANCE
        )

    def success(self, state: State, goal: State) -> jax.Array:
        return self.distance(state, goal) < TOLERANCE

    def variables(self, state: State) -> dict[str, jax.Array]:
        places = dict(
            zip(["pusher_x", "pusher_y", "block_x", "block_y"], state.vector, strict=False)
        )
        return places | {"block_angle": jnp.exp(1j * state.vector[4])}

    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        action = tee_expert.act(state.vector[2:5], state.vector[:2], state.target)
        return action + state.target[4:] + NOISE * jax.random.normal(key, (2,))

    def shortcut(self, state: State, goal: State, clock: jax.Array) -> jax.Array:
        """Moves the pusher straight to its goal position, at a demonstration's pace."""
        return (goal.vector[:2] - state.vector[:2]) / jnp.maximum(40 * (PACE - clock), 100)

    def render(self, state: State, size: int = 64) -> jax.Array:
        canvas, x = _table(size), state.vector
        to_disc = jnp.hypot(canvas.x + MIDDLE - x[0], MIDDLE - canvas.y - x[1])
        canvas = canvas.paint(canvas.band(to_disc, tee.RADIUS), (72, 116, 241))
        to_block = _block_distance(canvas, x[2:5])
        canvas = canvas.paint(canvas.inside(to_block - 2), (119, 136, 153))
        canvas = canvas.paint(canvas.inside(to_block + 2), (143, 163, 184))
        return to_frame(canvas.channels)


def _block_distance(canvas: Canvas, pose: jax.Array) -> jax.Array:
    """Returns how far each pixel lies outside the block; negative inside."""
    x, y = canvas.x + MIDDLE - pose[0], MIDDLE - canvas.y - pose[1]
    cos, sin = jnp.cos(pose[2]), jnp.sin(pose[2])
    u, v = x * cos + y * sin, y * cos - x * sin
    bar, stem = (
        jnp.maximum(jnp.abs(u - centre[0]) - half[0], jnp.abs(v - centre[1]) - half[1])
        for centre, half in zip(tee.CENTRES, tee.HALVES, strict=True)
    )
    return jnp.minimum(bar, stem)


@functools.cache
def _table(size: int) -> Canvas:
    """The floor, the walls and the green T, which is only decoration."""
    with jax.ensure_compile_time_eval():
        canvas = Canvas.blank(MIDDLE, size).paint(1.0, (255, 255, 255))
        pose = jnp.append(MIDDLE - tee.rotate(tee.ORIGIN, math.pi / 4), math.pi / 4)
        canvas = canvas.paint(canvas.inside(_block_distance(canvas, pose)), (144, 238, 144))
        to_wall = jnp.maximum(jnp.abs(canvas.x), jnp.abs(canvas.y)) - 250.5
        return canvas.paint(canvas.band(to_wall, 2.5), (211, 211, 211))


def make() -> PushT:
    return PushT()
