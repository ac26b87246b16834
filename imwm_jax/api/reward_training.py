"""From a simulator with a reward to a checkpoint."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from imwm_jax.api import reward_evaluation
from imwm_jax.api.requests import check_request
from imwm_jax.api.reward_agent import RewardAgent, load
from imwm_jax.core import keys
from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import InputError
from imwm_jax.core.manifest import PREVIOUS
from imwm_jax.core.reward_config import recipe
from imwm_jax.envs import rewarding
from imwm_jax.envs.base import Simulator
from imwm_jax.methods import tdmpc2
from imwm_jax.models.rewards import RewardModel, initial
from imwm_jax.runtime import folders, online_training, returns, store
from imwm_jax.runtime.online import Loop

JUDGED = 8  # Episodes of an evaluation during training.

_initial = jax.jit(initial, static_argnums=(0, 1, 3))


@jax.enable_x64(False)
def train_online(
    task: str | Simulator,
    out: str | Path,
    *,
    size: str = "small",
    observations: Sequence[str] = ("state",),
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> RewardAgent:
    """Trains TD-MPC2 and writes `out/checkpoint`. The same call resumes a stopped one.

    Args:
        task: a task's name, or a simulator from `from_mjcf`, `from_brax` or `from_playground`.
        out: the folder for the checkpoint and the saved progress.
        size: small, or the paper's 1m or 5m.
        observations: ["state"], or ["pixels"] for a simulator with a camera.
        seed: of the weights, the episodes and the batches.
        overwrite: start again, replacing what another training left in `out`.
        **settings: fields of `RewardConfig`, in place of the task's own.
    """
    for _ in stretches(task, out, size, observations, seed, overwrite, settings):
        pass
    return load(Path(out).expanduser() / "checkpoint")


def stretches(
    task: str | Simulator,
    out: str | Path,
    size: str,
    observations: Sequence[str],
    seed: int,
    overwrite: bool,
    settings: Mapping[str, Any],
) -> Iterator[RewardModel]:
    """Does `train_online` a stretch at a time, so that several trainings can take turns."""
    name, out = task if isinstance(task, str) else None, Path(out).expanduser()
    config, key = recipe(name, size, settings), keys.stream(seed, "online")
    if list(observations) not in (["state"], ["pixels"]):
        raise InputError(f"observations must be ['state'] or ['pixels'], got {observations!r}.")
    if jax.process_count() > 1:
        raise InputError("Learning from a reward runs on one host. Leave out --coordinator.")
    env = rewarding.resolve(task)
    if "pixels" in observations and not rewarding.drawable(env):
        raise InputError("To learn from pixels, give the simulator a camera.")
    state_size = rewarding.state_size(env) if "state" in observations else 0
    rows = online_training.replay_rows(config, 4 * state_size or 3 * config.image_size**2)
    record: dict[str, Any] = {"task": name, "seed": seed}
    job = record | {"simulator": name or _fingerprint(env), "state_size": state_size}
    with folders.claim_training(out, job | dataclasses.asdict(config), overwrite):
        if not (out / "checkpoint").exists():
            space, weights = action_space(env.low, env.high), keys.stream(seed, "online/weights")
            model, record["curve"] = yield from online_training.train(
                Loop(env, key, tdmpc2.explorer, tdmpc2.tdmpc2),
                _initial(config, state_size, space, env.max_steps, weights),
                rows,
                out / folders.PROGRESS,
                functools.partial(_judge, env, keys.stream(seed, "online/evaluate")),
            )
            RewardAgent(model, json.dumps(record)).save(out / "checkpoint")
        folders.clear(out, [folders.PROGRESS, PREVIOUS])


def run(
    task: str,
    out: str | Path,
    *,
    planners: Sequence[str] | None = None,
    episodes: int = reward_evaluation.EPISODES,
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Does `train_online` and `evaluate` in `out`."""
    check_request(planners, episodes, tdmpc2.PLANNERS)
    folders.refuse_finished(Path(out).expanduser(), overwrite)
    agent = train_online(task, out, seed=seed, overwrite=overwrite, **settings)
    return reward_evaluation.evaluate(
        agent, planners, episodes=episodes, seed=seed, out=out, overwrite=True
    )


def _judge(env: Simulator, key: jax.Array, model: RewardModel, planning: bool) -> dict[str, Any]:
    players = {name: tdmpc2.controller(model, name) for name in ("policy", "tdmpc2")}
    earned, *_ = returns.play(env, model.senses, players, [*players][planning], key, JUDGED, 0)
    return returns.summary(earned)


def _fingerprint(env: Simulator) -> str:
    """Changes with the simulator's model and its reward, so that no other training resumes."""

    def first_step(env: Simulator, key: jax.Array) -> tuple:
        state, timestep = env.step(key, env.reset(key)[0], env.high)
        return env.to_vector(state), timestep

    return store.fingerprint(first_step, env, jax.random.key(0))
