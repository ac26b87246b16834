"""CPU time and memory of each reader, at the usual size of a dataset and at 10 times that.

The usual size is 50 episodes of 200 rows, with 64x64 frames and 16 dimensions of state.

python -m benchmarks.readers --out=runs/readers.json
"""

import io
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import av
import h5py
import lance
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorstore as ts
from absl import app, flags
from PIL import Image

from benchmarks.measure import new_file

ROWS, SIDE, FPS = 200, 64, 30
FRAMES = np.uint8(np.add.outer(np.arange(ROWS), np.indices((SIDE, SIDE, 3)).sum(axis=0)) % 256)
STATES = np.float32(np.random.default_rng(0).normal(size=(ROWS, 16)).cumsum(axis=0))
ACTIONS = np.sin(STATES[:, :4])
STEPS = np.arange(ROWS)


def repeat_episode(rows: np.ndarray, episode_count: int) -> np.ndarray:
    return np.concatenate([rows] * episode_count)


def make_flat_columns(episode_count: int) -> dict[str, np.ndarray]:
    columns = {"observations": FRAMES, "qpos": STATES, "actions": ACTIONS}
    columns["terminals"] = STEPS == ROWS - 1
    return {name: repeat_episode(rows, episode_count) for name, rows in columns.items()}


def write_hdf5(path: Path, episode_count: int) -> None:
    from imwm_jax.data import hdf5

    episode = {"pixels": FRAMES, "state": STATES, "action": ACTIONS, "ep_len": np.array([ROWS])}
    hdf5.write(path, [episode] * episode_count, {"action_low": [-1] * 4, "action_high": [1] * 4})


def write_d4rl(path: Path, episode_count: int) -> None:
    with h5py.File(path, "w") as file:
        for name, values in make_flat_columns(episode_count).items():
            file.create_dataset(name, data=values, chunks=(100, *values.shape[1:]), compression=1)


def write_npz(path: Path, episode_count: int) -> None:
    with path.open("wb") as file:
        np.savez_compressed(file, **make_flat_columns(episode_count))


def write_robomimic(path: Path, episode_count: int) -> None:
    with h5py.File(path, "w") as file:
        for index in range(episode_count):
            columns = {"obs/image": FRAMES, "obs/object": STATES, "actions": ACTIONS}
            file.create_group(f"data/demo_{index}").update(columns)


def write_minari(path: Path, episode_count: int) -> None:
    path.mkdir()
    with h5py.File(path / "main_data.hdf5", "w") as file:
        for index in range(episode_count):
            columns = {"observations/camera": FRAMES, "observations/state": STATES}
            file.create_group(f"episode_{index}").update(columns, actions=ACTIONS[:-1])


def write_zarr(path: Path, episode_count: int) -> None:
    columns = {"data/img": FRAMES, "data/state": STATES, "data/action": ACTIONS}
    arrays = {name: repeat_episode(rows, episode_count) for name, rows in columns.items()}
    arrays["meta/episode_ends"] = ROWS * np.arange(1, episode_count + 1)
    for name, values in arrays.items():
        spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": f"{path / name}/"}}
        layout = ts.ChunkLayout(chunk_shape=[161, *values.shape[1:]])
        options = {"dtype": values.dtype, "shape": values.shape, "chunk_layout": layout}
        ts.open(spec, create=True, **options).result().write(values).result()


def write_lance(path: Path, episode_count: int) -> None:
    buffers = [io.BytesIO() for _ in FRAMES]
    for frame, buffer in zip(FRAMES, buffers, strict=True):
        Image.fromarray(frame).save(buffer, "JPEG")
    columns = {"pixels": [buffer.getvalue() for buffer in buffers], "step_idx": STEPS}
    columns |= {"state": list(STATES), "action": list(ACTIONS)}
    tables = [pa.table(columns | {"episode_idx": [i] * ROWS}) for i in range(episode_count)]
    lance.write_dataset(pa.concat_tables(tables), path)


def write_lerobot(path: Path, episode_count: int) -> None:
    """Version 3, with all episodes in one Parquet file and one video."""
    for name in ("data", "meta/episodes"):
        (path / name).mkdir(parents=True)
    with av.open(path / "top.mp4", "w") as video:
        stream = video.add_stream("libx264", FPS, {"preset": "ultrafast"}, width=SIDE, height=SIDE)
        for frame in (frame for _ in range(episode_count) for frame in FRAMES):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        video.mux(stream.encode())
    columns = {"observation.state": list(STATES), "action": list(ACTIONS), "timestamp": STEPS / FPS}
    tables = [pa.table(columns | {"episode_index": [i] * ROWS}) for i in range(episode_count)]
    pq.write_table(pa.concat_tables(tables), path / "data/file-0.parquet", row_group_size=ROWS)
    indices = np.arange(episode_count)
    index = {"chunk_index": 0 * indices, "file_index": 0 * indices}
    index |= {"from_timestamp": indices * ROWS / FPS, "to_timestamp": (indices + 1) * ROWS / FPS}
    index = {f"videos/top/{name}": values for name, values in index.items()}
    pq.write_table(pa.table(index | {"episode_index": indices}), path / "meta/episodes/0.parquet")
    info = {"codebase_version": "v3.0", "fps": FPS, "video_path": "{video_key}.mp4"}
    info["features"] = {"top": {"dtype": "video", "shape": FRAMES.shape[1:]}}
    (path / "meta/info.json").write_text(json.dumps(info))


WRITERS = {
    "hdf5": write_hdf5,
    "d4rl": write_d4rl,
    "robomimic": write_robomimic,
    "npz": write_npz,
    "minari": write_minari,
    "zarr": write_zarr,
    "lance": write_lance,
    "lerobot": write_lerobot,
}
FORMATS = flags.DEFINE_list("formats", list(WRITERS), "The readers to measure.")
EPISODES = flags.DEFINE_integer("episodes", 50, "Of the usual size.", lower_bound=1)
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)


def read_megabytes(field: str) -> float:
    """Returns a memory figure of this process on Linux. `ru_maxrss` would include its parent's."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024


def measure_reader(path: Path, state_column: str) -> dict[str, float]:
    """Opens and inspects a dataset, then reads all frames. Memory is counted after the imports."""
    from imwm_jax.data.formats import load_dataset

    initial_megabytes, start = read_megabytes("VmRSS"), time.process_time()
    dataset = load_dataset(path, ["pixels", state_column])
    dataset.describe()
    opened = time.process_time()
    frame_count = sum(map(len, dataset.pieces(np.arange(len(dataset.lengths)))))
    return {
        "rows": frame_count,
        "open_seconds": round(opened - start, 3),
        "read_seconds": round(time.process_time() - opened, 3),
        "peak_megabytes": round(read_megabytes("VmHWM") - initial_megabytes),
    }


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main(_: list[str]) -> None:
    with new_file(OUT.value) as results:
        for name in FORMATS.value:
            results[name], state_column = {}, "qpos" if name in ("d4rl", "npz") else "state"
            for factor in (1, 10):
                with tempfile.TemporaryDirectory() as directory:
                    path = Path(directory, name)
                    run_in_new_process(WRITERS[name], path, factor * EPISODES.value)
                    measures = run_in_new_process(measure_reader, path, state_column)
                results[name][f"{factor}x"] = measures
                print(name, f"{factor}x", measures, flush=True)


if __name__ == "__main__":
    app.run(main)
