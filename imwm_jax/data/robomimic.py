"""robomimic's HDF5: a group data/demo_N for each episode, with `actions` and `obs/`."""

import dataclasses
import functools
import json
from pathlib import Path

import h5py
import numpy as np

from imwm_jax.core.entries import select_state_entries
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import is_frame
from imwm_jax.data import hdf5
from imwm_jax.data.files import ContentError, parse_numbers, reading
from imwm_jax.data.table import Column, Table, joined


def read(path: Path, file: h5py.File) -> Table:
    data = file["data"]
    demos = sorted(data, key=parse_numbers)
    if not demos:
        raise InputError(f"{path}: robomimic's group 'data' holds no demo. Record at least one.")
    with reading(path, "actions"):
        lengths = [len(hdf5.open_member(data[demo], "actions")) for demo in demos]

    @functools.lru_cache(maxsize=2)  # An open array keeps its chunk cache.
    def open_column(index: int, name: str) -> Column:
        column = hdf5.make_column(hdf5.open_member(data[demos[index]], name))
        if column.shape[:1] != (lengths[index],):
            raise ContentError(
                f"has shape {list(column.shape)} in {demos[index]}, which has {lengths[index]} "
                "actions. Store one row for each action."
            )
        return column

    def join_column(name: str, first: Column) -> Column:
        read_rows = joined(lengths, lambda index, rows: open_column(index, name).read(rows))
        return dataclasses.replace(first, shape=(sum(lengths), *first.shape[1:]), read=read_rows)

    members = [name for name in data[demos[0]] if name != "next_obs"]
    first_columns = hdf5.list_columns(path, data[demos[0]], members)
    columns = {name: join_column(name, column) for name, column in first_columns.items()}
    entries = [
        name
        for name, column in columns.items()
        if name.startswith("obs/") and not is_frame(name, column.shape[1:], column.dtype)
    ]
    # A file that has not been postprocessed holds only the simulator's `states`.
    states = (
        select_state_entries(entries, "obs/") or [x for x in ("obs", "states") if x in columns][:1]
    )
    omitted = [name for name in entries if name not in states]
    environment = json.loads(data.attrs.get("env_args", "{}"))
    return Table(
        name=str(path),
        format="robomimic",
        columns=columns,
        lengths=np.array(lengths),
        action="actions",
        states=states,
        fps=environment.get("env_kwargs", {}).get("control_freq"),
        omitted_entries=omitted,
    )
