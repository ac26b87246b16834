"""From a dataset to a checkpoint."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging

from imwm_jax import envs
from imwm_jax.api.agent import Agent, for_goals, load
from imwm_jax.api.bases import check_actions, check_kept, on_base
from imwm_jax.core import devices
from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.errors import InputError
from imwm_jax.core.keys import check_seed
from imwm_jax.core.manifest import PREVIOUS, locate
from imwm_jax.core.recipes import FROM_STATE, recipe
from imwm_jax.data.dataset import Dataset, assemble
from imwm_jax.data.formats import load_dataset
from imwm_jax.data.table import Conventions
from imwm_jax.runtime import folders, store
from imwm_jax.runtime.corpus import limit_horizon, prepare
from imwm_jax.runtime.stages import Trainer

CONVENTIONS = [field.name for field in dataclasses.fields(Conventions)]


@jax.enable_x64(False)
def train(
    data: Dataset | str | Path,
    out: str | Path,
    *,
    observations: Sequence[str] | None = None,
    task: str | None = None,
    size: str = "small",
    base: Agent | str | Path | None = None,
    cache: str | Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **settings: Any,
) -> Agent:
    """Trains on a dataset and writes `out/checkpoint`. The same call resumes a stopped one.

    Args:
        data: a dataset, or a path that `load_dataset` opens.
        out: the folder for the checkpoint and the saved progress.
        observations: the columns that the model sees, as for `load_dataset`.
        task: gives the action bounds and the simulator to evaluate in. By default the file's own;
            without one, the bounds are the range of the data.
        size: small, or paper for LeWM at its published size.
        base: an agent or checkpoint whose encoder and predictor stay frozen. Only the intuition
            model and the proposal are then trained.
        cache: a folder that keeps the frozen latents for other trainings on the same `base`.
        seed: of the split, the weights and the batches.
        overwrite: start again, replacing what another training left in `out`.
        **settings: fields of `ModelConfig` and `TrainConfig`, in place of the task's own; and
            `pixel_range`, `channel_axis` and `continuous_actions`, as for `load_dataset`.
    """
    out = Path(out).expanduser()
    frozen = load(base) if isinstance(base, str | Path) else base and for_goals(base)
    conventions = {name: settings.pop(name) for name in CONVENTIONS if name in settings}
    dataset = opened(data, observations, frozen, **conventions)
    chosen = frozen is not None or observations is not None or dataset is data
    if (task or dataset.task) in FROM_STATE and not chosen and dataset.table.states:
        dataset = assemble(dataset.table, ["state"])
    if frozen is not None and dataset.task is None:
        task = task or frozen.record.get("task")
    dataset = _with_task(dataset, task).repair_outliers()
    fixed = dataclasses.asdict(frozen.model.config) if frozen else {}
    model, training = recipe(dataset.task, size, {k: settings[k] for k in settings.keys() - fixed})
    if frozen is None:
        sizes = dataset.camera is not None, dataset.states.shape[1]
        model = model.observing(*sizes, dataset.find_periods())
    else:
        model = on_base(frozen, dataset, settings)
    if "horizon" not in settings and training.intuition_steps:
        model = limit_horizon(dataset, model)
    check_kept(frozen, model, training)
    corpus = prepare(dataset, model, check_seed(seed), training.fold)
    if frozen is not None and not training.fold:
        corpus = corpus.split_as(frozen.record.get("data", {}))
    check_settings_apply(settings, size, frozen is not None, model.subgoals)
    record = {
        "task": dataset.task,
        "seed": seed,
        "settings": dataclasses.asdict(training),
        "data": corpus.describe(),
    }
    if frozen is not None:
        corpus = dataclasses.replace(corpus, space=_narrow_space(frozen.model.space, dataset))
        record["base"] = store.digest(frozen.model)
    check_inputs_survive(out, dataset, base)
    box = {"low": corpus.space.low.tolist(), "high": corpus.space.high.tolist()}

    if skipped := record["data"]["too_short"]:  # type: ignore[index]
        logging.warning("Skipping %d episodes that are shorter than one block.", skipped)
    if outside := dataset.describe().get("actions_outside_bounds"):
        logging.warning("%d actions lie outside the task's bounds; plans stay inside.", outside)

    def run_stages() -> Agent:
        trained, measures = Trainer(corpus, training, seed, out / folders.PROGRESS).train(
            frozen.with_precision("float32").model if frozen else None,
            None if cache is None else Path(cache).expanduser(),
        )
        return Agent(trained, json.dumps(record | measures))

    return write_checkpoint(out, record | dataclasses.asdict(model) | box, overwrite, run_stages)


def check_inputs_survive(
    out: Path, dataset: Dataset, checkpoint: Agent | str | Path | None
) -> None:
    """Refuses an input that lies where a job in `out` writes."""
    checkpoints = [locate(checkpoint)] if isinstance(checkpoint, str | Path) else []
    written = [(out / name).resolve() for name in [*folders.TRAINED, PREVIOUS]]
    for path in [Path(dataset.name), *checkpoints]:
        if any(map(path.resolve().is_relative_to, written)):
            raise InputError(
                f"{path} lies where training writes its results. Choose another --out."
            )


def write_checkpoint(
    out: Path, settings: Mapping[str, Any], overwrite: bool, make_agent: Callable[[], Agent]
) -> Agent:
    """Saves `make_agent()` as `out/checkpoint`, unless a job with these `settings` already has."""
    with folders.claim_training(out, settings, overwrite):
        if not (out / "checkpoint").exists():
            agent = make_agent()
            devices.once(lambda: agent.save(out / "checkpoint"))
        devices.once(lambda: folders.clear(out, [folders.PROGRESS, PREVIOUS]))
        return load(out / "checkpoint")


def opened(
    data: Dataset | str | Path, names: Sequence[str] | None, base: Agent | None, **conventions: Any
) -> Dataset:
    if isinstance(data, Dataset):
        if conventions:
            raise InputError(f"Give {', '.join(conventions)} to load_dataset or make_dataset.")
        return data if names is None else assemble(data.table, names)
    if names is None and base is not None:
        names = base.record.get("data", {}).get("observations")
    return load_dataset(data, names, **conventions)


def _with_task(dataset: Dataset, task: str | None) -> Dataset:
    if task is None:
        return dataset
    env = envs.with_goals(task)
    check_actions(dataset, env.action_size, task)
    bounds = _intersect_bounds(dataset, env.low, env.high, f"task={task!r}")
    return dataclasses.replace(dataset, task=task, bounds=bounds)


def _narrow_space(space: ActionSpace, dataset: Dataset) -> ActionSpace:
    low, high = _intersect_bounds(dataset, space.low, space.high, "the base checkpoint")
    return space.replace(low=jnp.float32(low), high=jnp.float32(high))


def _intersect_bounds(
    dataset: Dataset, low: jax.Array, high: jax.Array, source: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bounds in which both the dataset's own and those of `source` hold."""
    data_low, data_high = dataset.bounds or (-np.inf, np.inf)
    lower = np.maximum(np.asarray(low), np.float32(data_low))
    upper = np.minimum(np.asarray(high), np.float32(data_high))
    if (lower > upper).any():
        raise InputError(
            f"{dataset.name}: the action bounds {data_low} to {data_high} do not overlap those of "
            f"{source}, {low} to {high}. Give data of the same task, in the same units."
        )
    return lower, upper


def check_settings_apply(
    settings: Mapping[str, Any], size: str, has_base: bool, subgoal_count: int
) -> None:
    """Refuses the settings of stages that do not run."""
    overrides = {**settings, **({} if size == "small" else {"size": size})}
    for is_skipped, names, cause in [
        (
            has_base,
            ["size", "encoder_steps", "encoder_batch", "predictor_steps"],
            "base keeps its encoder and predictor frozen",
        ),
        (
            not subgoal_count,
            ["diffusion_steps", "distillation_steps"],
            "subgoals=0 trains no diffusion model",
        ),
    ]:
        ignored = [f"{name}={overrides[name]!r}" for name in names if name in overrides]
        if is_skipped and ignored:
            raise InputError(f"{', '.join(ignored)} would have no effect: {cause}. Omit that.")
