"""Every reader gives the same episodes, and refuses what is not whole."""

import json
import sys
import zipfile

import h5py
import numpy as np
import pytest
import writers
from writers import ACTIONS, EPISODE, FIRSTS, FRAMES, LENGTHS, STATES, STEP, WRITERS, episodes

import imwm_jax as iw
from imwm_jax.data.table import joined

TAKEN = np.delete(ACTIONS, FIRSTS + LENGTHS - 1, axis=0)


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    (tmp_path / "my data é").mkdir()
    return WRITERS[request.param](tmp_path / "my data é")


def assert_whole(dataset):
    assert dataset.lengths.tolist() == LENGTHS.tolist()
    np.testing.assert_array_equal(dataset.taken(), TAKEN)
    for episode, frames in enumerate(episodes(FRAMES.astype(int))):
        for steps in (slice(None), slice(1, None, 5), slice(-1, None)):
            np.testing.assert_allclose(dataset.read_frames(episode, steps), frames[steps], atol=1.5)


def test_a_format_gives_the_episodes_that_were_written(path):
    dataset = iw.load_dataset(path)
    assert_whole(dataset)
    assert json.loads(json.dumps(dataset.describe()))["transitions"] == len(TAKEN)
    assert dataset.states.shape == (len(STATES), 0)  # Unasked, a model sees frames alone.
    both = iw.load_dataset(path, ["pixels", "qpos" if path.stem == "flat" else "state"])
    np.testing.assert_array_equal(both.states, STATES)
    assert both.camera == dataset.camera and both.digest != dataset.digest


def test_damage_gives_a_message_or_a_dataset(path):
    files = [x for x in (sorted(path.rglob("*")) if path.is_dir() else [path]) if x.is_file()]
    rng, refused = np.random.default_rng(0), 0
    for file in rng.choice(files, 12):
        content = file.read_bytes()
        file.write_bytes(content[: rng.integers(len(content))])
        try:
            assert_whole(iw.load_dataset(path))  # Not every file of a folder is needed.
        except iw.InputError as error:
            assert str(path) in str(error)
            refused += 1
        file.write_bytes(content)
    assert refused


@pytest.mark.parametrize(
    ("name", "transitions"),
    [("two_room_swm.h5", 105), ("two_room_swm_pypi.h5", 99), ("two_room_swm.lance", 105)],
)
def test_files_of_stable_worldmodel_open(reference, name, transitions):
    dataset = iw.load_dataset(reference(name), ["pixels", "state"])
    assert (len(dataset.lengths), len(dataset.taken())) == (6, transitions)
    # The dot is where the state says, and the actions lead from each state to the next.
    frames, states = dataset.read_frames(4, slice(None)), dataset.states[dataset.rows([4])]
    redness = (frames[..., 0].astype(int) - frames[..., 1]).reshape(len(frames), -1)
    assert (
        np.abs(3.5 * np.transpose(divmod(redness.argmax(axis=1), 64))[:, ::-1] - states).max() < 6
    )
    moves = 5 * dataset.actions[dataset.rows([4])][:-1]
    assert np.median(np.abs(np.diff(states, axis=0) - moves)) < 1e-3


def test_a_file_of_states_is_observed_as_such(tmp_path):
    dataset = iw.load_dataset(writers.ogbench(tmp_path, observations=STATES))
    assert dataset.camera is None and dataset.observations == ["observations"]
    np.testing.assert_array_equal(dataset.states, STATES)


def test_minari_keeps_the_order_of_its_space(tmp_path):
    names = iw.load_dataset(writers.minari_dataset(tmp_path, "hdf5")).describe()["columns"]
    assert [name.split("/")[-1] for name in names] == ["camera", "observation", "goal", "actions"]


def test_frames_never_pass_for_state_and_an_unused_column_may_be_broken(tmp_path):
    with pytest.raises(iw.InputError, match=r"no column 'state'.*qpos"):
        iw.load_dataset(writers.ogbench(tmp_path), ["state"])
    path = writers.lance_table(tmp_path, force=[None] + [[1.0]] * (len(STEP) - 1))
    assert_whole(iw.load_dataset(path))
    with pytest.raises(iw.InputError, match="'force' has rows that are null"):
        iw.load_dataset(path, ["force"])


def test_one_changed_pixel_changes_the_digest():
    frames = np.zeros((2, 1, 5000, 2, 2, 3), np.uint8)
    frames[1, 0, 1, 0, 0, 0] = 1
    made = [iw.make_dataset(actions=np.ones((1, 5000, 1)), pixels=x) for x in frames]
    assert made[0].digest != made[1].digest


