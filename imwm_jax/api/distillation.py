"""From a checkpoint to one that also has a student."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax

from imwm_jax.api import training
from imwm_jax.api.agent import Agent, for_goals, load
from imwm_jax.api.bases import on_base
from imwm_jax.core.config import DistillationConfig, check_ranges
from imwm_jax.core.errors import InputError
from imwm_jax.core.keys import check_seed
from imwm_jax.data.dataset import Dataset
from imwm_jax.methods.distilled import make_student_planner
from imwm_jax.runtime import distillation, folders, latents, store
from imwm_jax.runtime.corpus import prepare

MAX_LABEL_BYTES = 2**33


@jax.enable_x64(False)
def distill(
    checkpoint: Agent | str | Path,
    data: Dataset | str | Path,
    out: str | Path,
    *,
    width: int = DistillationConfig.width,
    rollouts: int = DistillationConfig.rollouts,
    steps: int = DistillationConfig.steps,
    seed: int = 0,
    overwrite: bool = False,
    **conventions: Any,
) -> Agent:
    """Writes `out/checkpoint`: a copy of `checkpoint` that also has the planner `distilled`.

    The same call resumes a stopped one.

    Args:
        checkpoint: an agent, or what `load` takes. Its predictor is the teacher.
        data: a dataset of the same task, or its path. It supplies starts and goals.
        out: the directory for the checkpoint and the saved progress.
        width: hidden units of the student.
        rollouts: candidates that the teacher labels.
        steps: updates of the student.
        seed: of the weights, the searches and the batches.
        overwrite: start again, replacing what another training left in `out`.
        **conventions: those of `load_dataset`, such as `pixel_range`.
    """
    output_directory = Path(out).expanduser()
    settings = DistillationConfig(width, rollouts, steps)
    check_ranges(settings)
    agent = load(checkpoint) if isinstance(checkpoint, str | Path) else for_goals(checkpoint)
    config = dataclasses.replace(agent.model.config, student_width=width)
    _check_label_size(rollouts, 4 * (config.history + config.horizon + 1) * config.latent_size)
    dataset = training.opened(data, None, agent, **conventions).repair_outliers()
    training.check_inputs_survive(output_directory, dataset, checkpoint)
    corpus = prepare(dataset, on_base(agent, dataset, {}), check_seed(seed))
    corpus = dataclasses.replace(corpus, space=agent.model.space)
    corpus = corpus.split_as(agent.record.get("data", {}))
    job = dataclasses.asdict(settings) | {
        "seed": seed,
        "teacher": store.digest(agent.model),
        "data": corpus.dataset.digest,
    }

    def fit_student() -> Agent:
        directory = output_directory / folders.PROGRESS
        encoded = latents.encode(corpus.dataset, agent.model.encoder, directory / "latents")
        windows = corpus.windows(encoded, corpus.train), corpus.windows(encoded, corpus.held_out)
        model, curves, errors = distillation.distill(
            agent.model.replace(config=config),
            make_student_planner,
            windows,
            settings,
            seed,
            directory,
        )
        record = agent.record | {"distillation": job | {"held_out": errors, "curves": curves}}
        return Agent(model, json.dumps(record))

    return training.write_checkpoint(output_directory, job, overwrite, fit_student)


def _check_label_size(rollout_count: int, rollout_bytes: int) -> None:
    if rollout_count * rollout_bytes > MAX_LABEL_BYTES:
        raise InputError(
            f"rollouts={rollout_count} would take over {MAX_LABEL_BYTES >> 30} GiB of labels. Set "
            f"it to {MAX_LABEL_BYTES // rollout_bytes} or less."
        )
