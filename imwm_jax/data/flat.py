"""Flat arrays with flags at episode boundaries: D4RL's HDF5, and OGBench's .npz."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from imwm_jax.core.entries import select_state_entries
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import is_frame
from imwm_jax.data.table import Column, Table, find, whole

END_FLAGS = (
    *("terminals", "terminal", "terminations", "terminated", "dones", "done", "is_terminal"),
    *("timeouts", "timeout", "truncations", "truncated", "truncateds", "is_last"),
)
START_FLAGS = ("episode_starts", "is_first")
EPISODE_INDICES = ("episode_index", "episode_idx", "episode_id", "episode_ids", "ep_idx")
COMPARISON_ROWS = 2**14


def make_table(path: Path, format_name: str, columns: Mapping[str, Column]) -> Table:
    """Ends an episode wherever any column says so."""
    if not any(name in columns for name in (*END_FLAGS, *START_FLAGS, *EPISODE_INDICES)):
        raise InputError(
            f"{path} has no column that marks episode boundaries; it has {', '.join(columns)}. Add "
            "'terminals' or 'truncations', true on an episode's last row, or use iw.make_dataset."
        )
    row_count = len(whole(path, columns, "actions"))

    def read_flags(name: str) -> np.ndarray:
        values = whole(path, columns, name)
        if values.size != row_count:
            raise InputError(
                f"{path}: column {name!r} has shape {list(values.shape)}. Store one value for each "
                f"of the {row_count} rows of 'actions'."
            )
        return values.ravel()

    is_last = np.zeros(row_count, bool)
    for name in columns:
        if name in END_FLAGS:
            is_last |= read_flags(name) != 0
        elif name in START_FLAGS:
            is_last[:-1] |= read_flags(name)[1:] != 0
        elif name in EPISODE_INDICES:
            is_last[:-1] |= np.diff(read_flags(name)) != 0
    is_last[:-1] |= _find_unflagged_resets(path, columns, row_count)
    is_last[-1] = True
    lengths = np.diff(np.r_[0, np.flatnonzero(is_last) + 1])

    entries = [
        name
        for name, column in columns.items()
        if name.startswith("observations/") and not is_frame(name, column.shape[1:], column.dtype)
    ]
    states = select_state_entries(entries, "observations/") or ["observations"]
    states += [name for name in ("achieved_goal", "achieved_goals") if name in columns]
    omitted = [name for name in entries if name not in states]
    return Table(
        str(path), format_name, columns, lengths, "actions", states, omitted_entries=omitted
    )


def _find_unflagged_resets(path: Path, columns: Mapping[str, Column], row_count: int) -> np.ndarray:
    """Returns [rows - 1], true where `next_observations` is not the next row's observation."""
    is_reset, names = np.zeros(row_count - 1, bool), ("observations", "next_observations")
    if not all(name in columns for name in names):
        return is_reset
    shape, next_shape = (find(path, columns, name).shape for name in names)
    if shape != next_shape or len(shape) != 2 or shape[0] != row_count:
        return is_reset
    expected, actual = whole(path, columns, names[0])[1:], whole(path, columns, names[1])[:-1]
    for start in range(0, len(is_reset), COMPARISON_ROWS):
        rows = slice(start, start + COMPARISON_ROWS)
        is_equal = np.isclose(actual[rows], expected[rows], rtol=1e-4, atol=1e-6, equal_nan=True)
        is_reset[rows] = ~is_equal.all(axis=1)
    if is_reset.sum() > 0.9 * row_count:
        raise InputError(
            f"{path}: in {is_reset.sum()} of {row_count} rows, 'next_observations' differs from "
            "the next row of 'observations'. Store the transitions in the order of time."
        )
    return is_reset
