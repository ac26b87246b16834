"""Pytrees on disk: Orbax holds the arrays, and a JSON manifest says what they are."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core import stored
from imwm_jax.core.errors import InputError, check_shape
from imwm_jax.core.files import as_json, staged, write_json
from imwm_jax.core.manifest import FORMAT, MANIFEST, read_manifest
from imwm_jax.core.trees import PyTree

SAVE_SECONDS = 30.0
SAVE_RATIO = 20  # A training runs at least so many times as long as it saves.


def save(folder: Path, tree: PyTree, description: Mapping[str, Any]) -> None:
    """Writes a new folder atomically."""
    if folder.exists():
        raise InputError(f"{folder} already exists. Remove it or choose another path.")
    arrays = {
        name: np.asarray(_plain(leaf)) for name, leaf in name_leaves(tree).items() if leaf.size
    }
    manifest = as_json({"format": FORMAT, **description})
    with staged(folder) as draft:
        write_json(draft / MANIFEST, manifest | {"sha256": stored.digest(arrays, manifest)})
        try:
            _checkpointer().save(draft.resolve() / stored.ARRAYS, arrays)
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            if match := re.search(r"(?:os_error_code='|Errno )(\d+)", str(error)):
                code = int(match[1])
                raise OSError(code, os.strerror(code), str(folder)) from error
            cause = str(error).partition("[source")[0][-200:]
            raise OSError(f"Cannot write {folder} ({cause}).") from error
        # Orbax notes the absolute path there, which would name the machine in a shared file.
        (draft / stored.ARRAYS / "commit_success.txt").write_text("Complete.\n")


def load(folder: Path, template: PyTree) -> PyTree:
    """Returns the stored values in the structure of `template`, on the default device."""
    return fill(template, stored.read(folder)[1], str(folder))


def fill(template: PyTree, arrays: Mapping[str, np.ndarray], source: str) -> PyTree:
    """Puts named arrays in the places of `template`'s leaves. Every array must be used."""
    wanted = name_leaves(template)
    empty = {name: np.zeros(x.shape) for name, x in wanted.items() if not x.size}
    arrays = {**empty, **arrays}  # Orbax cannot store those.
    if odd := sorted(wanted.keys() ^ arrays.keys()):
        raise InputError(f"{source} does not match its configuration at {', '.join(odd[:4])}.")

    def typed(name: str, like: Any) -> Any:
        value: Any = arrays[name]
        value = jax.random.wrap_key_data(value) if _is_key(like) else np.asarray(value, like.dtype)
        check_shape(f"{source}: {name}", value.shape, like.shape)
        return value

    leaves = [typed(name, like) for name, like in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(template), jax.device_put(leaves))


class Saves:
    """The progress of a training, of which `folder`, if there is one, keeps the newest."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._next = folder, time.monotonic() + SAVE_SECONDS

    def newest(self, fresh: PyTree) -> tuple[PyTree, dict[str, Any]]:
        """Returns what was last saved with its notes, or else `fresh`."""
        saves = self._all()
        return (load(saves[-1], fresh), read_manifest(saves[-1])) if saves else (fresh, {})

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def add(self, step: int, tree: PyTree, notes: Mapping[str, Any]) -> None:
        began = time.monotonic()
        if self._folder and jax.process_index() == 0:
            save(self._folder / str(step), tree, notes)
            for old in self._all()[:-1]:
                shutil.rmtree(old)
        self._next = began + max(SAVE_SECONDS, SAVE_RATIO * (time.monotonic() - began))

    def _all(self) -> list[Path]:
        return sorted(
            self._folder.glob("[0-9]*") if self._folder else [], key=lambda path: int(path.name)
        )


def digest(tree: PyTree) -> str:
    return stored.digest(name_leaves(tree), {})


def fingerprint(function: Callable, *arguments: PyTree) -> str:
    """Changes with the arrays in `arguments`, and with what `function` does to them."""
    return digest_leaves(arguments, {"program": jax.jit(function).lower(*arguments).as_text()})


def digest_leaves(tree: PyTree, settings: Mapping[str, Any]) -> str:
    arrays = {str(i): _plain(jnp.asarray(x)) for i, x in enumerate(jax.tree.leaves(tree))}
    return stored.digest(arrays, settings)


def name_leaves(tree: PyTree) -> dict[str, Any]:
    # Names leave out the "value" that NNX wraps each weight in, so files outlive that detail.
    return {
        jax.tree_util.keystr(path, simple=True, separator="-").removesuffix("-value"): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and only writing needs it.

    # Every host holds all the values, so one writes alone.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(
        use_ocdbt=True, use_zarr3=False, multiprocessing_options=alone
    )
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
