"""Ordinary files are read, no column is altered unreported, and errors name the real cause."""

import json
import shutil
import subprocess
import sys
import warnings

import gymnasium
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import writers
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from test_formats import assert_whole
from writers import ACTIONS, EPISODE, FIRSTS, FPS, FRAMES, LENGTHS, ROWS, STATES, STEP

import imwm_jax as iw
from imwm_jax.cli.commands import Inspect
from imwm_jax.cli.main import parse
from imwm_jax.data import table

CAMERA, DEPTH = "observation.images.top", "observation.images.depth"
IS_LAST = np.r_[np.diff(EPISODE), 1] > 0


def edit_info(root, edit):
    info = json.loads((root / "meta/info.json").read_text())
    edit(info)
    (root / "meta/info.json").write_text(json.dumps(info))


def replace_column(path, name, value):
    with h5py.File(path, "r+") as file:
        del file[name]
        file[name] = value
    return path


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("truncations", IS_LAST),
        ("truncated", IS_LAST),
        ("dones", np.float32(IS_LAST)[:, None]),
        ("episode_starts", STEP == 0),
        ("episode_index", EPISODE),
        ("next_observations", np.where(IS_LAST[:, None], -1, np.roll(STATES, -1, axis=0))),
    ],
)
def test_every_boundary_column_ends_episodes(tmp_path, name, values):
    columns = {"observations": STATES, "terminals": 0 * ROWS, name: values}
    np.savez(tmp_path / "log.npz", actions=ACTIONS, **columns)
    for path in (tmp_path / "log.npz", writers.write_d4rl(tmp_path, timeouts=None, **columns)):
        assert iw.load_dataset(path).lengths.tolist() == LENGTHS.tolist()


def test_shuffled_transitions_are_refused(tmp_path):
    path = writers.write_d4rl(tmp_path, observations=STATES, next_observations=STATES + 0.5)
    with pytest.raises(iw.InputError, match="order of time"):
        iw.load_dataset(path)


def test_the_size_limit_admits_the_largest_ogbench_column():
    def read(rows):
        return np.broadcast_to(np.float32(0), (len(rows), 144))

    columns = {"observations": table.Column((4_000_000, 144), np.dtype(np.float32), read)}
    assert table.whole("large.npz", columns, "observations").size == 576_000_000


def test_a_lost_zarr_chunk_and_an_unknown_codec_are_reported(tmp_path, caplog):
    root = writers.write_zarr(tmp_path)
    (root / "data/action/1.0").unlink()
    metadata = json.loads((root / "data/img/.zarray").read_text())
    metadata["compressor"] = {"id": "imagecodecs_jpegxl"}
    (root / "data/img/.zarray").write_text(json.dumps(metadata))
    with pytest.raises(iw.InputError, match=r"'img' uses a codec.*imagecodecs_jpegxl"):
        iw.load_dataset(root)
    iw.load_dataset(root, ["state"])
    assert "'action' lacks chunks" in caplog.text


def test_a_robomimic_column_of_another_length_is_refused(tmp_path):
    path = replace_column(writers.write_robomimic(tmp_path), "data/demo_2/obs/object", ROWS)
    with pytest.raises(iw.InputError, match=r"'obs/object' has shape \[54\] in demo_2"):
        iw.load_dataset(path, ["state"])


@pytest.mark.parametrize("name", ["pixels", "front"])
def test_frames_that_cannot_be_opened_do_not_leave_a_dataset_of_states(tmp_path, name):
    with h5py.File(path := writers.hdf5(tmp_path), "r+") as file:
        del file["pixels"]
        file[name] = h5py.ExternalLink("frames.h5", "/pixels")
    with pytest.raises(iw.InputError, match=f"'{name}' links to frames.h5"):
        iw.load_dataset(path)
    assert list(iw.load_dataset(path, ["state"]).describe()["unreadable_columns"]) == [name]


def test_virtual_frames_without_their_source_are_refused(tmp_path):
    layout = h5py.VirtualLayout(FRAMES.shape, np.uint8)
    layout[:] = h5py.VirtualSource("frames.h5", "pixels", FRAMES.shape)
    with h5py.File(path := writers.hdf5(tmp_path), "r+") as file:
        del file["pixels"]
        file.create_virtual_dataset("pixels", layout)
    with pytest.raises(iw.InputError, match=r"'pixels' is stored in frames\.h5"):
        iw.load_dataset(path)


