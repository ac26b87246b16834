"""HDF5 arrays, and stable-worldmodel's layout: one array a column, episodes end to end."""

import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Registers Blosc, which the published files use.
import numpy as np
from absl import logging

from imwm_jax.core.entries import ACHIEVED_GOAL
from imwm_jax.core.errors import InputError
from imwm_jax.core.files import DeferredErrorFile, staged
from imwm_jax.core.frames import FRAME_NAME
from imwm_jax.data.files import ContentError, reading
from imwm_jax.data.table import Column, Table, check_chunk_size, decoded, whole

CACHE_BYTES = 2**26
IMAGE_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG")
FORMAT = 1
SPAN = 4096
STATES = ["state", "observation", "proprio"]  # The first that a file has is its state.


def write(
    path: Path, batches: Iterable[Mapping[str, np.ndarray]], attributes: Mapping[str, Any]
) -> None:
    """Writes batches of whole episodes, each with `ep_len` and its columns' rows, atomically."""
    with (
        staged(path) as draft,
        DeferredErrorFile(draft, "w+") as stream,
        h5py.File(stream, "w") as file,
    ):
        file.attrs.update(attributes, imwm_format=FORMAT)
        for batch in batches:
            for name, rows in batch.items():
                _append(file, name, rows)
                stream.check_writes()
        lengths = file["ep_len"][:].astype(np.int64)
        file["ep_offset"] = np.cumsum(lengths) - lengths


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    shape, frames = rows.shape[1:], rows.ndim > 2
    if name not in file:
        file.create_dataset(
            name,
            (0, *shape),
            rows.dtype,
            maxshape=(None, *shape),
            chunks=(1 if frames else 1024, *shape),  # A random frame then costs one frame.
            compression="lzf" if frames else None,  # Built into h5py, so it needs no plugin.
        )
    array = file[name]
    array.resize(len(array) + len(rows), axis=0)
    array[-len(rows) :] = rows


def open_file(path: Path) -> h5py.File:
    """Opens a file, which stays open for as long as any of its columns lives."""
    with reading(path):
        try:
            return h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES)
        except BlockingIOError:
            logging.warning("Another program has %s open for writing. Do not modify it.", path)
        try:
            return h5py.File(path, "r", rdcc_nbytes=CACHE_BYTES, locking=False)
        except OSError as error:
            raise ContentError(
                "is open for writing in another program. Close it there, and run again."
            ) from error


def read(path: Path, file: h5py.File) -> Table:
    ours = "imwm_format" in file.attrs
    if ours and file.attrs["imwm_format"] > FORMAT:
        raise InputError(f"{path} was written by a newer imwm_jax. Upgrade to read it.")
    columns = list_columns(path, file)
    lengths, offsets = (whole(path, columns, name) for name in ("ep_len", "ep_offset"))
    is_resized = ours and "task" not in file.attrs  # Built-in tasks render square frames.
    source_frame_size = tuple(map(int, file.attrs.get("source_frame_size", ())))
    return Table(
        name=str(path),
        format="HDF5",
        columns={name: x for name, x in columns.items() if name not in ("ep_len", "ep_offset")},
        lengths=lengths,
        offsets=offsets,
        action="action",
        states=select_state_columns(columns),
        task=file.attrs.get("task") if ours else None,
        bounds=(file.attrs["action_low"], file.attrs["action_high"]) if ours else None,
        source_frame_size=source_frame_size if is_resized else None,
    )


def select_state_columns(names: Collection[str]) -> list[str]:
    """Returns the default state of stable-worldmodel's HDF5 and Lance layouts."""
    main = [name for name in STATES if name in names][:1]
    return main + [ACHIEVED_GOAL] * (ACHIEVED_GOAL in names)


def list_columns(
    path: Path, group: h5py.Group, members: Iterable[str] | None = None, max_depth: int = 4
) -> dict[str, Column]:
    """Returns the arrays under `group`, or under its `members`, by their relative paths."""
    columns = {}
    for name in group if members is None else members:
        try:
            with reading(path, name):
                member = open_member(group, name)
                if isinstance(member, h5py.Dataset):
                    columns[name] = make_column(member)
                elif isinstance(member, h5py.Group) and max_depth:  # Links can form a cycle.
                    nested = list_columns(path, member, max_depth=max_depth - 1)
                    columns |= {f"{name}/{key}": column for key, column in nested.items()}
        except InputError as fault:
            # Its shape is unknown. Without its frames, the file would pass for one of states.
            columns[name] = Column.from_fault(fault, is_image=name not in STATES)
    return columns


def open_member(group: h5py.Group, name: str) -> Any:
    try:
        return group[name]
    except KeyError as error:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.HardLink):
            raise
        if link is None:
            raise ContentError(f"is missing from {group.name}. Add it there.") from error
        raise ContentError(
            f"links to {getattr(link, 'filename', '')}:{link.path}, which cannot be opened. Copy "
            "the linked data too."
        ) from error


def make_column(array: h5py.Dataset) -> Column:
    """Wraps `array`. Rows that are JPEG or PNG files are decoded."""
    chunk, properties = array.chunks or (1,), array.id.get_create_plist()
    filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
    _check_virtual_sources(array)

    def read(rows: range) -> np.ndarray:
        check_chunk_size("a chunk", math.prod(chunk))
        if missing := [code for code in filters if not h5py.h5z.filter_avail(code)]:
            raise ContentError(
                f"is compressed with HDF5 filter {missing[0]}, which is not installed. Add its "
                "plugin to HDF5_PLUGIN_PATH, or write the file again with gzip or lzf."
            )
        span = SPAN if rows.step == 1 else 1  # HDF5's own stride is 20 times slower.
        if len(rows) <= span:
            return array[rows[0] : rows[-1] + 1]
        # HDF5 keeps some kilobytes for each chunk of one read.
        values = np.empty((len(rows), *array.shape[1:]), array.dtype)
        for index in range(0, len(rows), span):
            part = rows[index : index + span]
            values[index : index + span] = array[part[0] : part[-1] + 1]
        return values

    is_packed = chunk[0] > 1 and bool(filters)
    if _holds_encoded_images(array):
        return Column.probed(len(array), lambda rows: decoded(map(bytes, read(rows))), is_packed)
    return Column(array.shape or (), array.dtype, read, chunked=is_packed)


def _holds_encoded_images(array: h5py.Dataset) -> bool:
    is_padded = array.dtype == np.uint8 and array.ndim == 2
    is_ragged = array.ndim == 1 and h5py.check_vlen_dtype(array.dtype) == np.uint8
    is_string = array.ndim == 1 and array.dtype.kind in "SV" and FRAME_NAME.search(array.name)
    if not (is_padded or is_ragged or is_string) or not array.size:
        return False
    check_chunk_size("a chunk", math.prod(array.chunks or (1,)))
    return bytes(array[0, :4] if is_padded else array[0]).startswith(IMAGE_SIGNATURES)


def _check_virtual_sources(array: h5py.Dataset) -> None:
    """HDF5 returns the fill value, with no error, for a virtual array whose source is missing."""
    for source in array.virtual_sources() if array.is_virtual else []:
        candidates = Path(array.file.filename).parent / source.file_name, Path(source.file_name)
        if not any(candidate.exists() for candidate in candidates):
            raise ContentError(f"is stored in {source.file_name}, which is missing. Copy that too.")
