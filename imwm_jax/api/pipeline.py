"""The main job: collect, train, evaluate."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from imwm_jax import envs, methods
from imwm_jax.api import evaluation, training
from imwm_jax.api.bases import check_kept
from imwm_jax.api.requests import check_request
from imwm_jax.core import recipes
from imwm_jax.core.config import ModelConfig, TrainConfig
from imwm_jax.core.errors import InputError, check_count, lookup
from imwm_jax.core.keys import check_seed
from imwm_jax.runtime import collect, folders
from imwm_jax.runtime.pairs import rules_of

MARKER = "run_settings.json"
DATA = "demonstrations.h5"


def run(
    task: str,
    out: str | Path,
    *,
    size: str = "small",
    observations: Sequence[str] | None = None,
    demonstrations: int | None = None,
    planners: Sequence[str] | None = None,
    episodes: int = 200,
    protocol: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Does `collect`, `train` and `evaluate` in `out`. The same call resumes a stopped one."""
    env = envs.with_goals(task)
    out, (model, stages) = Path(out).expanduser(), recipes.recipe(task, size, settings)
    demonstrations = recipes.demonstrations(task) if demonstrations is None else demonstrations
    check_count("demonstrations", demonstrations, least=2, most=collect.MAX_EPISODES)
    observations = observations or ["state" if task in recipes.FROM_STATE else "pixels"]
    check_request(planners, episodes, methods.NAMES, methods.RESERVED)
    rules_of(env, protocol)
    training.check_settings_apply(settings, size, False, model.subgoals)
    _check_training(model, stages, env.state_size, observations, planners or [])

    folders.refuse_finished(out, overwrite)
    job = {"task": task, "demonstrations": demonstrations, "seed": check_seed(seed)}
    job |= {"observations": list(observations)}
    job |= dataclasses.asdict(model) | dataclasses.asdict(stages)
    with folders.claim(out, MARKER, job, [DATA, folders.TRAINING, *folders.TRAINED], overwrite):
        if not (out / DATA).exists():
            side = model.image_size * ("pixels" in observations)
            collect.collect(task, demonstrations, out / DATA, seed=seed, image_size=side)
        agent = training.train(
            out / DATA, out, observations=observations, size=size, seed=seed, **settings
        )
        return evaluation.evaluate(
            agent,
            planners,
            episodes=episodes,
            protocol=protocol,
            seed=seed,
            out=out,
            overwrite=True,
        )


def _check_training(
    model: ModelConfig,
    stages: TrainConfig,
    state_size: int,
    observations: Sequence[str],
    planners: Sequence[str],
) -> None:
    """Refuses now what a later step would, so that nothing is replaced or trained in vain."""
    for name in observations:
        lookup("observation", name, dict.fromkeys(["pixels", "state"]))
    model.observing("pixels" in observations, state_size * ("state" in observations), {})
    check_kept(None, model, stages)
    for name in [] if isinstance(planners, Mapping) else planners:
        if name == "distilled":
            raise InputError(
                "The planner distilled needs a student. Use `imwm distill` afterwards."
            )
        if name in methods.NEEDS and not getattr(model, methods.NEEDS[name]):
            raise InputError(f"The planner {name} needs --{methods.NEEDS[name]} above 0.")
