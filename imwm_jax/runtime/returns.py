"""Whole episodes of a simulator with a reward, and their statistics."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from imwm_jax.control.base import Controller
from imwm_jax.control.loop import Carry, roll
from imwm_jax.control.switch import Switch
from imwm_jax.core import keys, trees
from imwm_jax.costs.terms import total
from imwm_jax.models.encoder import Encoder
from imwm_jax.planning.simulated import observe
from imwm_jax.runtime.episodes import batch_size

MOMENTS = 125  # Frames of an animation, at most.
FRAME_SIZE = 128
PROBLEMS = {"cpu": 32}  # Episodes at a time; any other device takes as many as it may.


def play(
    env: Any,
    senses: Encoder,
    players: Mapping[str, Controller],
    name: str,
    key: jax.Array,
    episodes: int,
    filmed: int,
) -> tuple[np.ndarray, int, np.ndarray | None]:
    """Returns the returns [episodes] of `name`, how many blew up, and the first `filmed` films.

    All `players` share one program, because a simulator compiles slowly.
    """
    controller, *others = players.values()
    for label, other in zip(list(players)[1:], others, strict=True):
        controller = Switch(jnp.asarray(label == name), other, controller)
    batch = batch_size(episodes, PROBLEMS.get(jax.default_backend(), episodes))
    numbers = np.arange(-(-episodes // batch) * batch).reshape(-1, batch)
    parts = [_play(env, senses, controller, keys.numbered(key, x), filmed) for x in numbers]
    earned, blown_up = trees.take(trees.gather([part[:2] for part in parts]), np.s_[:episodes])
    return earned.astype(float), int(blown_up.sum()), jax.device_get(parts[0][2])


@jax.jit(static_argnums=4)
def _play(
    env: Any, senses: Encoder, controller: Controller, numbered: jax.Array, filmed: int
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    see, stride = functools.partial(observe, env, senses), -(-env.max_steps // MOMENTS)

    def episode(key: jax.Array) -> tuple:
        reset_key, key = jax.random.split(key)
        state = env.reset(reset_key)[0]
        carry = Carry(state, see(state), controller.init(see(state)))
        played = roll(env, controller, see, key, carry, None, jnp.arange(env.max_steps))[1]
        rewards, ends = played.timesteps.reward, played.timesteps.terminated
        ends, sound = ends | played.timesteps.truncated, jnp.isfinite(rewards)
        # Where rewards are costs, blowing up must not be a way to stop paying.
        rewards = jnp.where(sound, rewards, rewards.min(where=sound, initial=0))
        shown = trees.take(played.states, np.s_[::stride])
        return total(rewards, ends), total(~sound, ends) > 0, shown

    earned, blown_up, states = jax.vmap(episode)(numbered)
    draw = jax.vmap(lambda state: env.render(state, FRAME_SIZE))
    return (
        earned,
        blown_up,
        jax.lax.map(draw, trees.take(states, np.s_[:filmed])) if filmed else None,
    )


def summary(returns: np.ndarray) -> dict[str, Any]:
    """Returns the mean of `returns` [N], with Student's 95% interval if there are two or more."""
    mean, count, interval = float(np.mean(returns)), len(returns), None
    if count > 1:
        reach = float(stats.t.ppf(0.975, count - 1) * stats.sem(returns))
        interval = [mean - reach, mean + reach]
    return {"episodes": count, "return": mean, "ci95": interval, "returns": list(returns)}


def comparisons(returns: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """Compares each two planners on the same starts, by Wilcoxon's two-sided signed-rank test."""
    rows = []
    for second, first in itertools.combinations(returns, 2):
        gains = returns[first] - returns[second]
        p_value = float(stats.wilcoxon(gains).pvalue) if gains.any() else 1.0
        rows.append({"planner": first, "against": second, "gain": gains.mean(), "p_value": p_value})
    return rows
