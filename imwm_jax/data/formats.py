"""Tells from a path which reader opens it."""

import dataclasses
import zipfile
from collections.abc import Sequence
from pathlib import Path

import h5py

from imwm_jax.core.errors import InputError
from imwm_jax.data import files, flat, hdf5, lance, lerobot, minari, ogbench, robomimic, zarr
from imwm_jax.data.dataset import Dataset, assemble
from imwm_jax.data.table import Conventions, Table

PACKED = {".zst", ".gz", ".tar", ".tgz", ".zip"}
HDF5_SIGNATURE, ZIP_SIGNATURE = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
SUPPORTED = "an HDF5 or .npz file, or the directory of a Lance, Minari, LeRobot or Zarr dataset"


def load_dataset(
    path: str | Path,
    observations: Sequence[str] | None = None,
    *,
    pixel_range: Sequence[float] | None = None,
    channel_axis: int | None = None,
    continuous_actions: bool = False,
) -> Dataset:
    """Opens demonstrations, and checks them.

    Args:
        path: an HDF5 file of stable-worldmodel, robomimic or D4RL; OGBench's .npz; or the
            directory of a Lance, Minari, LeRobot or Diffusion Policy dataset.
        observations: the columns that a model sees: at most one of frames, and any of state.
            "pixels" and "state" also stand for the format's usual ones. By default the frames,
            or the state if there are none.
        pixel_range: the values (low, high) of black and white in frames that are not uint8. By
            default (0, 1) or (0, 255), inferred from the values.
        channel_axis: 0 if a frame has its channels first, -1 if last. By default inferred.
        continuous_actions: whether small non-negative integer actions are quantities. By default
            they are refused, because they may be class indices.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"Nothing at {path}. Give the file or folder of a dataset.")
    with files.reading(path):
        table = _read_file(path) if path.is_file() else _read_directory(path)
        continuous_actions |= table.conventions.continuous_actions
        conventions = Conventions(pixel_range, channel_axis, continuous_actions)
        return assemble(dataclasses.replace(table, conventions=conventions), observations)


def _read_file(path: Path) -> Table:
    """Selects a reader by the file's contents, since operating systems and users rename files."""
    header = files.read_header(path)
    if path.name == minari.FILE:
        return minari.read(path.parent)
    if header.startswith(ZIP_SIGNATURE):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if any(name.endswith(".npy") and "/" not in name for name in names):
            return ogbench.read(path)
        if any(f"{zarr.EPISODE_ENDS}/" in name for name in names):
            return zarr.read(path)
    if h5py.is_hdf5(path):
        return _read_hdf5(path)
    if files.is_lfs_pointer(path):
        raise files.ContentError(files.LFS_MESSAGE)
    if path.suffix.lower() in PACKED or header.startswith(ZIP_SIGNATURE):
        raise InputError(f"{path} is an archive. Unpack it first.")
    if HDF5_SIGNATURE.startswith(header) or ZIP_SIGNATURE.startswith(header):
        raise EOFError(f"it has only {len(header)} bytes")
    if path.name.startswith("._"):
        raise InputError(f"{path} is macOS metadata. Give {path.with_name(path.name[2:])}.")
    raise InputError(f"{path} is not a dataset: it starts with {header[:8]!r}. Give {SUPPORTED}.")


def _read_hdf5(path: Path) -> Table:
    file = hdf5.open_file(path)
    if "ep_len" in file or "ep_offset" in file:
        return hdf5.read(path, file)
    if isinstance(file.get("data"), h5py.Group) and not any(
        isinstance(member, h5py.Dataset) for member in file["data"].values()
    ):
        return robomimic.read(path, file)
    if "actions" in file:
        return flat.make_table(path, "D4RL", hdf5.list_columns(path, file))
    raise InputError(
        f"{path} has an unknown HDF5 layout, with the members {list(file)[:8]}. Expected 'ep_len' "
        "and 'ep_offset' (stable-worldmodel), 'data/demo_0' (robomimic), or 'actions' and "
        "'terminals' (D4RL). For another layout, pass its arrays to iw.make_dataset."
    )


def _read_directory(path: Path) -> Table:
    if (path / "_versions").is_dir():
        return lance.read(path)
    if (path / "meta/info.json").is_file():
        return lerobot.read(path)
    if any((path / name).exists() for name in (zarr.EPISODE_ENDS, ".zgroup", "zarr.json")):
        return zarr.read(path)
    for directory in (path / "data", path):
        if (directory / minari.FILE).is_file() or (directory / "metadata.json").is_file():
            return minari.read(directory)
    if (path / "data/chunk-000").is_dir():
        raise InputError(f"{path} lacks LeRobot's meta/info.json. Download the whole dataset.")
    # Unpacking an archive often wraps the dataset in another directory.
    children = [x for x in path.iterdir() if not files.is_system_file(Path(x.name))]
    if len(children) == 1 and children[0].is_dir() and not children[0].is_symlink():
        return _read_directory(children[0])
    raise InputError(f"{path} is not a dataset. Give {SUPPORTED}.")
