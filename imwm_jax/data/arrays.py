"""A dataset from arrays in memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from imwm_jax.core.errors import InputError
from imwm_jax.data.dataset import Dataset, assemble
from imwm_jax.data.table import Column, Conventions, Table, as_slice, joined

NAME = "The arrays"
Episodes = Sequence[ArrayLike] | np.ndarray


def make_dataset(
    *,
    actions: Episodes,
    pixels: Episodes | None = None,
    state: Episodes | None = None,
    low: ArrayLike | None = None,
    high: ArrayLike | None = None,
    pixel_range: Sequence[float] | None = None,
    channel_axis: int | None = None,
    continuous_actions: bool = False,
) -> Dataset:
    """Builds a dataset. Each argument lists episodes, which may differ in length.

    Args:
        actions: each [T, A], or [T + 1, A] with a last row that is ignored.
        pixels: each [T + 1, ...] of frames. They are not copied, and may be memory maps.
        state: each [T + 1, S]. A model observes whichever of the two are given.
        low: [A] lower bounds of an action; by default the data's least values.
        high: [A] upper bounds.
        pixel_range: as for `load_dataset`.
        channel_axis: as for `load_dataset`.
        continuous_actions: as for `load_dataset`.
    """
    given = {"pixels": pixels, "state": state}
    seen = {k: [np.asarray(x) for x in v] for k, v in given.items() if v is not None}
    if not seen or (low is None) != (high is None):
        raise InputError("Give pixels, state or both; and low and high, or neither.")
    columns = seen | {"actions": [np.asarray(x) for x in actions]}
    first = next(iter(seen.values()))
    lengths = [len(x) if x.ndim else 0 for x in first]
    for name, episodes in columns.items():
        _check(name, episodes, lengths)
    padded = zip(columns["actions"], lengths, strict=True)
    columns["actions"] = [np.resize(x, (length, x.shape[1])) for x, length in padded]

    def column(episodes: list[np.ndarray]) -> Column:
        dtype = np.result_type(*{x.dtype for x in episodes})
        # Each read is a copy, so that the dataset and the caller never write to each other's rows.
        read = joined(lengths, lambda number, rows: episodes[number][as_slice(rows)].astype(dtype))
        return Column((sum(lengths), *episodes[0].shape[1:]), dtype, read)

    made = {name: column(episodes) for name, episodes in columns.items()}
    bounds = None if low is None else (np.asarray(low), np.asarray(high))
    table = Table(NAME, "arrays", made, np.array(lengths), "actions", ["state"], bounds=bounds)
    conventions = Conventions(pixel_range, channel_axis, continuous_actions)
    return assemble(dataclasses.replace(table, conventions=conventions), list(seen))


def _check(name: str, episodes: list[np.ndarray], lengths: list[int]) -> None:
    if not lengths or len(episodes) != len(lengths):
        raise InputError(
            f"{NAME}: column {name!r} has {len(episodes)} episodes, beside {len(lengths)} of "
            "observations. Give each argument as a list with an array for every episode."
        )
    for number, (x, rows) in enumerate(zip(episodes, lengths, strict=True)):
        if name == "pixels" and x.dtype.kind != episodes[0].dtype.kind:
            raise InputError(
                f"{NAME}: column 'pixels' is {episodes[0].dtype} in episode 0 and {x.dtype} in "
                f"episode {number}, so their ranges may differ. Give all frames in one dtype."
            )
        allowed = (rows, rows - 1) if name == "actions" else (rows,)
        axes = (3, 4) if name == "pixels" else (2,)
        if x.ndim not in axes or len(x) not in allowed or x.shape[1:] != episodes[0].shape[1:]:
            raise InputError(
                f"{NAME}: column {name!r} has shape {list(x.shape)} in episode {number}. Give "
                "every episode as pixels [T + 1, height, width, 3], state [T + 1, S] and actions "
                "[T, A]; for a single episode, a list of one."
            )
