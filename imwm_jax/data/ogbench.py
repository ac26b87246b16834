"""Flat arrays in an .npz file, as OGBench publishes them."""

import functools
import math
import shutil
import tempfile
import threading
import weakref
import zipfile
from pathlib import Path
from typing import IO, Literal

import numpy as np

from imwm_jax.core.errors import InputError
from imwm_jax.data import flat
from imwm_jax.data.files import is_system_file, reading
from imwm_jax.data.table import MAX_VALUES, Column, Table, as_slice

HEADERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


def read(path: Path) -> Table:
    archive = zipfile.ZipFile(path)
    members = [x for x in archive.namelist() if x.endswith(".npy") and not is_system_file(Path(x))]
    columns = {name.removesuffix(".npy"): _column(path, archive, name) for name in members}
    if "valids" in columns:
        raise InputError(
            f"{path}: column 'valids' shows that OGBench's loader has altered 'terminals'. Give "
            "the file as OGBench publishes it."
        )
    return flat.make_table(path, "OGBench", columns)


def _column(path: Path, archive: zipfile.ZipFile, member: str) -> Column:
    with reading(path, member.removesuffix(".npy")), archive.open(member) as stream:
        shape, by_columns, dtype = HEADERS[np.lib.format.read_magic(stream)[0]](stream)
        start = stream.tell()
        size = math.prod(shape) * dtype.itemsize
        if not dtype.hasobject and start + size != archive.getinfo(member).file_size:
            raise ValueError(f"it declares shape {list(shape)} and holds another")
    lock = threading.Lock()

    # A compressed member can only be read from its start, so frames are unpacked to disk once.
    @functools.cache
    def unpacked() -> IO[bytes]:
        if size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise InputError(
                f"{path}: column {member.removesuffix('.npy')!r} needs {size} bytes to unpack. "
                "Set TMPDIR to a folder with that much room."
            )
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(archive, copy.close)
        with archive.open(member) as stream:
            shutil.copyfileobj(stream, copy, 2**20)
        copy.flush()
        return copy

    def read(rows: range) -> np.ndarray:
        if len(rows) == shape[0] and math.prod(shape) <= MAX_VALUES:
            with archive.open(member) as stream:
                return np.lib.format.read_array(stream)
        with lock:
            order: Literal["C", "F"] = "F" if by_columns else "C"
            # The mapping lives for one read, so its pages do not accumulate in this process.
            mapped = np.memmap(unpacked(), dtype, "r", start, shape, order)
            return np.array(mapped[as_slice(rows)], order="C")

    return Column(shape, dtype, read)
