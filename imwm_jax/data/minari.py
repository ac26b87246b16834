"""Minari: each episode apart, in HDF5, Arrow or Parquet, with one more observation than actions.

Minari's own loader would build the environment that a dataset names, which runs code.
"""

import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from imwm_jax.core.entries import select_state_entries
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import is_frame
from imwm_jax.data import arrow, hdf5
from imwm_jax.data.files import list_files, parse_numbers, reading
from imwm_jax.data.table import (
    Column,
    Conventions,
    Table,
    as_slice,
    check_chunk_size,
    find,
    joined,
    whole,
)

FILE = "main_data.hdf5"
Episode = Callable[[int], Mapping[str, Column]]


def read(folder: Path) -> Table:
    """Reads a dataset's `data` folder."""
    described = folder / "metadata.json"
    with reading(described):
        metadata = json.loads(described.read_bytes()) if described.exists() else {}
        spaces = {
            name: space
            for kind in ("observation", "action")
            for name, space in _leaves(f"{kind}s", json.loads(metadata.get(f"{kind}_space", "{}")))
        }
    box = spaces.get("actions", {"type": "composite"})
    if box.get("type", "Box") != "Box":
        raise InputError(
            f"{described}: action_space is {box['type']}. Discrete actions and composite ones are "
            "not supported; give a dataset whose action space is a Box."
        )
    if (storage := metadata.get("data_format", "hdf5")) == "hdf5":
        count, episode = _from_hdf5(folder / FILE)
    else:
        count, episode = _from_arrow(folder, storage, spaces)
    if not count:
        raise InputError(f"{folder} holds no episode. Download the whole dataset.")
    if count != (expected := metadata.get("total_episodes", count)):
        logging.warning("%s holds %d episodes, but total_episodes is %d.", folder, count, expected)
    episode = functools.lru_cache(maxsize=1)(episode)

    lengths = [_length(f"{folder}, episode {i}", episode(i)) for i in range(count)]

    def column(name: str, first: Column) -> Column:
        if first.fault:
            return first

        def read(number: int, rows: range) -> np.ndarray:
            if name != "actions":
                return find(folder, episode(number), name).read(rows)
            return np.insert(whole(folder, episode(number), name), lengths[number] - 1, 0, axis=0)[
                as_slice(rows)
            ]

        shape = sum(lengths), *first.shape[1:]
        return Column(shape, first.dtype, joined(lengths, read), first.chunked)

    # HDF5 lists names by the alphabet, but a state vector has the order of the environment's space.
    places, first = {name: place for place, name in enumerate(spaces)}, episode(0)
    names = sorted(first, key=lambda name: places.get(name.replace("_index_", ""), 0))
    columns = {name: column(name, first[name]) for name in names}
    vectors = [k for k, x in columns.items() if not is_frame(k, x.shape[1:], x.dtype)]
    states = select_state_entries([x for x in vectors if x != "actions"], "observations/")
    return Table(
        name=str(folder),
        format="Minari",
        columns=columns,
        lengths=np.array(lengths),
        action="actions",
        states=states,
        omitted_entries=[name for name in vectors if name not in (*states, "actions")],
        bounds=(np.array(box["low"]), np.array(box["high"])) if "low" in box else None,
        conventions=Conventions(continuous_actions="low" in box),
    )


def _length(name: str, columns: Mapping[str, Column]) -> int:
    steps = find(name, columns, "actions").shape[0]
    for column, x in columns.items():
        if column != "actions" and not x.fault and x.shape[0] != steps + 1:
            raise InputError(
                f"{name}: column {column!r} has {x.shape[0]} rows for {steps} actions. Store the "
                "observation before each action, and the last one."
            )
    return steps + 1


def _leaves(name: str, space: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if "subspaces" not in space:
        yield name, space
        return
    parts = space["subspaces"]
    for key, part in parts.items() if isinstance(parts, dict) else enumerate(parts):
        yield from _leaves(f"{name}/{key}", part)


def _from_hdf5(path: Path) -> tuple[int, Episode]:
    file = hdf5.open_file(path)
    with reading(path):
        groups = sorted((name for name in file if name.startswith("episode_")), key=parse_numbers)

    def episode(number: int) -> dict[str, Column]:
        with reading(path):
            columns = hdf5.list_columns(path, file[groups[number]], ("observations", "actions"))
        return {name: x for name, x in columns.items() if x.dtype.kind in "biuf"}  # Not text.

    return len(groups), episode


def _from_arrow(folder: Path, storage: str, spaces: Mapping[str, Any]) -> tuple[int, Episode]:
    indices = sorted(int(path.name) for path in folder.iterdir() if path.name.isdecimal())
    shapes = {name: _get_shape(space) for name, space in spaces.items() if space["type"] != "Text"}
    width = sum(math.prod(x) for x in shapes.values() if len(x) < 3)  # Frames may be JPEG.

    def episode(number: int) -> dict[str, Column]:
        directory = folder / str(indices[number])
        files = list_files(directory, f".{storage}")
        with reading(files[0] if len(files) == 1 else directory):
            source = arrow.pyarrow("dataset").dataset(list(map(str, files)), format=storage)
            check_chunk_size("an episode", source.count_rows() * width)
            table = source.to_table(columns=["observations", "actions"], use_threads=False)
        while any(arrow.pyarrow().types.is_struct(x.type) for x in table.schema):
            table = table.flatten()
        return {name: column(name, table[name.replace("/", ".")]) for name in shapes}

    def column(name: str, values: Any) -> Column:
        values = values[:-1] if name == "actions" else values  # The file pads them by a row.

        def read(rows: range) -> np.ndarray:
            array = arrow.to_numpy(values[as_slice(rows)])
            return array.reshape(len(rows), *shapes[name]) if array.ndim == 2 else array

        return Column.probed(len(values), read, chunked=True)

    return len(indices), episode


def _get_shape(space: Mapping[str, Any]) -> tuple[int, ...]:
    if space["type"] == "MultiDiscrete":
        return np.shape(space["nvec"])
    if space["type"] == "MultiBinary":
        return tuple(np.ravel(space["n"]).tolist())
    return tuple(space.get("shape", ()))
