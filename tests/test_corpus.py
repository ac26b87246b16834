"""Statistics of columns, splits, and short episodes."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.core.config import ModelConfig
from imwm_jax.models.encoder import Encoder
from imwm_jax.models.predictor import rollout_loss
from imwm_jax.models.proposal import cloning_loss
from imwm_jax.runtime import clips
from imwm_jax.runtime.corpus import limit_horizon, prepare
from imwm_jax.runtime.scaling import scaling

RNG = np.random.default_rng(0)
ACTIONS = RNG.uniform(-1, 1, (30, 60, 2))
POSITIONS = RNG.uniform(-9, 9, (30, 1, 2)) + np.cumsum(ACTIONS, axis=1) - ACTIONS
SHAPE = ACTIONS.shape[:2]


def make_walks(lengths):
    """Returns episodes whose state and action are both the row's index."""
    rows = np.split(np.arange(sum(lengths), dtype=float)[:, None], np.cumsum(lengths)[:-1])
    return iw.make_dataset(actions=rows, state=rows)


def fit_scale(extra):
    dataset = iw.make_dataset(actions=ACTIONS, state=np.dstack([POSITIONS, extra]))
    dataset = dataset.repair_outliers()
    corpus = prepare(dataset, ModelConfig().observing(False, 3, {}), seed=0)
    return np.asarray(scaling(dataset.states[dataset.rows(corpus.train)], corpus)[1])


@pytest.mark.parametrize(
    "idle",
    [
        np.zeros(SHAPE),
        np.full(SHAPE, 2048),
        2048 + RNG.integers(-1, 2, SHAPE),
        2048 + RNG.integers(-1, 2, (30, 1)) + np.zeros(SHAPE),
        RNG.normal(0, 1e-3, SHAPE),
        1.57 + RNG.normal(0, 1e-4, SHAPE).cumsum(axis=1),
        2048 + np.repeat(RNG.integers(-1, 2, (30, 6)), 10, axis=1),
        np.where(np.arange(1800).reshape(SHAPE) == 99, 65535, 2048),
    ],
    ids=["zero", "constant", "jitter", "offsets", "noise", "drift", "flicker", "glitch"],
)
def test_an_idle_dimension_has_no_influence(idle, caplog):
    scale = fit_scale(idle)
    assert (20 / scale[2] == 0) and np.isfinite(scale[:2]).all()
    assert "ignoring column 'state', dimension 2" in caplog.text


@pytest.mark.parametrize(
    "signal",
    [
        np.roll(ACTIONS[..., 0], 1, axis=1),
        POSITIONS[..., 0] > 0,
        1e-5 * POSITIONS[..., 0],
        1e4 + POSITIONS[..., 0],
        np.arange(1800).reshape(SHAPE) > 1785,
    ],
    ids=["speed", "switch", "small", "offset", "rare"],
)
def test_a_real_signal_is_kept(signal, caplog):
    assert np.isfinite(fit_scale(signal)).all() and not caplog.text


def test_a_dimension_that_may_be_the_demonstrators_goal_is_reported(caplog):
    assert np.isfinite(fit_scale(np.broadcast_to(POSITIONS[:, -1:, 0], SHAPE))).all()
    assert "dimension 2, changes only between episodes" in caplog.text


@pytest.mark.parametrize("column", ["state", "actions"])
@pytest.mark.parametrize(
    ("value", "steps"), [(65535, [10]), (-999, [0, 1, 2]), (3e38, [4, 20, 40])]
)
def test_an_outlier_is_reported_and_sets_no_statistic(column, value, steps, caplog):
    arrays = {"actions": ACTIONS.copy(), "state": POSITIONS.copy()}
    expected = iw.make_dataset(**arrays)
    arrays[column][3, steps, 1] = value
    dataset = iw.make_dataset(**arrays)
    repaired = dataset.repair_outliers()
    for message in (caplog.text, *dataset.describe()["outliers"]):
        assert f"'{column}', dimension 1" in message and f"step {steps[0]} of episode 3" in message
    np.testing.assert_allclose(repaired.states.std(axis=0), expected.states.std(axis=0), rtol=0.01)
    np.testing.assert_allclose(repaired.taken().std(axis=0), ACTIONS.std(axis=(0, 1)), rtol=0.02)


def test_recurring_pulses_and_heavy_tails_are_not_outliers():
    pulses = np.arange(1800).reshape(SHAPE) % 150 == 7
    signals = np.dstack([pulses, RNG.lognormal(0, 1, SHAPE)])
    assert "outliers" not in iw.make_dataset(actions=signals, state=signals).describe()


@pytest.mark.parametrize(("period", "low"), [(4096, 0), (1024, -512), (360, -180)])
def test_ticks_and_degrees_that_wrap_are_encoded_without_a_jump(period, low):
    joint = np.rint(POSITIONS[..., 0] * period / 100) % period + low
    switch = (POSITIONS[..., 1] > 0) * (period - 1)
    dataset = iw.make_dataset(actions=ACTIONS, state=np.dstack([switch, joint]))
    assert dataset.find_periods() == {1: period}
    config = ModelConfig().observing(False, 2, dataset.find_periods())
    encoder = Encoder(None, 0, 1, 0, 1, 0, 2, config.angles, angle_periods=config.angle_periods)
    np.testing.assert_allclose(encoder([0, low]), encoder([0, low + period - 1]), atol=0.02)
    assert np.abs(encoder([0, low]) - encoder([0, low + period / 2])).max() == pytest.approx(2)


