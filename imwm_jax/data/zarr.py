"""Diffusion Policy's Zarr replay buffer: arrays under data/, and meta/episode_ends."""

import functools
import math
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import tensorstore as ts
from absl import logging

from imwm_jax.core.entries import select_state_entries
from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import is_frame
from imwm_jax.data.files import ContentError, is_system_file, reading
from imwm_jax.data.table import Column, Table, check_chunk_size, find, whole

DRIVERS = {".zarray": "zarr", "zarr.json": "zarr3"}  # By the name of an array's metadata file.
EPISODE_ENDS = "meta/episode_ends"
BOOKKEEPING = {"action", "timestamp", "stage", "reward", "done"}
CACHE_BYTES = 2**26


def read(path: Path) -> Table:
    """Opens a directory or a zip archive, of Zarr version 2 or 3."""
    base: dict[str, Any] = {"driver": "file", "path": str(path.resolve())}
    if path.is_file():
        with zipfile.ZipFile(path) as archive:
            keys = archive.namelist()
        base = {"driver": "zip", "base": base}
    else:
        patterns = [f"{parents}/{name}" for name in DRIVERS for parents in ("*/*", "*/*/*")]
        keys = [x.relative_to(path).as_posix() for pattern in patterns for x in path.glob(pattern)]
        base["path"] += "/"
    arrays = {
        str(key.parent): DRIVERS[key.name]
        for key in sorted(map(PurePosixPath, keys))
        if key.name in DRIVERS and not is_system_file(Path(key.parent))
    }
    # An archive of a directory has that directory's name before each key.
    root = next((x.removesuffix(EPISODE_ENDS) for x in arrays if x.endswith(EPISODE_ENDS)), None)
    if root is None:
        raise InputError(
            f"{path} has no array {EPISODE_ENDS}, so it is not Diffusion Policy's Zarr. Add that "
            "array, or use iw.make_dataset."
        )
    context = ts.Context({"cache_pool": {"total_bytes_limit": CACHE_BYTES}})
    store = ts.KvStore.open(base, context=context).result()
    groups = {str(parent) for key in arrays for parent in PurePosixPath(key).parents}

    def open_column(key: str, name: str) -> Column:
        try:
            with reading(path, name):
                return _make_column(
                    path, name, _open_array(store / f"{key}/", arrays[key], context)
                )
        except InputError as fault:
            return Column.from_fault(fault, is_image=True)

    columns = {
        name: open_column(key, name)
        for key in sorted(arrays.keys() - groups)
        if (name := key.removeprefix(f"{root}data/")) != key
    }
    index = {EPISODE_ENDS: open_column(root + EPISODE_ENDS, EPISODE_ENDS)}
    ends = whole(path, index, EPISODE_ENDS).ravel().astype(np.int64)
    lengths, row_count = np.diff(ends, prepend=0), find(path, columns, "action").shape[0]
    if lengths.min() < 1 or ends[-1] != row_count:
        raise InputError(
            f"{path}: {EPISODE_ENDS} is {np.array2string(ends, threshold=6)}. It must increase, "
            f"and end at the {row_count} rows of data/action. Correct it, or write it again."
        )
    entries = [
        name
        for name, column in columns.items()
        if name not in BOOKKEEPING
        and not (column.is_image or is_frame(name, column.shape[1:], column.dtype))
    ]
    states = select_state_entries(entries)
    omitted = [name for name in entries if name not in states]
    return Table(str(path), "Zarr", columns, lengths, "action", states, omitted_entries=omitted)


def _open_array(store: Any, driver: str, context: Any) -> Any:
    try:
        return ts.open({"driver": driver}, kvstore=store, context=context, read=True).result()
    except ValueError as error:
        cause = str(error).partition(" [")[0]
        if not any(word in cause for word in ("not registered", '"filters"', '"dtype"')):
            raise
        raise ContentError(
            f"uses a codec, filter or dtype that TensorStore lacks ({cause[-160:]}). Write it "
            "again as numbers, compressed with Blosc, Zstandard or gzip."
        ) from error


def _make_column(path: Path, name: str, array: Any) -> Column:
    chunk = array.chunk_layout.read_chunk.shape or (1,)

    @functools.cache  # It lists the directory.
    def report_missing_chunks() -> None:
        # Zarr cannot tell a chunk that was lost from one that was omitted as all fill values.
        if not array.storage_statistics(query_fully_stored=True).result().fully_stored:
            message = "%s: column %r lacks chunks, which read as its fill value. Is it complete?"
            logging.warning(message, path, name)

    def read_rows(rows: range) -> np.ndarray:
        check_chunk_size("a chunk", math.prod(chunk))
        report_missing_chunks()
        return array[rows[0] : rows[-1] + 1 : rows.step].read().result()

    return Column(tuple(array.shape), array.dtype.numpy_dtype, read_rows, chunked=chunk[0] > 1)
