import shutil

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import imwm_jax as iw
from imwm_jax.control.memory import Remembering
from imwm_jax.core import files
from imwm_jax.core.actions import action_space
from imwm_jax.core.config import ModelConfig
from imwm_jax.data import hdf5
from imwm_jax.data.windows import windows
from imwm_jax.runtime.corpus import prepare
from imwm_jax.runtime.demonstrations import render

KEY = jax.random.key(0)


def test_stored_actions_replay_to_every_stored_state_and_frame(demonstrations):
    env = iw.envs.make("two_room")
    with h5py.File(demonstrations) as file:
        columns = {name: column[:] for name, column in file.items()}
    states, ends = columns["state"], columns["ep_offset"] + columns["ep_len"]
    moved = jax.vmap(lambda x, a: env.step(KEY, env.from_vector(x), a)[0].vector)
    inner = np.setdiff1d(np.arange(len(states)), ends - 1)
    np.testing.assert_allclose(
        moved(states, columns["action"])[inner], states[inner + 1], atol=1e-4
    )
    assert np.abs(columns["pixels"].astype(int) - render(env, states, 32)).max() <= 1
    assert np.isnan(columns["action"][ends - 1]).all()
    assert np.isnan(columns["reward"][columns["ep_offset"]]).all()
    assert np.flatnonzero(columns["terminated"] | columns["truncated"]).tolist() == list(ends - 1)
    assert len(ends) == 24 and ends[-1] == len(states)


@pytest.fixture
def edited(demonstrations, tmp_path):
    """Returns a copy of the demonstrations with one column changed, or removed by None."""

    def edit(column, change):
        path = shutil.copy(demonstrations, tmp_path / "edited.h5")
        with h5py.File(path, "r+") as file:
            values = change(file.pop(column)[:])
            if values is not None:
                file[column] = values
        return path

    return edit


def test_last_actions_are_dropped_by_position_and_unused_columns_ignored(demonstrations, edited):
    expected = iw.load_dataset(demonstrations).describe()
    assert (
        iw.load_dataset(edited("action", lambda a: np.nan_to_num(a, nan=7))).describe() == expected
    )
    assert iw.load_dataset(edited("state", lambda x: x * np.nan)).describe() == expected


def test_actions_outside_the_box_are_counted(edited):
    path = edited("action", lambda a: np.vstack([[1.5, 0.0], a[1:]]))
    assert iw.load_dataset(path).describe()["actions_outside_bounds"] == 1


@pytest.mark.parametrize(
    ("column", "change", "message"),
    [
        ("action", lambda a: None, "no column 'action'"),
        ("action", lambda a: a[:-1], "column 'action' has \\d+ rows"),
        ("action", lambda a: np.zeros(a.shape, int), "Discrete actions"),
        ("action", lambda a: np.vstack([a[:1], [np.nan, 0], a[2:]]), "step 1 of episode 0"),
        ("pixels", lambda x: x / 127 - 1, "pixel_range"),
        ("pixels", lambda x: x[..., :2], r"column 'pixels' has shape \[32, 32, 2\]"),
        ("ep_len", lambda n: n + 1, "'ep_len' and 'ep_offset'"),
        ("ep_offset", lambda n: 0 * n, "overlap"),
    ],
)
def test_bad_columns_are_named(edited, column, change, message):
    with pytest.raises(iw.InputError, match=f"edited.h5.*{message}"):
        iw.load_dataset(edited(column, change))


def test_truncated_files_are_refused(demonstrations, tmp_path):
    content = demonstrations.read_bytes()
    for size in np.random.default_rng(0).integers(0, len(content), 10):
        (tmp_path / "cut.h5").write_bytes(content[:size])
        with pytest.raises(iw.InputError, match="truncated or malformed"):
            iw.load_dataset(tmp_path / "cut.h5")


def test_a_huge_declared_column_is_refused_before_it_is_read(edited):
    path = edited("ep_len", lambda n: None)
    with h5py.File(path, "r+") as file:
        file.create_dataset("ep_len", (2**40,), np.int32, chunks=(1024,))
    with pytest.raises(iw.InputError, match="at most"):
        iw.load_dataset(path)


def test_a_failed_write_leaves_the_old_file(demonstrations, tmp_path):
    def batches():
        yield {"ep_len": np.array([3])}
        raise OSError("disk full")

    path = shutil.copy(demonstrations, tmp_path / "data.h5")
    with files.staged(path) as draft:
        shutil.copy(path, draft)
    draft.parent.mkdir()
    draft.write_text("Left by a process that never came to clean up.")
    with pytest.raises(OSError, match="disk full"):
        hdf5.write(path, batches(), {})
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == demonstrations.read_bytes()


def test_the_split_is_by_episode_and_keeps_short_ones(demonstrations):
    dataset = iw.load_dataset(demonstrations)
    corpus = prepare(dataset, ModelConfig(), seed=0)
    assert len(corpus.held_out)
    assert sorted([*corpus.train, *corpus.held_out]) == list(np.flatnonzero(dataset.lengths > 5))
    assert corpus.describe()["too_short"] == (dataset.lengths <= 5).sum()
    assert (dataset.lengths[corpus.train] <= 25).any()
    with pytest.raises(iw.InputError, match="0 episodes of 250 steps"):
        prepare(dataset, ModelConfig(horizon=50), seed=0)


@pytest.mark.parametrize("seed", range(3))
def test_no_window_spans_a_reset_or_uses_a_last_action(seed):
    lengths = np.random.default_rng(seed).integers(1, 20, 30)
    episode = np.repeat(np.arange(30.0), lengths)
    actions = episode[:, None] + 1
    actions[np.cumsum(lengths) - 1] = np.nan
    data = windows(episode, actions, lengths, history=3, block=2, horizon=3)
    assert len(data.starts) == np.maximum(lengths - 6, 0).sum()
    batch = jax.vmap(data.cut)(data.starts, data.firsts)
    own = batch.future[:, :1]
    assert (batch.future == own).all() and (batch.context.latents == own).all()
    assert (batch.blocks == own[..., None] + 1).all()
    assert ((batch.context.blocks == own[..., None] + 1) | (batch.context.blocks == 0)).all()


class Scripted(struct.PyTreeNode):
    """Plays given actions, and keeps the context that it was shown as its state."""

    actions: jax.Array

    def init(self, features):
        return None

    def step(self, key, state, features, goal, clock):
        return features, self.actions[clock]


@pytest.mark.parametrize("history", [1, 3, 5])
def test_the_history_online_equals_the_training_window(history):
    latents, actions = jax.random.normal(KEY, (2, 14, 2))
    space = action_space([-9, -9], [9, 9], mean=[0.3, -1], deviation=[2, 0.5])
    scores = space.to_blocks(actions, 1)
    data = windows(latents, scores, np.array([14]), history, block=2, horizon=1)
    controller = Remembering(Scripted(actions), space, history, block=2)
    state = controller.init(latents[0])
    for clock in range(12):
        state, _ = controller.step(KEY, state, latents[clock], None, clock)
        trained = data.cut(jnp.int32(clock), 0).context
        np.testing.assert_allclose(state.inner.flat(), trained.flat(), atol=1e-6)
