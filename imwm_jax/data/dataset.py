"""Demonstrations, whatever file they come from. Every check of their contents is here."""

import dataclasses
import functools
import hashlib
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from absl import logging
from numpy.typing import ArrayLike

from imwm_jax.core.errors import InputError
from imwm_jax.data import statistics
from imwm_jax.data.columns import make_frame_column, read_actions, select_columns
from imwm_jax.data.table import Column, Table, checked, find, whole

READ_BYTES = 2**25


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Episodes of observations and actions. Frames stay in the file; the rest is in memory.

    Attributes:
        table: the source.
        lengths: [episodes] rows of each episode. An episode of T steps has T + 1 rows.
        offsets: [episodes] their first rows in the source.
        actions: [rows, A] the action taken from each row, episodes end to end. An episode's last
            row has no successor, so it is NaN here whatever the file holds.
        camera: the column of frames, if they are observed.
        state_columns: the columns that make up `states`.
        states: [rows, S], where S is 0 if only frames are observed.
        task: the task that produced it, if known.
        bounds: the action box (low, high), if known.
        frame_column: the column `camera`, converted to uint8 [rows, height, width, 3].
    """

    table: Table = dataclasses.field(repr=False)
    lengths: np.ndarray
    offsets: np.ndarray
    actions: np.ndarray
    camera: str | None
    state_columns: tuple[str, ...]
    states: np.ndarray
    task: str | None
    bounds: tuple[np.ndarray, np.ndarray] | None
    frame_column: Column | None = dataclasses.field(repr=False)

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def observations(self) -> list[str]:
        return [*filter(None, [self.camera]), *self.state_columns]

    @property
    def frames(self) -> Column:
        if self.frame_column is None:
            raise InputError(f"{self.name}: the columns {self.observations} hold no frames.")
        return self.frame_column

    @property
    def aspect_ratios(self) -> list[float]:
        """Width / height of the stored frames and of their source. Empty if that is unknown."""
        source_size = self.table.source_frame_size
        if self.camera is None or source_size == ():
            return []
        sizes = [self.frames.shape[1:3], source_size or self.frames.shape[1:3]]
        return sorted({width / height for height, width in sizes})

    @property
    def state_names(self) -> list[str]:
        """[S] what messages call each dimension of `states`."""
        return [
            f"column {column!r}, dimension {index}"
            for column in self.state_columns
            for index in range(math.prod(self.table.columns[column].shape[1:]))
        ]

    @functools.cached_property
    def firsts(self) -> np.ndarray:
        """[episodes] the first row of each in `actions` and `states`."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def digest(self) -> str:
        """Tells this data from other data, by all its numbers and frames."""
        digest = hashlib.sha256()
        for array in (self.lengths, self.actions, self.states):
            digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)
        for frames in self.pieces(np.arange(len(self.lengths))) if self.camera else []:
            digest.update(zlib.crc32(np.ascontiguousarray(frames).data).to_bytes(4))
        return digest.hexdigest()

    def read_frames(self, episode: int, steps: slice) -> np.ndarray:
        """Returns uint8 [steps, height, width, 3] of one episode."""
        rows = range(self.offsets[episode], self.offsets[episode] + self.lengths[episode])
        return checked(self.name, str(self.camera), self.frames, rows[steps])

    def pieces(self, episodes: np.ndarray) -> Iterator[np.ndarray]:
        """Yields all frames of `episodes`, as many at a time as memory easily holds."""
        most = max(READ_BYTES // int(np.prod(self.frames.shape[1:])), 1)
        for episode in episodes:
            for first in range(0, self.lengths[episode], most):
                yield self.read_frames(episode, slice(first, first + most))

    def rows(self, episodes: ArrayLike) -> np.ndarray:
        """Returns the row numbers of `episodes`, in their order."""
        return _spans(self.firsts[np.asarray(episodes)], self.lengths[np.asarray(episodes)])

    def taken(self) -> np.ndarray:
        """Returns [transitions, A], the actions that led somewhere."""
        return np.delete(self.actions, self.firsts + self.lengths - 1, axis=0)

    def find_periods(self) -> dict[int, float]:
        """Maps each state dimension that wraps around, as an angle does, to its period."""
        periods = (statistics.find_period(values, self.firsts) for values in self.states.T)
        return {index: period for index, period in enumerate(periods) if period is not None}

    def repair_outliers(self) -> "Dataset":
        """Logs each outlier, and returns a dataset in which it is interpolated in its episode."""
        arrays = {"states": self.states, "actions": self.actions}
        for field, index, rows, description in self._find_outliers():
            logging.warning("%s: %s. Training interpolates outliers.", self.name, description)
            if arrays[field] is getattr(self, field):
                arrays[field] = arrays[field].copy()
            statistics.interpolate_rows(arrays[field][:, index], rows, self.firsts)
        return dataclasses.replace(self, states=arrays["states"], actions=arrays["actions"])

    def _find_outliers(self) -> Iterator[tuple[str, int, np.ndarray, str]]:
        """Yields the field, the dimension, the rows and a description of each set of outliers."""
        indices = range(self.actions.shape[1])
        action_names = [f"column {self.table.action!r}, dimension {index}" for index in indices]
        for field, names in [("states", self.state_names), ("actions", action_names)]:
            for index, name in enumerate(names):
                values = np.ascontiguousarray(getattr(self, field)[:, index])
                rows = statistics.find_outliers(values)
                if field == "actions" and self.bounds is not None:
                    low, high = (side[index] for side in map(np.asarray, self.bounds))
                    rows = rows[(values[rows] < low) | (values[rows] > high)]
                if len(rows):
                    episode = np.searchsorted(self.firsts, rows[0], side="right") - 1
                    description = (
                        f"{name}, has the outlier {values[rows[0]]:g} at step "
                        f"{rows[0] - self.firsts[episode]} of episode {episode}"
                        f" ({len(rows)} in all)"
                    )
                    yield field, index, rows, description

    def split_episode(self, episode: int, steps: Sequence[int]) -> "Dataset":
        """Returns a dataset in which a new episode starts at each of the ascending `steps`."""
        rows = self.firsts[episode] + np.array(steps)
        firsts = np.insert(self.firsts, episode + 1, rows)
        offsets = np.insert(self.offsets, episode + 1, self.offsets[episode] + np.array(steps))
        actions = self.actions.copy()
        actions[rows - 1] = np.nan
        lengths = np.diff(firsts, append=len(actions))
        return dataclasses.replace(self, lengths=lengths, offsets=offsets, actions=actions)

    def describe(self) -> dict[str, Any]:
        """Returns what `imwm inspect` prints."""
        taken = self.taken().astype(np.float64)
        summary = {
            "kind": "dataset",
            "format": self.table.format,
            "task": self.task,
            "episodes": len(self.lengths),
            "transitions": len(taken),
            "episode_steps": [int(self.lengths.min()) - 1, int(self.lengths.max()) - 1],
            "columns": {name: list(x.shape[1:]) for name, x in self.table.columns.items()},
            "observations": self.observations,
            "frame_shape": list(self.frames.shape[1:]) if self.camera else None,
            "state_size": self.states.shape[1],
            "action_mean": taken.mean(axis=0).tolist(),
            "action_std": taken.std(axis=0).tolist(),
            "action_min": taken.min(axis=0).tolist(),
            "action_max": taken.max(axis=0).tolist(),
        }
        if self.bounds is not None:
            outside = (taken < self.bounds[0]) | (taken > self.bounds[1])
            summary["actions_outside_bounds"] = int(outside.any(axis=1).sum())
        if outliers := [description for *_, description in self._find_outliers()]:
            summary["outliers"] = outliers
        if unreadable := {k: str(x.fault) for k, x in self.table.columns.items() if x.fault}:
            summary["unreadable_columns"] = unreadable
        return summary


def assemble(table: Table, observations: Sequence[str] | None = None) -> Dataset:
    """Checks a table, and reads the numbers of its actions and of the columns `observations`."""
    name, columns = table.name, table.columns
    camera, state_columns = select_columns(table, observations)
    actions = read_actions(table)
    for column in [*filter(None, [camera]), *state_columns]:
        if find(name, columns, column).shape[:1] != actions.shape[:1]:
            raise InputError(
                f"{name}: column {column!r} has shape {list(columns[column].shape)}, but column "
                f"{table.action!r} has {len(actions)} rows. Store a row of each for every step."
            )
    frames = None if camera is None else make_frame_column(table, camera)
    lengths, offsets = _episodes(table, len(actions))
    rows, lasts = _spans(offsets, lengths), np.cumsum(lengths) - 1

    def finite(column: str, values: np.ndarray, unused: Any = slice(0)) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            values = values.reshape(len(values), -1).astype(np.float32, copy=False)
        if not (values.flags.writeable and np.array_equal(rows, np.arange(len(values)))):
            values = values[rows]
        bad = ~np.isfinite(values).all(axis=1)
        values[unused], bad[unused] = np.nan, False
        if bad.any():
            episode = np.searchsorted(lasts, bad.argmax())
            raise InputError(
                f"{name}: column {column!r} is not finite at step "
                f"{rows[bad.argmax()] - offsets[episode]} of episode {episode}. "
                "Remove or mend that episode."
            )
        return values

    actions = finite(table.action, actions, unused=lasts)
    parts = [finite(column, whole(name, columns, column)) for column in state_columns]
    states = parts[0] if len(parts) == 1 else np.hstack([actions[:, :0], *parts])
    bounds = _bounds(table, actions)
    return Dataset(
        table, lengths, offsets, actions, camera, state_columns, states, table.task, bounds, frames
    )


def _episodes(table: Table, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the lengths and offsets, provided that they lay episodes side by side in `rows`."""
    lengths = np.asarray(table.lengths, np.float64)  # No sum of these can wrap round.
    offsets = np.cumsum(lengths) - lengths if table.offsets is None else table.offsets + 0.0
    fits = lengths.ndim == 1 and lengths.shape == offsets.shape and len(lengths)
    if fits and np.isfinite([lengths, offsets]).all():
        order = np.argsort(offsets)
        gaps = np.r_[offsets[order], rows] - np.r_[0, (offsets + lengths)[order]]
        integers = not (np.r_[lengths, offsets] % 1).any()
        # Only explicit offsets may leave rows out.
        tiled = gaps.min() >= 0 and (table.offsets is not None or not gaps.any())
        if integers and tiled and lengths.min() >= 1:
            if lengths.max() < 2:
                raise InputError(
                    f"{table.name}: column {table.action!r} holds no transition. Store episodes "
                    "of at least 2 rows."
                )
            return lengths.astype(np.int64), offsets.astype(np.int64)
    index = "the episode lengths" if table.offsets is None else "columns 'ep_len' and 'ep_offset'"
    raise InputError(
        f"{table.name}: {index} must describe non-empty episodes that do not overlap, within the "
        f"{rows} rows of column {table.action!r}. Mend them, or write the data again."
    )


def _bounds(table: Table, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Returns the table's action bounds. The range of `actions` replaces each infinite one."""
    size = actions.shape[1]
    if table.bounds is None:
        return None
    low, high = (np.asarray(side, np.float64).ravel() for side in table.bounds)
    if not len(low) == len(high) == size or not (low <= high).all():
        raise InputError(
            f"{table.name}: the bounds {low} to {high} do not suit the {size} numbers of column "
            f"{table.action!r}. Give a lower and an upper bound for each."
        )
    is_given = np.abs([low, high]) < 1e30
    if not is_given.any():
        return None
    low = np.where(is_given[0], low, np.minimum(np.nanmin(actions, axis=0), high))
    return low, np.where(is_given[1], high, np.maximum(np.nanmax(actions, axis=0), low))


def _spans(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
