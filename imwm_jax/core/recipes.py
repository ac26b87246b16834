"""The measured settings of each task. The shipped checkpoints come from these."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from imwm_jax.core.config import SETTINGS, ModelConfig, TrainConfig
from imwm_jax.core.errors import lookup

_PALETTE = {"encoder": "palette", "predictor": "gated", "intuition_steps": 10_000}
_FAR = {"history": 1, "waves": 5, "subgoals": 10, "width": 96, "intuition_steps": 1000}
# Only what differs from the defaults, which assume nothing about the scene's colours.
TASKS: dict[str, dict[str, Any]] = {
    "two_room": {"encoder": "palette", "latent_size": 9},
    "reacher": _PALETTE | {"latent_size": 18, "width": 64, "proposal_steps": 10_000},
    "push_t": _PALETTE | {"latent_size": 18, "predictor_steps": 12_000, "proposal_steps": 24_000},
    "cube": _PALETTE
    | {"latent_size": 45, "width": 120, "overtime": 5, "proposal_steps": 32_000}
    | {"history": 1, "search": 0},  # A longer history and any search both lowered its success.
    "far_door": {"encoder": "palette", "latent_size": 9, "landmarks": 384},
    "wall": _FAR | {"landmarks": 256, "subgoals": 5},
    "maze_u": _FAR | {"landmarks": 128, "subgoals": 5},
    "maze_medium": _FAR | {"landmarks": 256},
    "maze_large": _FAR | {"landmarks": 384},
    "maze_giant": _FAR | {"landmarks": 640},
}
FROM_STATE = {"wall", "maze_u", "maze_medium", "maze_large", "maze_giant"}
# These apply when an encoder replaces the recipe's own.
ENCODERS: dict[str, dict[str, Any]] = {
    "keypoints": {"latent_size": 16},
    "palette": {"latent_size": 27},
    "conv": {"latent_size": 16, "encoder_batch": 64},
}
SIZES: dict[str, dict[str, Any]] = {
    "small": {},
    "paper": {
        "encoder": "vit",
        "predictor": "transformer",
        "image_size": 224,
        "latent_size": 192,
        "width": 512,
        "history": 1,
        "encoder_steps": 50_000,
        "encoder_batch": 128,
    },
}
DEMONSTRATIONS = {"reacher": 1000, "push_t": 10_000, "wall": 1920}


def demonstrations(task: str) -> int:
    return DEMONSTRATIONS.get(task, 2000)


def recipe(
    task: str | None, size: str, given: Mapping[str, Any]
) -> tuple[ModelConfig, TrainConfig]:
    """Returns the checked settings for `task` at `size`, with those `given` in place of its own."""
    for name in given:
        lookup("setting", name, SETTINGS)
    values = TASKS.get(task or "", {}) | lookup("size", size, SIZES)
    if given.get("encoder") != values.get("encoder"):
        values |= ENCODERS.get(given.get("encoder", ""), {})
    values |= given
    structure = {f.name for f in dataclasses.fields(ModelConfig)}
    model = ModelConfig(**{k: v for k, v in values.items() if k in structure})
    training = TrainConfig(**{k: v for k, v in values.items() if k not in structure})
    model.check()
    training.check()
    return model, training
