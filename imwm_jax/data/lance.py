"""stable-worldmodel's Lance table: a row for each step, with frames as JPEG."""

from pathlib import Path
from typing import Any

import numpy as np

from imwm_jax.core.errors import InputError, optional
from imwm_jax.data import arrow, hdf5
from imwm_jax.data.table import Column, Table, runs


def read(path: Path) -> Table:
    source = optional("lance", "data").dataset(path.resolve())

    def column(field: Any) -> Column:
        name = field.name

        def read(rows: range) -> np.ndarray:
            if rows.step == 1:
                return arrow.to_numpy(source.to_table([name], offset=rows[0], limit=len(rows))[0])
            return arrow.to_numpy(source.take(list(rows), [name])[0])

        return arrow.probed(path, field, source.count_rows(), read)

    columns = {}
    for field in source.schema:
        if arrow.is_numeric(field.type) or arrow.is_binary(field.type) or "pixels" in field.name:
            columns[field.name] = column(field)
    # Without its videos, such a table would pass for one of states alone.
    if path.resolve().with_name(f"{path.resolve().stem}_videos.lance").exists():
        raise InputError(f"{path} keeps its frames as videos. Convert it to plain Lance or HDF5.")
    return Table(
        name=str(path),
        format="Lance",
        columns=columns,
        lengths=runs(path, columns, "episode_idx", "step_idx"),
        action="action",
        states=hdf5.select_state_columns(columns),
    )