def test_an_action_that_never_varies_is_fixed_and_has_no_influence():
    actions = np.dstack([ACTIONS, np.full(SHAPE, 0.3)])
    dataset = iw.make_dataset(actions=actions, state=POSITIONS, low=[-1] * 3, high=[1] * 3)
    space = prepare(dataset, ModelConfig(), seed=0).space
    np.testing.assert_allclose([space.low, space.high], [[-1, -1, 0.3], [1, 1, 0.3]])
    scores = space.to_blocks(np.float32([[0.5, 0.5, 0.9]]), 1)[0]
    assert scores[2] == 0 and scores[0] > 0.5


@pytest.mark.parametrize("lengths", [[30] * 23, [30] * 9 + [12] * 4, [700], [200, 30, 12]])
def test_five_folds_hold_out_every_row_once(lengths):
    folds = [prepare(make_walks(lengths), ModelConfig(), 0, fold) for fold in range(1, 6)]
    rows = np.concatenate([corpus.dataset.rows(corpus.held_out) for corpus in folds])
    assert sorted(rows) == list(range(sum(lengths)))
    assert not any(set(corpus.train) & set(corpus.held_out) for corpus in folds)


@pytest.mark.parametrize("lengths", [[1000], [1000, 30]])
def test_one_recording_is_split_by_time(lengths):
    corpus = prepare(make_walks(lengths), ModelConfig(), seed=0)
    assert corpus.dataset.rows(corpus.held_out).tolist() == list(range(900, 1000))
    starts = np.asarray(corpus.windows(corpus.dataset.states, np.sort(corpus.train)).starts)
    assert starts[starts < 900].max() + 25 == 899


def test_a_long_recording_is_pooled_within_the_memory_limit(monkeypatch):
    monkeypatch.setattr(clips, "POOL_BYTES", 60 * 16 * 16 * 3)
    steps = np.arange(1000)
    frames = np.broadcast_to(np.uint8(steps % 251)[:, None, None, None], (1000, 16, 16, 3))
    dataset = iw.make_dataset(actions=[np.float32(steps[:, None])], pixels=[frames])
    corpus = prepare(dataset, ModelConfig(image_size=16), seed=0)
    source, covered = clips.Clips(corpus, horizon=1, batch=10**6, seed=0), set()
    for step in range(25):
        pool = jax.device_get(source(step))
        assert pool.observations.nbytes < 1.2 * clips.POOL_BYTES
        scores = pool.actions[pool.starts, 0]
        starts = np.rint(scores * float(corpus.space.deviation[0]) + float(corpus.space.mean[0]))
        np.testing.assert_array_equal(
            pool.observations[pool.starts + 1, 0, 0, 0], (starts + 5) % 251
        )
        covered |= set(starts)
    assert covered == set(range(895))


class Oracle:
    """Predicts and proposes exactly for `make_walks`, whose state rises by 5 in a block."""

    horizon, timing = 5, None

    def rollout(self, context, blocks):
        return context.now + 5.0 * jnp.arange(1, 6)[:, None]

    def __call__(self, context, goal, due):
        return jnp.broadcast_to(goal - context.now - 5 * due, (5,))


def test_short_episodes_train_the_goal_distances_that_they_hold():
    corpus = prepare(make_walks([30] * 3 + [18, 7, 5]), ModelConfig(), seed=0)
    complete = corpus.windows(corpus.dataset.states, corpus.train)
    windows = corpus.add_partial_windows(complete)
    assert len(windows.starts) - len(complete.starts) == 13 + 2
    assert corpus.describe()["too_short"] == 1

    @jax.jit
    def compute_errors(key):
        batch = windows.sample(key, 256)
        prediction = rollout_loss(Oracle(), batch, key)[1]["error"]
        cloning = cloning_loss(Oracle(), batch.replace(blocks=0 * batch.blocks), key)[0]
        return batch, prediction, cloning

    batch, prediction_error, cloning_error = compute_errors(jax.random.key(0))
    assert set(batch.length.tolist()) == {1, 2, 3, 5} and np.isfinite(batch.blocks).all()
    assert prediction_error == cloning_error == 0


def test_the_default_horizon_is_limited_to_what_the_episodes_hold():
    config = ModelConfig()
    assert limit_horizon(make_walks([30] * 5 + [12] * 20), config) == config
    assert limit_horizon(make_walks([17] * 20), config) == dataclasses.replace(config, horizon=3)


@pytest.mark.slow
def test_training_handles_an_idle_joint_a_glitch_and_wrapping_ticks(tmp_path):
    ticks = np.rint(40 * POSITIONS[..., 0]) % 4096
    state = np.dstack([ticks, POSITIONS[..., 1], np.full(SHAPE, 2048)])[:, :18]
    state[3, 10] = 65535
    steps = {"predictor_steps": 300, "intuition_steps": 5, "proposal_steps": 5}
    agent = iw.train(iw.make_dataset(actions=ACTIONS[:, :18], state=state), tmp_path, **steps)
    errors = agent.record["held_out"]
    assert errors["prediction_error"] < errors["copy_last_error"] / 2
    np.testing.assert_allclose(agent.encode([4095, 1, 2068]), agent.encode([0, 1, 2048]), atol=0.02)
