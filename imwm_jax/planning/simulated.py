"""A simulator in the place of a learned predictor."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core import trees
from imwm_jax.envs.base import Env, State
from imwm_jax.models.encoder import Encoder
from imwm_jax.planning.planner import Planner


def observe(env: Any, encoder: Encoder, state: State) -> jax.Array:
    """The only way from a state to a planner. One that observes pixels gets only a frame."""
    senses = {"pixels": lambda x: env.render(x, encoder.image_size), "state": env.to_vector}
    return encoder({name: senses[name](state) for name in encoder.observed})


def simulate(env: Env, start: State, actions: jax.Array) -> State:
    """Returns the states [T] after each of `actions` [T, A]."""

    def step(state: State, action: jax.Array) -> tuple[State, State]:
        state, _ = env.step(jax.random.key(0), state, action)  # Only demonstrators use the key.
        return state, state

    return jax.lax.scan(step, start, actions)[1]


class _Rollout(trees.Node):
    env: Env
    block = 1

    def __call__(self, start: State, actions: jax.Array) -> State:
        return simulate(self.env, start, actions)

    def advance(self, start: State, actions: jax.Array) -> State:
        return trees.take(self(start, actions), -1)


def simulated(planner: Planner, env: Env, encoder: Encoder) -> Planner:
    """Turns a planner with a terminal latent cost into one from a state to a state.

    It still judges a candidate by its last frame. The term "reached" says whether the candidate
    truly meets the goal, and has no weight.
    """
    return planner.replace(
        rollout=_Rollout(env),
        terms={"distance": Partial(_distance, env, encoder), "reached": Partial(_reached, env)},
        prepare=Partial(_prepare, env, encoder),
    )


def reaches(env: Env, path: State, goal: State) -> jax.Array:
    return jax.vmap(env.success, (0, None))(path, goal).any()


def _prepare(
    env: Env, encoder: Encoder, key: jax.Array, start: State, goal: State
) -> tuple[State, tuple]:
    return start, (goal, observe(env, encoder, goal))


def _distance(
    env: Env, encoder: Encoder, start: State, path: State, actions: jax.Array, goal: tuple
) -> jax.Array:
    return jnp.sum((observe(env, encoder, trees.take(path, -1)) - goal[1]) ** 2)


def _reached(env: Env, start: State, path: State, actions: jax.Array, goal: tuple) -> jax.Array:
    return reaches(env, path, goal[0])
