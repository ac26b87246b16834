"""Atomic and durable writes."""

import contextlib
import errno
import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

LOCK_FILE = ".imwm.lock"


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a place to write a file or folder, which becomes `path` once it is complete.

    A file replaces an older one. A folder must be new. On return, the data is on the disk.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".partial-{zlib.crc32(os.fsencode(path.name)):08x}-"
        _remove_abandoned_drafts(path, prefix)
        with (
            tempfile.TemporaryDirectory(prefix=prefix, dir=path.parent) as scratch,
            filelock.FileLock(Path(scratch, LOCK_FILE)),
        ):
            draft = Path(scratch, path.name)
            yield draft
            for entry in [*draft.rglob("*"), draft]:
                _sync_path(entry)
            draft.replace(path)
        _sync_path(path.parent)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"Cannot write {path}: {os.strerror(error.errno)}. Make room, and run again."
        raise OSError(error.errno, message) from error


def _remove_abandoned_drafts(path: Path, prefix: str) -> None:
    """A writer locks its directory before it creates the draft, and until it has finished."""
    for directory in path.parent.glob(f"{prefix}*"):
        if (directory / path.name).exists():
            with contextlib.suppress(OSError):  # A timeout: its writer is alive.
                with filelock.FileLock(directory / LOCK_FILE, timeout=0):
                    pass
                shutil.rmtree(directory)


def _sync_path(path: Path) -> None:
    if os.name != "posix" and path.is_dir():
        return  # Windows cannot open a directory.
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DeferredErrorFile(io.FileIO):
    """A file whose failed writes raise only in `check_writes`, and at the end of a `with` block.

    HDF5 cannot recover from a failed write: it prints tracebacks, and crashes at exit.
    """

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        byte_count = len(remaining)
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self._error = error.with_traceback(None)
        return byte_count

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = error.with_traceback(None)
            return 0

    def check_writes(self) -> None:
        if self._error is not None:
            raise self._error

    def __exit__(self, *exception: Any) -> None:
        self.close()
        self.check_writes()


def write_text(path: Path, text: str) -> None:
    with staged(path) as draft:
        draft.write_text(text, encoding="utf-8")


def as_json(value: Any) -> Any:
    """Returns `value` as it is read back. JSON has no NaN or infinity, so those become None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(as_json(value), indent=1) + "\n")