def test_lance_frames_are_found_under_any_name(tmp_path):
    images = [writers.encoded(frame, "PNG") for frame in FRAMES]
    columns = {"episode_idx": EPISODE, "action": writers.lists(ACTIONS), "front": images}
    writers.lance.write_dataset(pa.table(columns | {"state": STEP}), tmp_path / "data.lance")
    assert_whole(iw.load_dataset(tmp_path / "data.lance"))


def test_an_hdf5_file_that_another_program_holds_open_is_read(tmp_path):
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    command = [sys.executable, "-c", code, path := writers.hdf5(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert_whole(iw.load_dataset(path))
        writer.communicate(b"\n")


def test_integer_actions_are_read_unless_they_may_be_classes(tmp_path, capsys):
    ticks = np.int16(2048 + 1000 * ACTIONS)
    dataset = iw.load_dataset(replace_column(writers.hdf5(tmp_path), "action", ticks))
    np.testing.assert_array_equal(dataset.taken(), ticks[~IS_LAST])
    path = writers.write_d4rl(tmp_path, actions=ROWS % 4)
    with pytest.raises(iw.InputError, match=r"from 0 to 3.*continuous_actions=True"):
        iw.load_dataset(path)
    parse(Inspect, ["inspect", str(path), "--continuous_actions", "--json"]).execute()
    assert json.loads(capsys.readouterr().out)["action_max"] == [3]


def test_a_finite_bound_holds_beside_an_infinite_one():
    arrays = {"actions": writers.episodes(ACTIONS), "state": writers.episodes(STATES)}
    dataset = iw.make_dataset(**arrays, low=[0.1, -np.inf], high=[np.inf, 3])
    np.testing.assert_allclose(dataset.bounds, [[0.1, -0.52], [0.52, 3]], rtol=1e-6)


class Replay(gymnasium.Env):
    """Repeats one observation."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, observation_space):
        self.observation_space = observation_space
        observation_space.seed(0)
        self.observation = observation_space.sample()

    def reset(self, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


def write_minari(directory, monkeypatch, env, storage):
    def repeat(value):
        is_nested = isinstance(value, dict)
        return {k: repeat(x) for k, x in value.items()} if is_nested else np.stack([value] * 3)

    flags = {"rewards": [0.0] * 2, "terminations": [False] * 2, "truncations": [False] * 2}
    buffer = EpisodeBuffer(observations=repeat(env.observation), actions=ACTIONS[:2], **flags)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(directory))
    with warnings.catch_warnings(action="ignore"):  # It asks for an author.
        minari.create_dataset_from_buffers(
            "data-v0",
            [buffer],
            observation_space=env.observation_space,
            action_space=env.action_space,
            data_format=storage,
        )
    return directory / "data-v0"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["achieved_goal", "desired_goal", "observation"], ["observation", "achieved_goal"]),
        (["goal", "state"], ["state"]),
        (["goal_position", "position", "to_target", "velocity"], ["position", "velocity"]),
    ],
)
def test_readers_and_gymnasium_select_the_same_state(
    tmp_path, monkeypatch, caplog, names, expected
):
    env = Replay(spaces.Dict({name: spaces.Box(-9, 9, (2,)) for name in names}))
    state = np.concatenate([env.observation[name] for name in expected])
    dataset = iw.load_dataset(write_minari(tmp_path, monkeypatch, env, "hdf5"))
    np.testing.assert_array_equal(dataset.states[0], state)
    task = iw.envs.from_gymnasium(env)
    np.testing.assert_array_equal(task.see(env.observation, ["state"])["state"], state)
    assert all(caplog.text.count(name) == 2 for name in set(names) - set(expected))


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_keeps_binary_and_discrete_entries(tmp_path, monkeypatch, storage):
    entries = {"contacts": spaces.MultiBinary([2, 2]), "gears": spaces.MultiDiscrete([5, 7])}
    env = Replay(spaces.Dict(entries | {"position": spaces.Box(-1, 1, (2,))}))
    dataset = iw.load_dataset(write_minari(tmp_path, monkeypatch, env, storage))
    expected = np.concatenate([np.ravel(value) for value in env.observation.values()])
    np.testing.assert_array_equal(dataset.states[0], expected)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1)])
def test_float_frames_from_gymnasium_are_collected_as_frames(tmp_path, low, high):
    env = Replay(spaces.Box(low, high, (3, 16, 32)))
    task = iw.envs.from_gymnasium(env, max_steps=2)
    expected = 255 * (env.observation.transpose(1, 2, 0) - low) / (high - low)
    np.testing.assert_allclose(task.see(env.observation, ["pixels"])["pixels"], expected, atol=0.51)
    iw.collect(task, 1, tmp_path / "data.h5", image_size=16)
    dataset = iw.load_dataset(tmp_path / "data.h5")
    assert list(dataset.describe()["frame_shape"]) == [16, 16, 3] and task.observed == ["pixels"]
    assert dataset.aspect_ratios == [1, 2]


def test_16_bit_depth_needs_a_range_and_does_not_block_other_columns(tmp_path):
    depth = np.uint16(FRAMES[..., 0]) * 10 + 500
    images = [{"bytes": writers.encoded(frame, "PNG"), "path": ""} for frame in depth]
    broken = [{"bytes": b"raw depth", "path": ""}] * len(ROWS)
    root = writers.lerobot(tmp_path, "v3.0", **{DEPTH: images, "raw_depth": broken})
    features = {name: {"dtype": "image", "shape": [32, 48, 1]} for name in (DEPTH, "raw_depth")}
    edit_info(root, lambda info: info.update(features=features | info["features"]))
    assert_whole(iw.load_dataset(root))
    with pytest.raises(iw.InputError, match=f"{DEPTH}.*uint16.*pixel_range"):
        iw.load_dataset(root, [DEPTH])
    assert_whole(iw.load_dataset(root, [DEPTH], pixel_range=(500, 3050)))


def test_lerobot_reads_the_episodes_that_remain(tmp_path, caplog):
    root = writers.lerobot(tmp_path, "v2.1")
    (root / "data/chunk-000/episode_000001.parquet").unlink()
    dataset = iw.load_dataset(root)
    assert dataset.lengths.tolist() == [9, 2, 12] and "total_frames=54" in caplog.text
    np.testing.assert_allclose(dataset.read_frames(2, slice(None)), FRAMES[-12:] + 0.0, atol=1.5)
    assert dataset.table.fps == FPS


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_timestamps_may_drift_and_video_may_be_grey(tmp_path, version):
    root = writers.lerobot(tmp_path, version, timestamp=1.7e9 + STEP / (0.9 * FPS))
    assert_whole(iw.load_dataset(root))
    edit_info(root, lambda info: info["features"][CAMERA].update(shape=[32, 48, 1]))
    assert_whole(iw.load_dataset(root))


def test_lerobot_rows_at_half_the_video_rate_follow_their_timestamps(tmp_path):
    root = writers.lerobot(tmp_path, "v2.1", timestamp=2 * STEP / FPS)
    for path, frames in zip(sorted(root.rglob("*.mp4")), writers.episodes(FRAMES), strict=True):
        writers.film(path, np.repeat(frames, 2, axis=0))
    assert_whole(iw.load_dataset(root))


@pytest.mark.parametrize("has_to_timestamp", [True, False])
def test_a_short_video_is_not_filled_from_the_next_episode(tmp_path, has_to_timestamp):
    root = writers.lerobot(tmp_path, "v3.0")
    writers.film(next(root.rglob("file-000.mp4")), np.delete(FRAMES[:40], [7, 8], axis=0))
    index = pq.read_table(path := root / "meta/episodes/chunk-000/file-000.parquet").to_pydict()
    index[f"videos/{CAMERA}/from_timestamp"][1] = 7 / FPS
    if has_to_timestamp:
        index[f"videos/{CAMERA}/to_timestamp"] = np.array([7, 38, 2, 14]) / FPS
    pq.write_table(pa.table(index), path)
    with pytest.raises(iw.InputError, match=r"has 7 frames.*episode 0 has 9 rows"):
        iw.load_dataset(root).read_frames(0, slice(None))


def test_every_frame_of_an_hevc_video_is_read(tmp_path):
    root = writers.lerobot(tmp_path, "v2.1")
    options = {"x265-params": "keyint=8:min-keyint=8:bframes=3:b-adapt=0:lossless=1:log-level=none"}
    frames = FRAMES[FIRSTS[1] : FIRSTS[2]]
    writers.film(next(root.rglob("episode_000001.mp4")), frames, "libx265", options)
    dataset = iw.load_dataset(root)
    actual = [dataset.read_frames(1, slice(step, step + 1))[0] for step in range(len(frames))]
    np.testing.assert_allclose(actual, frames + 0.0, atol=1.5)


@pytest.mark.parametrize("name", ["lerobot-2", "lerobot-3", "minari-parquet", "lance", "zarr-2"])
def test_directories_as_macos_and_windows_copy_them_are_read(tmp_path, name):
    root = writers.WRITERS[name](tmp_path)
    for path in [x for x in root.rglob("*") if x.is_file()]:
        path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07 AppleDouble")
        path.with_name(".DS_Store").write_bytes(b"\x00")
        if path.suffix == ".parquet":
            for suffix in (" copy", " (1)", " - Copy (2)"):
                shutil.copy(path, path.with_stem(path.stem + suffix))
    if name.startswith("lerobot"):
        edit_info(root, lambda info: info.update(video_path=info["video_path"].replace("/", "\\")))
    assert_whole(iw.load_dataset(root))
    assert_whole(iw.load_dataset(tmp_path))  # As an archive unpacks it.


def test_a_file_is_recognized_by_its_contents(tmp_path):
    for name in ("DATA.NPZ", "data.npz.zip", "data.npz copy"):
        assert_whole(iw.load_dataset(shutil.copy(writers.ogbench(tmp_path), tmp_path / name)))


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("lerobot-3", "*.parquet"),
        ("lerobot-3", "*.mp4"),
        ("hdf5", "*.h5"),
        ("ogbench", "*.npz"),
        ("minari-hdf5", "*.hdf5"),
        ("lance", "*.manifest"),
        ("zarr-2", "*.0"),
    ],
)
def test_git_lfs_pointers_are_named(tmp_path, name, pattern):
    path = writers.WRITERS[name](tmp_path)
    for file in tmp_path.rglob(pattern):
        file.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(iw.InputError, match=rf"\{pattern[1:]}.* is a Git LFS pointer"):
        iw.load_dataset(path)


def test_errors_in_info_json_name_it_and_the_field(tmp_path):
    root = writers.lerobot(tmp_path, "v2.1")
    original = (root / "meta/info.json").read_text()
    for edit, message in [
        (lambda info: info.pop("features"), "'features' is missing"),
        (lambda info: info.update(fps=0), "'fps' has the invalid value 0"),
        (lambda info: info.pop("chunks_size"), "'chunks_size' is missing"),
        (lambda info: info.update(video_path="{camera}.mp4"), "video_path"),
        (lambda info: info["features"][CAMERA].update(shape=[48, 32, 3]), r"\[48, 32, 3\]"),
        (lambda info: info["features"][CAMERA].update(dtype="image"), "declares column"),
    ]:
        edit_info(root, edit)
        with pytest.raises(iw.InputError, match=rf"info\.json.*{message}") as caught:
            iw.load_dataset(root)
        assert "malformed" not in str(caught.value)
        (root / "meta/info.json").write_text(original)
    edit_info(root, lambda info: info.pop("total_frames"))
    assert_whole(iw.load_dataset(root))


def test_intact_files_are_not_called_malformed(tmp_path):
    (tmp_path / "log.csv").write_text("time,action\n0,1\n")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["joints"] = STATES
    root = writers.lerobot(tmp_path, "v2.1")
    shutil.rmtree(root / "videos")
    for path, message in [
        (tmp_path / "log.csv", "is not a dataset"),
        (tmp_path / "other.h5", "unknown HDF5 layout.*joints.*make_dataset"),
        (root, r"episode_000003\.mp4.*does not exist"),
    ]:
        with pytest.raises(iw.InputError, match=message) as caught:
            iw.load_dataset(path)
        assert "malformed" not in str(caught.value).replace(str(tmp_path), "")
