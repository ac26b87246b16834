"""Lists a dataset's files, and explains why one cannot be read."""

import contextlib
import errno
import re
from collections.abc import Iterator
from pathlib import Path

from absl import logging

from imwm_jax.core.errors import InputError

LFS_SIGNATURE = b"version https://git-lfs"
LFS_MESSAGE = "is a Git LFS pointer, not the data. Install Git LFS and run `git lfs pull`."
# As Finder, Explorer and browsers name a duplicate: "a copy 2", "a 2", "a - Copy", "a (1)".
COPY_SUFFIX = re.compile(r"( - copy| copy)?( \d+| ?\(\d+\))?$", re.IGNORECASE)
SYSTEM_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.EACCES, errno.EIO}


class ContentError(Exception):
    """An intact file holds something unusable. The message gives the cause and the remedy."""


@contextlib.contextmanager
def reading(name: object, column: str | None = None) -> Iterator[None]:
    """Converts an exception from a format's library to an InputError that names the file."""
    try:
        yield
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in SYSTEM_ERRNOS:
            raise
        location = f"{name}: column {column!r}" if column else name
        raise InputError(f"{location} {_explain_error(Path(str(name)), error)}") from error


def _explain_error(path: Path, error: Exception) -> str:
    if isinstance(error, ContentError):
        return str(error)
    if is_lfs_pointer(path):
        return LFS_MESSAGE
    if isinstance(error, FileNotFoundError):
        return f"needs a file that does not exist ({error.filename or error}). Download or copy it."
    if path.is_dir():  # Lance and Zarr open their files themselves.
        files = (x for x in path.rglob("*") if not is_system_file(x.relative_to(path)))
        if pointer := next(filter(is_lfs_pointer, files), None):
            return f"cannot be read: {pointer.relative_to(path)} {LFS_MESSAGE}"
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
    return f"is truncated or malformed ({cause}). Copy or write it again."


def is_lfs_pointer(path: Path) -> bool:
    return path.is_file() and read_header(path).startswith(LFS_SIGNATURE)


def read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def is_system_file(relative_path: Path) -> bool:
    """Says whether a path is hidden or macOS metadata, such as ._a.parquet or __MACOSX/a."""
    return any(part.startswith(".") or part == "__MACOSX" for part in relative_path.parts)


def list_files(directory: Path, suffix: str) -> list[Path]:
    """Returns the files under `directory` in numeric order, without metadata and duplicates."""
    files = []
    for path in directory.rglob("*"):
        relative_path = path.relative_to(directory)
        if path.suffix.lower() != suffix or is_system_file(relative_path):
            continue
        parents = [COPY_SUFFIX.sub("", part) for part in relative_path.parent.parts]
        original = directory.joinpath(*parents, COPY_SUFFIX.sub("", path.stem) + path.suffix)
        if original != path and original.exists():
            logging.warning("Ignoring %s, which is named as a copy of %s.", path, original.name)
        else:
            files.append(path)
    return sorted(files, key=lambda path: parse_numbers(str(path.relative_to(directory))))


def parse_numbers(name: str) -> list[int]:
    """Returns a sort key that puts demo_2 before demo_10."""
    return [int(digits) for digits in re.findall(r"\d+", name)]
