"""Reads a checkpoint's arrays. TensorStore does it alone, since Orbax takes seconds to import."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from imwm_jax.core.manifest import damaged, read_manifest

ARRAYS = "arrays"


def read(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Returns the manifest and the named arrays, once both match their checksum."""
    manifest = read_manifest(folder)
    expected = manifest.pop("sha256", None)
    try:
        arrays = _arrays(folder / ARRAYS)
    except ValueError as error:
        raise damaged(folder, "its arrays are missing or truncated") from error
    if digest(arrays, manifest) != expected:
        raise damaged(folder, "its contents do not match their checksum")
    return manifest, arrays


def digest(arrays: Mapping[str, np.ndarray], manifest: Mapping[str, Any]) -> str:
    total = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode())
    for name in sorted(arrays):
        total.update(name.encode() + np.asarray(arrays[name]).tobytes())
    return total.hexdigest()


def _arrays(folder: Path) -> dict[str, np.ndarray]:
    """Orbax keeps each array as Zarr under its name, all in one OCDBT database."""
    import tensorstore as ts  # A planner for one's own model needs none.

    base = {"driver": "file", "path": f"{folder.resolve()}/"}
    database = ts.KvStore.open({"driver": "ocdbt", "base": base}).result()
    names = {key.decode().partition("/")[0] for key in database.list().result()}
    opening = {name: ts.open({"driver": "zarr"}, kvstore=database / f"{name}/") for name in names}
    reading = {name: array.result().read() for name, array in opening.items()}
    return {name: array.result() for name, array in reading.items()}
