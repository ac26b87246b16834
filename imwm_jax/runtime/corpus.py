"""A dataset made ready for training: split by episode, normalised, and cut into windows."""

import dataclasses

import jax
import numpy as np
from absl import logging
from numpy.typing import ArrayLike

from imwm_jax.core.actions import ActionSpace, action_space
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import check_pixel_range
from imwm_jax.data.dataset import Dataset
from imwm_jax.data.statistics import is_constant
from imwm_jax.data.windows import Windows, index_windows, windows

HELD_OUT = 0.1
FOLDS = 5
MIN_COMPLETE_FRACTION = 0.1  # Of the episodes, which must hold a whole default horizon.


@dataclasses.dataclass(frozen=True)
class Corpus:
    """A dataset with its split.

    Attributes:
        dataset: the source, in which a single recording has been split by time.
        config: gives the windows their shape.
        space: the action box, with statistics of the training episodes.
        train: episode numbers, shuffled.
        held_out: episode numbers that no stage trains on and the bank never holds.
    """

    dataset: Dataset
    config: ModelConfig
    space: ActionSpace
    train: np.ndarray
    held_out: np.ndarray

    def describe(self) -> dict:
        data, pixel_range = self.dataset, self.dataset.table.conventions.pixel_range
        return {
            "sha256": data.digest,
            "observations": data.observations,
            "frame_shape": list(data.frames.shape[1:]) if data.camera else None,
            "aspect_ratios": data.aspect_ratios,
            "pixel_range": pixel_range if pixel_range is None else check_pixel_range(pixel_range),
            "fps": data.table.fps,
            "episodes": len(data.lengths),
            "too_short": len(data.lengths) - len(self.train) - len(self.held_out),
            "held_out": sorted(self.held_out.tolist()),
        }

    def split_as(self, other: dict) -> "Corpus":
        """Holds out what the `other` description did, if it is of this data."""
        usable = np.r_[self.held_out, self.train]
        held = np.isin(usable, other.get("held_out", []))
        if other.get("sha256") != self.dataset.digest or held.all() or not held.any():
            return self
        return dataclasses.replace(self, train=usable[~held], held_out=usable[held])

    def actions(self, episodes: ArrayLike) -> np.ndarray:
        """Returns z-scores [rows, A] of the actions of `episodes`."""
        return self.normalize_actions(self.dataset.actions[self.dataset.rows(episodes)])

    def normalize_actions(self, actions: np.ndarray) -> np.ndarray:
        """Returns z-scores [rows, A], as `ActionSpace.to_blocks` does on the device."""
        space = jax.device_get(self.space)
        return np.where(space.high > space.low, (actions - space.mean) / space.deviation, 0)

    def windows(self, latents: np.ndarray, episodes: np.ndarray) -> Windows:
        """Returns the windows of `episodes`, given the `latents` [rows, D] of the whole dataset."""
        rows, lengths = self.dataset.rows(episodes), self.dataset.lengths[episodes]
        shape = self.config.history, self.config.block, self.config.horizon
        return windows(latents[rows], self.actions(episodes), lengths, *shape)

    def add_partial_windows(self, complete: Windows) -> Windows:
        """Adds to the windows of `train` those of episodes that are shorter than the horizon.

        They are padded, so the loss must respect `Window.length`.
        """
        lengths, steps = self.dataset.lengths[self.train], self.config.horizon * self.config.block
        indices = index_windows(lengths, np.where(lengths > steps, steps, self.config.block))
        starts, firsts, lasts = jax.device_put(indices)
        return complete.replace(starts=starts, firsts=firsts, lasts=lasts)


