"""Transitions of a simulator, as rows to train on."""

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.control import floors
from imwm_jax.control.base import Controller
from imwm_jax.control.loop import Carry, roll
from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import InputError, check_count
from imwm_jax.core.trees import PyTree
from imwm_jax.envs.base import Simulator


def transitions(
    env: Simulator,
    controller: Controller | None,
    key: jax.Array,
    *,
    episodes: int,
    steps: int,
    goal: PyTree = None,
) -> dict[str, np.ndarray]:
    """Plays episodes in which `controller` sees `env.to_vector`; with None, acts at random.

    Returns "state", "action", "next", "reward" and "terminated" for each step until an end.
    """
    if controller is None:
        if not np.isfinite(env.high - env.low).all():
            raise InputError("Random actions need finite bounds. Give a controller.")
        controller = floors.random(action_space(env.low, env.high))
    keys = jax.random.split(key, check_count("episodes", episodes))
    rows, live = jax.device_get(_episodes(env, controller, keys, goal, check_count("steps", steps)))
    return {name: column[live] for name, column in rows.items()}


@jax.jit(static_argnames="steps")
def _episodes(
    env: Simulator, controller: Controller, keys: jax.Array, goal: PyTree, steps: int
) -> tuple[dict[str, jax.Array], jax.Array]:
    def episode(key: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        reset_key, key = jax.random.split(key)
        state = env.reset(reset_key)[0]
        carry = Carry(state, first := env.to_vector(state), controller.init(first))
        played = roll(env, controller, env.to_vector, key, carry, goal, jnp.arange(steps))[1]
        after, times = jax.vmap(env.to_vector)(played.states), played.timesteps
        rows = {"state": jnp.concatenate([first[None], after[:-1]]), "next": after}
        rows |= {"action": played.actions, "reward": times.reward, "terminated": times.terminated}
        ended = times.terminated | times.truncated
        return rows, jnp.cumsum(ended) == ended

    return jax.vmap(episode)(keys)
