"""Output folders: a job resumes its own work there, and replaces nothing else unasked."""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from imwm_jax.core import devices
from imwm_jax.core.errors import InputError
from imwm_jax.core.files import LOCK_FILE, write_json, write_text
from imwm_jax.core.manifest import PREVIOUS

REPORTED = ["results.json", "report.html"]
PROGRESS = "train_progress"
TRAINING = "train_settings.json"
# Results of an older checkpoint would pass for the new one's, so they are claimed too.
TRAINED = ["checkpoint", PROGRESS, *REPORTED]


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Creates `directory`, and keeps other jobs out of it. One thread may lock it repeatedly.

    The operating system releases the lock of a process that is killed.
    """
    refuse_existing(directory, [])
    with contextlib.ExitStack() as stack:

        def acquire_lock() -> None:
            directory.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(directory.resolve() / LOCK_FILE, timeout=0, is_singleton=True)
            try:
                stack.enter_context(lock)
            except filelock.Timeout as error:
                raise InputError(
                    f"Another job, which may be suspended, is writing to {directory}. Wait for it "
                    "or stop it, or choose another output directory."
                ) from error

        devices.once(acquire_lock)
        yield


def refuse_existing(out: Path, names: Sequence[str], why: str = "") -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    if found := [name for name in names if (out / name).exists()]:
        raise InputError(
            f"{out} already holds {', '.join(found)}{why}. Choose another --out, or pass "
            "--overwrite to replace that."
        )


def refuse_finished(out: Path, overwrite: bool) -> None:
    """A results.json without a report can only be a run's own, stopped between the two."""
    if (out / "report.html").exists() and not overwrite:
        refuse_existing(out, REPORTED)


@contextlib.contextmanager
def reserve(out: str | Path | None, names: Sequence[str], overwrite: bool) -> Iterator[Path | None]:
    """Locks the folder for the files `names`, before any time is spent on their contents."""
    if out is None:
        yield None
        return
    directory = Path(out).expanduser()
    with lock_directory(directory):
        devices.once(lambda: refuse_existing(directory, [] if overwrite else names))
        yield directory


def write_results(folder: Path | None, results: Mapping[str, Any], page: Callable[[], str]) -> None:
    """Writes the results before their `page` is drawn, so that no failure there loses them."""

    def write(folder: Path) -> None:
        clear(folder, ["report.html"])  # An older one must not stand beside new results.
        write_json(folder / "results.json", results)
        write_text(folder / "report.html", page())

    if folder is not None:
        devices.once(lambda: write(folder))


@contextlib.contextmanager
def claim(
    out: Path, marker: str, settings: Mapping[str, Any], names: Sequence[str], overwrite: bool
) -> Iterator[None]:
    """Locks `out`, and makes sure that what it holds under `names` was made with `settings`.

    The file `marker` records them. Files under other names are never touched.
    """
    with lock_directory(out):
        devices.once(lambda: _claim(out, marker, json.dumps(settings, indent=1), names, overwrite))
        if not (out / marker).is_file():
            raise InputError(
                f"This host cannot see {out}. Give --out a folder that all hosts share."
            )
        yield


def claim_training(
    out: Path, settings: Mapping[str, Any], overwrite: bool
) -> contextlib.AbstractContextManager[None]:
    return claim(out, TRAINING, settings, TRAINED, overwrite)


def _claim(out: Path, marker: str, text: str, names: Sequence[str], overwrite: bool) -> None:
    path, paths = out / marker, [marker, *names]
    if not overwrite and path.is_file() and path.read_text(errors="replace") == text:
        return
    refuse_existing(out, [] if overwrite else paths, " from a job with other settings or data")
    if (out / "checkpoint").exists():
        clear(out, [PREVIOUS])
        (out / "checkpoint").rename(out / PREVIOUS)
    clear(out, paths)
    write_text(path, text)


def clear(out: Path, names: Sequence[str]) -> None:
    for old in (out / name for name in names):
        if old.is_dir() and not old.is_symlink():
            shutil.rmtree(old)
        else:
            old.unlink(missing_ok=True)
