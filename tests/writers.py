"""The same episodes in each format. Minari's own library writes its files."""

import io
import json
import os
import shutil
import warnings
from unittest import mock

import av
import gymnasium
import h5py
import hdf5plugin
import lance
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorstore as ts
from minari.data_collector import EpisodeBuffer
from PIL import Image

LENGTHS = np.array([9, 31, 2, 12])
ROWS = np.arange(LENGTHS.sum())
EPISODE = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
FIRSTS = np.cumsum(LENGTHS) - LENGTHS
STEP = ROWS - FIRSTS[EPISODE]
ACTIONS = np.float32(np.stack([ROWS, -ROWS], axis=1) / 100)
STATES = np.float32(np.stack([EPISODE, STEP, ROWS], axis=1))
# Each frame has a grey of its own, which survives JPEG and video.
FRAMES = np.broadcast_to(np.uint8(4 * ROWS + 10)[:, None, None, None], (len(ROWS), 32, 48, 3))
FPS = 30


def episodes(rows):
    return np.split(rows, FIRSTS[1:])


def hdf5(folder, **options):
    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("pixels", data=FRAMES, **options)
        file.update(action=ACTIONS, proprio=STATES, ep_len=LENGTHS, ep_offset=FIRSTS)
        file["task"] = ["push"] * len(ROWS)
    return folder / "data.h5"


def blosc(folder):
    return hdf5(folder, chunks=(20, *FRAMES.shape[1:]), **hdf5plugin.Blosc("lz4", 5))


def ogbench(folder, observations=FRAMES):
    terminals = np.r_[np.diff(EPISODE), 1] > 0
    arrays = {"observations": observations, "actions": ACTIONS, "terminals": terminals}
    np.savez_compressed(folder / "flat.npz", **arrays, qpos=STATES)
    return folder / "flat.npz"


def write_d4rl(directory, **changes):
    columns = {"observations": FRAMES, "actions": ACTIONS, "qpos": STATES, "infos/goal": STATES}
    is_last = np.r_[np.diff(EPISODE), 1] > 0
    columns |= {"terminals": is_last & (EPISODE == 1), "timeouts": is_last & (EPISODE != 1)}
    with h5py.File(directory / "flat.hdf5", "w") as file:
        file.update({name: x for name, x in (columns | changes).items() if x is not None})
        file["metadata/algorithm"] = "SAC"
    return directory / "flat.hdf5"


def write_robomimic(directory):
    with h5py.File(directory / "demos.hdf5", "w") as file:
        for index, rows in zip([0, 2, 10, 11], episodes(ROWS), strict=True):
            demo = file.create_group(f"data/demo_{index}")
            demo.update({"actions": ACTIONS[rows], "states": [], "obs/goal_pos": STATES[rows]})
            demo.update({"obs/eef_pos": STATES[rows, :2], "obs/object": STATES[rows, 2]})
            demo["obs/agentview_depth"] = np.float32(FRAMES[rows, ..., :1]) / 50
            demo["obs/agentview_image"] = FRAMES[rows]
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": FPS}})
        file["mask/train"] = [b"demo_0"]
    return directory / "demos.hdf5"


def write_zarr(directory, driver="zarr"):
    """Diffusion Policy's Push-T stores its frames as float32 from 0 to 255."""
    root = directory / "replay.zarr"
    arrays = {"data/img": np.float32(FRAMES), "data/action": ACTIONS, "data/state": STATES}
    arrays |= {"data/keypoint": np.ones((len(ROWS), 9, 2)), "meta/episode_ends": FIRSTS + LENGTHS}
    for name, values in arrays.items():
        spec = {"driver": driver, "kvstore": {"driver": "file", "path": f"{root / name}/"}}
        layout = ts.ChunkLayout(chunk_shape=[20, *values.shape[1:]])
        options = {"dtype": values.dtype, "shape": values.shape, "chunk_layout": layout}
        ts.open(spec, create=True, **options).result().write(values).result()
    return root


def write_zarr_archive(directory):
    root = write_zarr(directory)
    shutil.make_archive(root, "zip", directory, root.name)
    return directory / "replay.zarr.zip"


def lists(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def encoded(frame, kind):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, kind)
    return buffer.getvalue()


