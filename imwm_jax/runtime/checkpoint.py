"""A model as a self-contained folder."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from imwm_jax.core.config import ModelConfig, serialize_config
from imwm_jax.core.errors import check_count
from imwm_jax.core.manifest import described
from imwm_jax.models.encoder import Encoder
from imwm_jax.models.model import Diagnostics, Model, initial
from imwm_jax.runtime import store


def save(folder: Path, model: Model, notes: Mapping[str, Any]) -> None:
    """Writes `model`, with `notes` in its manifest."""
    structure = {
        "config": serialize_config(model.config),
        "action_size": model.space.size,
        "diagnostics": model.guide and dataclasses.asdict(model.guide.diagnostics),
    }
    store.save(folder, model, {**structure, **notes})


def load(folder: Path) -> tuple[Model, dict[str, Any]]:
    """Returns the model and its record. Only JSON and arrays are read, so no stored code runs."""
    with described(folder) as manifest:
        config, record = ModelConfig(**manifest["config"]), manifest["record"]
        config = dataclasses.replace(
            config, angles=tuple(config.angles), angle_periods=tuple(config.angle_periods)
        )
        config.check()
        action_size = check_count("action_size", manifest["action_size"])
        diagnostics = manifest["diagnostics"] and Diagnostics(**manifest["diagnostics"])
    template = jax.eval_shape(lambda: initial(config, action_size, jax.random.key(0)))
    guide = template.guide.replace(diagnostics=diagnostics) if diagnostics else None
    model = store.load(folder, template.replace(guide=guide))
    return model.replace(encoder=_set_frame_format(model.encoder, record)), record


def _set_frame_format(encoder: Encoder, record: Mapping[str, Any]) -> Encoder:
    """Tells `encoder` what the training frames were like, so that it can check later ones."""
    data = record.get("data", {})
    height, width, _ = data.get("frame_shape") or (1, 1, 3)
    # Square frames of no built-in task may have been resized from another shape by `collect`.
    is_original = bool(data) and (width != height or record.get("task") is not None)
    is_original |= "imported" in record  # LeWM is trained on square frames.
    aspect_ratios = data.get("aspect_ratios", [width / height] if is_original else [])
    pixel_range = tuple(data.get("pixel_range") or ()) or None
    return encoder.replace(aspect_ratios=tuple(aspect_ratios), pixel_range=pixel_range)
