"""When training plans, and when the policy acts alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.data.replay import Clip, Replay
from imwm_jax.models.rewards import RewardModel
from imwm_jax.planning.planner import Planner
from imwm_jax.planning.valued import worth

PROBED = 32  # Clips that a probe plans from.
RECENT = 500  # They come from each environment's newest steps.
SMOOTHING = 3  # The gate follows the mean of so many readings.


def is_open(config: RewardConfig, step: int, readings: Sequence[float | None]) -> bool:
    """Says whether to plan from `step` on, given the probe's `readings` so far."""
    if config.gate == "probe":
        recent = [x for x in readings if x is not None][-SMOOTHING:]
        return sum(recent) / len(recent) >= config.gate_ratio
    late = step >= config.gate_step
    return {"always": True, "never": False, "on_at": late, "off_at": not late}[config.gate]


def planned_steps(curve: Sequence[Mapping[str, Any]]) -> int:
    """Returns how many steps of a training's `curve` the planner chose."""
    steps = np.diff([0, *(point["step"] for point in curve)])
    return int(steps @ [point["planning"] for point in curve])


def probe(key: jax.Array, model: RewardModel, planner: Planner, replay: Replay) -> jax.Array:
    """Returns the gain that the planner expects over the policy, in units of the model's error.

    The error is between the value that the model predicts for the actions of a recent clip, and
    the value of what really followed. A gain smaller than that may be the model's mistake.
    """
    clip_key, key = jax.random.split(key)
    clips = replay.sample(clip_key, PROBED, planner.steps, model.history, RECENT)

    def measure(key: jax.Array, clip: Clip) -> tuple[jax.Array, jax.Array]:
        latent, last = model.nets.encode(clip.seen[0]), model.nets.encode(clip.seen[-1])
        start = planner.problem(key, latent, None).start  # With the critics that this key draws.
        given = jnp.stack([planner.seeders[0](start, None)[0], clip.actions])
        policy, predicted = -planner.score(latent, None, given, key).cost
        found = worth(model, clip.rewards, clip.terminated, start.critics, last)
        return -planner(key, latent).cost - policy, jnp.abs(predicted - found)

    gains, errors = jax.vmap(measure)(jax.random.split(key, PROBED), clips)
    whole = clips.real[:, -1] | (clips.real & clips.terminated).any(axis=1)
    return gains.sum(where=whole) / (errors.sum(where=whole) + 1e-12)