def test_arrays_may_keep_or_lack_the_last_action():
    for actions in (episodes(ACTIONS), [x[:-1].tolist() for x in episodes(ACTIONS)]):
        assert_whole(iw.make_dataset(actions=actions, pixels=episodes(FRAMES)))
    stacked = iw.make_dataset(
        actions=np.ones((3, 7, 1)), state=np.ones((3, 8, 4)), low=[0], high=[2]
    )
    assert stacked.lengths.tolist() == [8] * 3 and stacked.bounds == (0, 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": ACTIONS}, "'actions' has 54 episodes"),
        ({"actions": [x[2:] for x in episodes(ACTIONS)]}, r"'actions' has shape \[7, 2\]"),
        (
            {"state": episodes(np.where(STATES == 30, np.nan, 0))},
            "'state' is not finite at step 21",
        ),
        ({"pixels": episodes(FRAMES / 128 - 1)}, "'pixels' is float64.*pixel_range"),
        ({"state": None}, "Give pixels, state or both"),
        ({"low": [0], "high": [1]}, "bounds"),
    ],
)
def test_bad_arrays_are_named(changes, message):
    with pytest.raises(iw.InputError, match=message):
        iw.make_dataset(**{"actions": episodes(ACTIONS), "state": episodes(STATES)} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"episode_idx": EPISODE % 2}, "'episode_idx'.*out of order"),
        ({"step_idx": STEP + (STEP > 5)}, "'step_idx'.*missing"),
        ({"action": [[0.0], *ACTIONS[1:].tolist()]}, "'action' has rows that .* differ in length"),
        ({"action": [[0.0, None]] * len(STEP)}, "'action' is not finite at step 0"),
        ({"pixels": [b"text"] * len(STEP)}, "'pixels' has a row that starts with b'text'"),
        ({"pixels": [writers.encoded(np.zeros((1, 5000), "u1"), "PNG")] * len(STEP)}, "at most"),
    ],
)
def test_bad_tables_are_named(tmp_path, changes, message):
    with pytest.raises(iw.InputError, match=f"data.lance.*{message}"):
        iw.load_dataset(writers.lance_table(tmp_path, **changes))


def test_fuzzed_episode_indices_are_refused_or_read_rightly(tmp_path):
    path, rng, accepted = writers.hdf5(tmp_path), np.random.default_rng(0), 0
    odd = np.array([-1, 0, 1, 2, 9, 40, 53, 54, 2**62, -(2**63), 0.5, np.nan])
    for _ in range(150):
        order = rng.permutation(4)[: rng.integers(1, 5)]
        index = np.float64([LENGTHS[order], FIRSTS[order]])
        lengths, offsets = np.where(rng.random(index.shape) < 0.2, rng.choice(odd), index)
        with h5py.File(path, "r+") as file:
            del file["ep_len"], file["ep_offset"]
            file.update(ep_len=lengths, ep_offset=offsets)
        try:
            rows = iw.load_dataset(path, ["proprio"]).states[:, 2]
        except iw.InputError as error:
            assert "data.h5" in str(error) and "malformed" not in str(error)
            continue
        spans = [np.arange(a, a + n) for a, n in zip(offsets, lengths, strict=True)]
        assert rows.tolist() == np.concatenate(spans).tolist() and len(set(rows)) == len(rows)
        accepted += 1
    assert 30 < accepted < 130


def test_rows_are_read_across_any_parts():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = [*rng.integers(0, 6, 8), 1]
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes))
        rows = range(sum(sizes))[rng.integers(sum(sizes)) :: rng.integers(1, 9)]
        assert joined(sizes, lambda i, x, parts=parts: parts[i][x])(rows).tolist() == list(rows)


def test_an_array_that_declares_more_than_it_holds_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "big.npz", "w") as archive,
        archive.open("actions.npy", "w") as f,
    ):
        np.lib.format.write_array_header_1_0(
            f, {"descr": "<f4", "fortran_order": False, "shape": (2**40, 2)}
        )
    with pytest.raises(iw.InputError, match=r"big\.npz: column 'actions'.*declares"):
        iw.load_dataset(tmp_path / "big.npz")


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", terminals=[0, 1], actions=np.array([{}, {}]), observations=[0, 1])
    with pytest.raises(iw.InputError, match="'actions' is object"):
        iw.load_dataset(tmp_path / "a.npz")


def test_lerobot_reads_no_video_outside_its_folder(tmp_path):
    root = writers.lerobot(tmp_path, "v2.1")
    info = json.loads((root / "meta/info.json").read_text())
    (root / "meta/info.json").write_text(json.dumps(info | {"video_path": "../x.mp4"}))
    with pytest.raises(iw.InputError, match="outside the dataset"):
        iw.load_dataset(root)


def test_what_is_no_dataset_and_a_missing_package_are_named(tmp_path, monkeypatch):
    with pytest.raises(iw.InputError, match="is not a dataset"):
        iw.load_dataset(tmp_path)
    (tmp_path / "a.h5.zst").write_bytes(b"")
    with pytest.raises(iw.InputError, match="Unpack"):
        iw.load_dataset(tmp_path / "a.h5.zst")
    path = writers.lance_table(tmp_path)
    with pytest.raises(iw.InputError, match=r"no column 'pixles'.*pixels"):
        iw.load_dataset(path, ["pixles"])
    monkeypatch.setitem(sys.modules, "lance", None)
    with pytest.raises(iw.InputError, match=r"lance.*\[data\]"):
        iw.load_dataset(path)
