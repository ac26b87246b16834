"""Imports a LeWM checkpoint."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from imwm_jax import envs
from imwm_jax.api.agent import Agent
from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import InputError
from imwm_jax.data.formats import load_dataset
from imwm_jax.runtime import lewm_files, lewm_weights


def load_lewm(
    source: str | Path,
    *,
    action_mean: ArrayLike | None = None,
    action_std: ArrayLike | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    data: str | Path | None = None,
    task: str | None = None,
    horizon: int = 5,
) -> Agent:
    """Loads LeWM's weights. Its files hold neither action statistics nor bounds, so give both.

    Args:
        source: a folder or Hugging Face name with config.json, and model.safetensors or weights.pt.
        action_mean: [A] of the actions that the model was trained on.
        action_std: [A] their deviation.
        low: [A] lower bounds of an action.
        high: [A] upper bounds.
        data: the training dataset, which supplies whichever of those four are left out.
        task: a built-in task, which supplies the bounds and the simulator to evaluate in.
        horizon: blocks in a plan.
    """
    dataset = None if data is None else load_dataset(data)
    task = task or (dataset.task if dataset else None)
    found: dict[str, ArrayLike] = {}
    if dataset:
        taken = dataset.taken().astype(np.float64)
        found = {"action_mean": taken.mean(axis=0), "action_std": taken.std(axis=0)}
        found["low"], found["high"] = dataset.bounds or (taken.min(axis=0), taken.max(axis=0))
    if task:
        found["low"], found["high"] = envs.with_goals(task).low, envs.with_goals(task).high
    given = {"low": low, "high": high, "action_mean": action_mean, "action_std": action_std}
    found |= {name: value for name, value in given.items() if value is not None}
    if missing := [name for name in given if name not in found]:
        raise InputError(
            f"A LeWM checkpoint does not store {', '.join(missing)}. Give them, or give the "
            "dataset that it was trained on as data."
        )
    space = action_space(found["low"], found["high"], found["action_mean"], found["action_std"])

    folder = lewm_files.locate(source)
    config = lewm_files.read_config(folder, space.size, horizon)
    model = lewm_weights.convert(lewm_files.read_tensors(folder), config, space, str(source))
    return Agent(model, json.dumps({"task": task, "imported": "LeWM"}))
