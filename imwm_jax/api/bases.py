"""Whether a dataset and settings suit a frozen base model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from imwm_jax.api.agent import Agent
from imwm_jax.core.config import ModelConfig, TrainConfig
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import has_aspect_ratio
from imwm_jax.data.dataset import Dataset


def on_base(agent: Agent, dataset: Dataset, settings: Mapping[str, Any]) -> ModelConfig:
    """Returns the base's structure, with the settings that its frozen parts leave free."""
    base = agent.model
    check_actions(dataset, base.space.size, "the checkpoint")
    sizes = dataset.camera is not None, dataset.states.shape[1]
    if sizes != (base.encoder.image_size > 0, base.config.state_size):
        raise InputError(
            f"{dataset.name}: the columns {dataset.observations} have {sizes[1]} numbers of state, "
            f"but the checkpoint observes {' and '.join(base.encoder.observed)}, with "
            f"{base.config.state_size}. Name matching columns with --observations."
        )
    if dataset.camera:
        # Any size is resized, but other proportions would show the encoder a stretched scene.
        found = dataset.frames.shape[1:3]
        known = (agent.record.get("data", {}).get("frame_shape") or [agent.image_size] * 2)[:2]
        if not has_aspect_ratio(found, base.encoder.aspect_ratios or [known[1] / known[0]]):
            raise InputError(
                f"{dataset.name}: column {dataset.camera!r} has frames of {list(found)} pixels, "
                f"but the checkpoint was trained on {known}. Crop them to those proportions."
            )
    fields = dataclasses.asdict(base.config)
    free = {"horizon", "overtime", "search", "landmarks", "subgoals", "diffusion_width"} | (
        {"width"} if base.config.predictor == "transformer" else set()
    )
    if fixed := sorted(
        name for name in fields.keys() - free if settings.get(name, fields[name]) != fields[name]
    ):
        raise InputError(f"The base model fixes {', '.join(fixed)}. Leave that out.")
    config = dataclasses.replace(base.config, **{k: settings[k] for k in free & settings.keys()})
    config.check()
    return config


def check_kept(base: Agent | None, model: ModelConfig, training: TrainConfig) -> None:
    def shape(config: ModelConfig) -> tuple:
        return config.horizon, config.overtime, config.width

    if training.intuition_steps and training.proposal_steps:
        return
    guided = base is not None and base.model.guide and shape(base.model.config) == shape(model)
    if not guided or training.intuition_steps or training.proposal_steps:
        raise InputError(
            "Setting both --intuition_steps and --proposal_steps to 0 keeps those of a --base that "
            "has them, at its sizes. Otherwise both must be above 0."
        )


def check_actions(dataset: Dataset, size: int, owner: str) -> None:
    if dataset.actions.shape[1] != size:
        raise InputError(
            f"{dataset.name}: column {dataset.table.action!r} has {dataset.actions.shape[1]} "
            f"numbers a row, but {owner} takes {size}. Give data of the same task."
        )
