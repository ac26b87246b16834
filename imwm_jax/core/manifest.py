"""The JSON file that describes a checkpoint. Reading it needs neither JAX nor Orbax."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imwm_jax.core.errors import InputError

FORMAT = 1
GOALS = "goals"  # The kind of a checkpoint that names none.
MANIFEST = "manifest.json"
PREVIOUS = "checkpoint.replaced"  # One that is being replaced, until its successor is whole.
SHIPPED = Path(__file__).parents[1] / "checkpoints"


def shipped() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def holds_checkpoint(folder: Path) -> bool:
    return any((folder / name).exists() for name in (MANIFEST, "arrays", "checkpoint"))


def locate(checkpoint: str | Path) -> Path:
    """Returns the folder of a shipped checkpoint's name, a checkpoint's path or a run's path."""
    if checkpoint in shipped():  # Never true of a Path; "./two_room" also names a local folder.
        if holds_checkpoint(Path(checkpoint)):
            raise InputError(
                f"{checkpoint} is both a shipped checkpoint and a folder here. Give ./{checkpoint} "
                f"for yours, or {SHIPPED / checkpoint}."
            )
        return SHIPPED / checkpoint
    folder = Path(checkpoint).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"No checkpoint at {folder}. Give a folder that `imwm train` wrote, or the name of a "
            f"shipped checkpoint: {', '.join(shipped())}."
        )
    return folder / "checkpoint" if (folder / "checkpoint").is_dir() else folder


def read_manifest(folder: Path) -> dict[str, Any]:
    if (folder / PREVIOUS).is_dir():
        raise InputError(
            f"The training in {folder} has not finished. Resume it, or give the checkpoint that it "
            f"replaces: {folder / PREVIOUS}."
        )
    if not (folder / MANIFEST).is_file():
        raise InputError(
            f"{folder} is not a whole checkpoint: it has no {MANIFEST}. Give the `checkpoint` "
            "folder that `imwm train` wrote."
        )
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{MANIFEST} is truncated or malformed") from error
    if newer:
        raise InputError(
            f"{folder} has format {manifest['format']}, and this imwm_jax reads up to {FORMAT}. "
            "Upgrade imwm_jax."
        )
    return manifest


@contextlib.contextmanager
def described(folder: Path) -> Iterator[dict[str, Any]]:
    """Yields the manifest, and takes any failure to make sense of it for damage."""
    manifest = read_manifest(folder)
    try:
        yield manifest
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(folder, f"its manifest does not describe a model ({error})") from error


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"The checkpoint {folder} is damaged: {cause}. Copy or train it again.")
