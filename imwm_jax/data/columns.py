"""Selects a table's observation columns, and converts its frames and actions."""

import math
from collections.abc import Sequence

import numpy as np
from absl import logging

from imwm_jax.core import frames
from imwm_jax.core.entries import is_goal_entry
from imwm_jax.core.errors import InputError
from imwm_jax.data.files import ContentError
from imwm_jax.data.table import Column, Table, checked, find, whole

SAMPLE_VALUES = 2**23  # Of the frames from which the pixel range is inferred.
SAMPLE_FRAMES = 64
# Non-negative integers below these limits may be class indices.
MAX_SCALAR_CLASSES, MAX_VECTOR_CLASSES = 256, 32


def select_columns(table: Table, names: Sequence[str] | None) -> tuple[str | None, tuple[str, ...]]:
    """Returns the camera and the state columns. By default, no state accompanies frames."""
    cameras = _list_cameras(table)
    defaults = {
        "pixels": [name for name in cameras if not is_goal_entry(name)][:1],
        "state": [name for name in table.states if name not in cameras],
    }
    is_default = names is None
    if names is None:
        names = ["pixels" if defaults["pixels"] else "state"]
    elif isinstance(names, str):
        names = names.split(",")
    selected: list[str] = []
    for name in names:
        is_column = name in table.columns and not (is_default and defaults[name])
        selected += [name] if is_column else defaults.get(name) or [name]
    selected = list(dict.fromkeys(selected))
    selected_cameras = [name for name in selected if name in cameras]
    if len(selected_cameras) > 1 or not selected or table.action in selected:
        raise InputError(
            f"{table.name}: cannot observe {selected}. Name at most one column of frames, and any "
            "columns of state."
        )
    if is_default and selected_cameras and (fault := table.columns[selected[0]].fault):
        raise InputError(f"{fault} Or choose other columns with --observations.") from fault
    if goal_columns := [name for name in selected if is_goal_entry(name)]:
        logging.warning("%s: observing %s, which may be a goal.", table.name, goal_columns)
    if "state" in names and table.omitted_entries and set(names) <= defaults.keys():
        logging.warning(
            "%s: the state is %s, without %s. Choose other columns with --observations.",
            table.name,
            defaults["state"],
            list(table.omitted_entries),
        )
    state_columns = tuple(name for name in selected if name not in cameras)
    return next(iter(selected_cameras), None), state_columns


def _list_cameras(table: Table) -> list[str]:
    """Returns the columns of frames, with the best default first."""
    shapes = {
        name: column.shape[1:]
        for name, column in table.columns.items()
        if column.is_image or frames.is_frame(name, column.shape[1:], column.dtype)
    }
    return [name for name in frames.sort_cameras(shapes) if name != table.action]


def make_frame_column(table: Table, camera: str) -> Column:
    """Returns the column `camera` as uint8 [rows, height, width, 3], converted as it is read."""
    source, conventions = find(table.name, table.columns, camera), table.conventions
    subject = f"{table.name}: a frame of column {camera!r}"
    row_count, shape = source.shape[0], source.shape[1:]
    frames.infer_channel_axis(subject, shape, conventions.channel_axis)  # Before any is read.

    count = 1 if source.dtype == np.uint8 else min(SAMPLE_VALUES // math.prod(shape), SAMPLE_FRAMES)
    rows = range(row_count)[:: -math.ceil(row_count / max(count, 1))][::-1]
    sample = checked(table.name, camera, source, rows)  # With the last row, which truncation loses.
    axis, pixel_range = frames.infer_format(
        subject, sample, conventions.pixel_range, conventions.channel_axis
    )
    if source.dtype == np.uint8 and pixel_range != (0, 255):
        raise InputError(
            f"{subject} is uint8, so pixel_range={pixel_range} does not apply. Omit it."
        )

    def read(rows: range) -> np.ndarray:
        values = checked(table.name, camera, source, rows)
        colors = frames.select_colors(values, axis)
        is_inferred = conventions.pixel_range is None and values.dtype != np.uint8
        if is_inferred and not frames.is_within_range(colors, pixel_range):
            raise ContentError(
                f"has values from {colors.min():g} to {colors.max():g} in rows {rows[0]} to "
                f"{rows[-1]}, outside the range {pixel_range} of its other frames. Give "
                "pixel_range=(low, high)."
            )
        return frames.convert_frames(values, axis, pixel_range)

    height, width = frames.get_frame_size(shape, axis)
    return Column((row_count, height, width, 3), np.dtype(np.uint8), read, source.chunked)


def read_actions(table: Table) -> np.ndarray:
    """Returns [rows] or [rows, A] of continuous actions, which may be integer servo ticks."""
    actions = whole(table.name, table.columns, table.action)
    description = f"{table.name}: column {table.action!r} is {actions.dtype} {list(actions.shape)}"
    if math.prod(actions.shape[1:]) != max(actions.shape[1:], default=1):
        raise InputError(f"{description}. Store one action vector for each step, as [rows, A].")
    if actions.dtype.kind != "f" and not table.conventions.continuous_actions:
        minimum, maximum = int(actions.min()), int(actions.max())
        class_limit = MAX_SCALAR_CLASSES if actions[0].size == 1 else MAX_VECTOR_CLASSES
        if minimum >= 0 and maximum < class_limit:
            raise InputError(
                f"{description} with values from {minimum} to {maximum}, which may be class "
                "indices. Discrete actions are not supported; if these are quantities, such as "
                "servo ticks, give continuous_actions=True."
            )
    return actions
