"""From an agent that was trained on rewards to returns and a report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from imwm_jax.api.requests import check_request, check_task
from imwm_jax.api.reward_agent import RewardAgent
from imwm_jax.core import keys
from imwm_jax.core.errors import InputError
from imwm_jax.envs import rewarding
from imwm_jax.envs.base import Simulator
from imwm_jax.methods import tdmpc2
from imwm_jax.models.rewards import RewardModel
from imwm_jax.runtime import folders, machine, report, returns, timing
from imwm_jax.runtime.pairs import Pairs
from imwm_jax.runtime.progress import progress

EPISODES = 32
FILMED = 3


def evaluate(
    agent: RewardAgent,
    planners: Sequence[str] | None = None,
    *,
    episodes: int = EPISODES,
    task: str | Simulator | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Plays the same fresh starts with each planner, with no exploration, and with the floors."""
    check_request(planners, episodes, tdmpc2.PLANNERS)
    if (task := agent.record.get("task") if task is None else task) is None:
        raise InputError("This agent learned in your own simulator. Give that as `task`.")
    env, model, key = rewarding.resolve(task), agent.model, keys.stream(seed, "evaluate/returns")
    _check_fit(model, env)
    check_task(agent.record.get("task"), task)
    with folders.reserve(out, folders.REPORTED, overwrite) as folder:
        names = ["noop", "random", *(planners or ["policy", "tdmpc2"])]
        players = {name: tdmpc2.controller(model, name) for name in names}
        filmed = FILMED * (folder is not None and rewarding.drawable(env))

        scores, earned, films = {}, {}, {}
        with progress("evaluation", len(players), "planner") as bar:
            for name in players:
                played = returns.play(env, model.senses, players, name, key, episodes, filmed)
                earned[name], blown_up, films[name] = played
                scores[name] = returns.summary(earned[name]) | {
                    "blown_up": blown_up,
                    "true_state": bool(model.senses.state_size) and name not in ("noop", "random"),
                    "plan_seconds": env.max_steps * plan_seconds(model)
                    if name == "tdmpc2"
                    else 0.0,
                }
                bar.update()
        side = model.senses.image_size
        results = {
            "task": task if isinstance(task, str) else "your simulator",
            "protocol": {"name": "return", "budget": env.max_steps},
            "seed": seed,
            "observation": f"{side}x{side} frames" if side else "true state",
            "machine": machine.describe(),
            "comparisons": returns.comparisons(earned),
            "planners": scores,
        }
        folders.write_results(
            folder, results, lambda: report.returns_page(results, agent.record, films)
        )
    return results


def plan_seconds(model: RewardModel, seconds: float = 2.0) -> float:
    """Returns one environment's share of one plan, batched as in training."""
    latents = jnp.zeros((model.config.envs, model.config.latent_size))
    return timing.plan_seconds(tdmpc2.tdmpc2(model), Pairs(latents, None), True, seconds)  # type: ignore[arg-type]


def _check_fit(model: RewardModel, env: Simulator) -> None:
    box = np.array_equal(
        [model.space.low, model.space.high], np.array([env.low, env.high], np.float32)
    )
    if not box or model.senses.state_size not in (0, rewarding.state_size(env)):
        raise InputError(
            "This simulator's actions or observations differ from the checkpoint's. Choose the "
            "task that it was trained for."
        )