def limit_horizon(dataset: Dataset, config: ModelConfig) -> ModelConfig:
    """Lowers the horizon if almost all of the data is in episodes that are shorter than it."""
    block_counts = np.sort((dataset.lengths - 1) // config.block)[::-1]
    block_counts = block_counts[block_counts > 0]
    if len(block_counts) < 2 or block_counts[0] > 2 * FOLDS * config.horizon:
        return config  # `prepare` splits a long recording.
    horizon = int(block_counts[max(int(MIN_COMPLETE_FRACTION * len(block_counts)), 1)])
    if horizon >= config.horizon:
        return config
    message = "%s: using horizon=%d, since few episodes hold %d blocks of %d steps."
    logging.warning(message, dataset.name, horizon, config.horizon, config.block)
    return dataclasses.replace(config, horizon=horizon)


def prepare(dataset: Dataset, config: ModelConfig, seed: int, fold: int = 0) -> Corpus:
    """Splits `dataset` by episode, or by time if it has too few. Each needs one block of steps."""
    steps, rng = config.horizon * config.block, np.random.default_rng(seed)
    longest, held_out = dataset.lengths.max(), np.zeros(0, int)
    is_one_recording = longest > max(0.75 * dataset.lengths.sum(), 2 * FOLDS * steps)
    is_split = np.zeros(len(dataset.lengths), bool)
    if is_one_recording or np.sum(dataset.lengths > steps) < (FOLDS if fold else 2):
        dataset, is_split, held_out = _split_by_time(dataset, steps, fold)
    is_whole = (dataset.lengths > config.block) & ~is_split
    complete = rng.permutation(np.flatnonzero(is_whole & (dataset.lengths > steps)))
    short = rng.permutation(np.flatnonzero(is_whole & (dataset.lengths <= steps)))
    min_count = 0 if len(held_out) else 1
    held_out = np.r_[
        held_out, _select_held_out(complete, fold, min_count), _select_held_out(short, fold, 0)
    ]
    usable = np.r_[complete, short, np.flatnonzero(is_split)]
    train = usable[~np.isin(usable, held_out)]
    return Corpus(dataset, config, _fit_action_space(dataset, train), train, held_out)


def _select_held_out(episodes: np.ndarray, fold: int, min_count: int) -> np.ndarray:
    if fold:
        return np.array_split(episodes, FOLDS)[fold - 1]
    return episodes[: max(min_count, int(HELD_OUT * len(episodes)))]


def _split_by_time(
    dataset: Dataset, steps: int, fold: int
) -> tuple[Dataset, np.ndarray, np.ndarray]:
    """Makes an episode of each long recording's last tenth or `fold`-th fifth.

    Returns the new dataset, a mask of its episodes that are parts, and the indices to hold out.
    """
    part_count = FOLDS if fold else 2
    is_long = dataset.lengths >= part_count * (steps + 1)
    if not is_long.any():
        raise InputError(
            f"{dataset.name}: column {dataset.table.action!r} has "
            f"{np.sum(dataset.lengths > steps)} episodes of {steps} steps or more, and the longest "
            f"has {dataset.lengths.max() - 1}. Training needs {part_count}, or one of "
            f"{part_count * (steps + 1) - 1} steps to split by time. Record more, or lower "
            "--horizon or --block."
        )
    held_out_firsts, is_long_row = [], np.repeat(is_long, dataset.lengths)
    for episode in np.flatnonzero(is_long)[::-1]:  # Splitting an episode renumbers the later ones.
        length = int(dataset.lengths[episode])
        start, stop = length - max(int(HELD_OUT * length), steps + 1), length
        if fold:
            start, stop = (fold - 1) * length // FOLDS, fold * length // FOLDS
        held_out_firsts.append(dataset.firsts[episode] + start)
        dataset = dataset.split_episode(episode, [x for x in (start, stop) if 0 < x < length])
    held_out = np.flatnonzero(np.isin(dataset.firsts, held_out_firsts))
    return dataset, is_long_row[dataset.firsts], held_out


def _fit_action_space(dataset: Dataset, train: np.ndarray) -> ActionSpace:
    """A dimension that never varies is fixed at its value: nothing is known about any other."""
    actions = dataset.actions[dataset.rows(train)].astype(np.float64)
    low, high = dataset.bounds or (np.nanmin(actions, axis=0), np.nanmax(actions, axis=0))
    mean, std = np.nanmean(actions, axis=0), np.nanstd(actions, axis=0)
    is_fixed, value = is_constant(mean, std), np.clip(mean, low, high)
    for index in np.flatnonzero(is_fixed):
        message = "%s: column %r, dimension %d, never varies, so plans keep it at %g."
        logging.warning(message, dataset.name, dataset.table.action, index, value[index])
    low, high = np.where(is_fixed, value, low), np.where(is_fixed, value, high)
    return action_space(low, high, mean, np.where(is_fixed, 1.0, std))
