"""Episodes of a task's collection policy, and their frames."""

import functools

import jax
import jax.numpy as jnp

from imwm_jax.core import keys
from imwm_jax.core.trees import Node
from imwm_jax.envs.base import Env, State, Timestep


class Episode(Node):
    """A demonstration, played on to the task's step limit T.

    Attributes:
        vectors: [T + 1, state size].
        actions: [T + 1, A], each taken from the state in its row.
        timesteps: [T + 1], each of the step that arrived in its row.
        steps: after how many steps the episode really ended.
    """

    vectors: jax.Array
    actions: jax.Array
    timesteps: Timestep
    steps: jax.Array


@jax.jit(static_argnames="count")
def demonstrate(env: Env, key: jax.Array, first: int, count: int | None = None) -> Episode:
    """Plays `count` episodes, by default `env.batch`, of the stream `key` from number `first`."""

    def step(carry: tuple[State, Timestep], key: jax.Array) -> tuple:
        state, timestep = carry
        policy_key, step_key = jax.random.split(key)
        action = env.demonstrate(policy_key, state)
        return env.step(step_key, state, action), (env.to_vector(state), action, timestep)

    def play(key: jax.Array) -> Episode:
        reset_key, key = jax.random.split(key)
        step_keys = jax.random.split(key, env.max_steps + 1)
        vectors, actions, timesteps = jax.lax.scan(step, env.reset(reset_key), step_keys)[1]
        ended = timesteps.terminated | timesteps.truncated
        return Episode(vectors, actions, timesteps, jnp.argmax(ended))

    return jax.vmap(play)(keys.numbered(key, first + jnp.arange(count or env.batch)))


@functools.partial(jax.jit, static_argnames="size")
def render(env: Env, vectors: jax.Array, size: int) -> jax.Array:
    """Draws state vectors [N, state size] as uint8 [N, size, size, 3]."""
    return jax.vmap(lambda vector: env.render(env.from_vector(vector), size))(vectors)