def lance_table(folder, **changes):
    columns = {"episode_idx": EPISODE, "step_idx": STEP, "state": lists(STATES)}
    columns |= {"action": lists(ACTIONS), "pixels": [encoded(x, "JPEG") for x in FRAMES]}
    lance.write_dataset(pa.table(columns | changes), folder / "data.lance", max_rows_per_file=25)
    return folder / "data.lance"


def minari_dataset(folder, storage, jpeg=True):
    box = gymnasium.spaces.Box
    space = {"camera": box(0, 255, FRAMES.shape[1:], np.uint8), "observation": box(0, 99, (3,))}
    buffers = [
        EpisodeBuffer(
            observations={"camera": frames, "observation": states, "goal": 0 * states},
            actions=actions[:-1],
            rewards=[0.0] * (len(actions) - 1),
            terminations=[False] * (len(actions) - 1),
            truncations=[False] * (len(actions) - 1),
        )
        for frames, states, actions in zip(*map(episodes, (FRAMES, STATES, ACTIONS)), strict=True)
    ]
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(folder)), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It asks for an author.
        minari.create_dataset_from_buffers(
            "data-v0",
            buffers,
            observation_space=gymnasium.spaces.Dict(
                [*space.items(), ("goal", space["observation"])]
            ),
            action_space=box(-1, 1, (2,)),
            data_format=storage,
            jpeg_encoding=jpeg,
        )
    return folder / "data-v0"


def film(path, frames, codec="libx264", options=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        options = options or {"crf": "1", "g": "7"}
        stream = video.add_stream(codec, FPS, options, width=48, height=32)
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        video.mux(stream.encode())


def parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=10)


def lerobot(folder, version, kind="video", **changes):
    root, camera = folder / "robot", "observation.images.top"
    columns = {"observation.state": STATES.tolist(), "action": lists(ACTIONS)}
    columns |= {"timestamp": np.float32(STEP / FPS), "frame_index": STEP, "episode_index": EPISODE}
    if kind == "image":
        columns[camera] = [{"bytes": encoded(x, "PNG"), "path": "x.png"} for x in FRAMES]
    table = pa.table(columns | changes)
    if version == "v2.1":
        path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for i, rows in enumerate(episodes(ROWS)):
            parquet(root / f"data/chunk-{i // 3:03d}/episode_{i:06d}.parquet", table.take(rows))
            name = path.format(episode_chunk=i // 3, video_key=camera, episode_index=i)
            film(root / name, FRAMES[rows])
    else:
        path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        for i, rows in enumerate(np.split(ROWS, [FIRSTS[2]])):
            parquet(root / f"data/chunk-000/file-{i:03d}.parquet", table.take(rows))
            film(root / path.format(video_key=camera, chunk_index=0, file_index=i), FRAMES[rows])
        places = {"chunk_index": [0] * 4, "file_index": [0, 0, 1, 1]}
        places["from_timestamp"] = (FIRSTS - FIRSTS[[0, 0, 2, 2]]) / FPS
        index = {f"videos/{camera}/{k}": x for k, x in places.items()} | {"episode_index": range(4)}
        parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.table(index))
    features = {camera: {"dtype": kind, "shape": FRAMES.shape[1:]}}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 3, "video_path": path}
    (root / "meta").mkdir(exist_ok=True)
    info |= {"total_frames": len(ROWS), "features": features}
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


WRITERS = {
    "hdf5": hdf5,
    "blosc": blosc,
    "lance": lance_table,
    "ogbench": ogbench,
    "d4rl": write_d4rl,
    "robomimic": write_robomimic,
    "zarr-2": write_zarr,
    "zarr-3": lambda directory: write_zarr(directory, "zarr3"),
    "zarr-zip": write_zarr_archive,
    "minari-hdf5": lambda folder: minari_dataset(folder, "hdf5"),
    "minari-raw": lambda folder: minari_dataset(folder, "hdf5", jpeg=False),
    "minari-arrow": lambda folder: minari_dataset(folder, "arrow"),
    "minari-parquet": lambda folder: minari_dataset(folder, "parquet", jpeg=False),
    "lerobot-2": lambda folder: lerobot(folder, "v2.1"),
    "lerobot-3": lambda folder: lerobot(folder, "v3.0"),
    "lerobot-images": lambda folder: lerobot(folder, "v3.0", "image"),
}
