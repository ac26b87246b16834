"""The parts behind the recipes for objects: the palette encoder, and the proposal's timing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY

import imwm_jax as iw
from imwm_jax.core.context import Context
from imwm_jax.core.recipes import recipe
from imwm_jax.data.windows import windows
from imwm_jax.models.palette import fit_palette
from imwm_jax.runtime.demonstrations import render

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def encode():
    """Maps Push-T states to [N, block or pusher, 9], by a palette fitted on random ones."""
    env, rng = iw.envs.make("push_t"), np.random.default_rng(0)
    frames = render(env, np.float32(rng.uniform(60, 450, (64, 7))), 64) / 64
    background = jnp.median(frames, axis=0)
    palette = fit_palette(frames - background, background, 2, KEY)
    order, call = np.argsort(-palette.radii), jax.jit(jax.vmap(palette))
    return lambda x: 256 * call(render(env, x, 64) / 64 - background).reshape(-1, 2, 9)[:, order]


def test_a_turning_object_gives_a_smooth_loop(encode):
    states = np.float32([[450, 60, 256, 256, x, 0, 0] for x in np.arange(64) * np.pi / 32])
    shapes = np.asarray(encode(states))[:, 0, 3:]
    steps = np.linalg.norm(np.roll(shapes, 1, axis=0) - shapes, axis=1)
    assert steps.max() < 1.5 * np.median(steps)
    assert np.linalg.norm(shapes - np.roll(shapes, 32, axis=0), axis=1).min() > 2 * steps.max()


def test_a_small_object_is_placed_within_a_fraction_of_a_pixel_or_missed_calmly(encode):
    states = np.float32([[x, 250, 100, 20, 0, 0, 0] for x in [*np.linspace(100, 400, 63), 900]])
    pushers = np.asarray(encode(states))[:, 1]
    np.testing.assert_allclose(pushers[:-1, :2] + 256, states[:-1, :2], atol=2)  # A pixel is 8.
    assert np.abs(pushers[-1]).max() < 2


def test_overtime_stays_within_an_episode():
    lengths = np.array([5, 12, 7])
    data = windows(np.arange(24), np.zeros((24, 1)), lengths, history=1, block=2, horizon=2)
    drawn = jax.device_get(data.replace(overtime=2).sample(KEY, 300))
    starts, episodes = drawn.context.latents[:, 0], np.repeat(np.arange(3), lengths)
    np.testing.assert_array_equal(drawn.later, starts + 2 * drawn.wait)
    np.testing.assert_array_equal(episodes[drawn.later], episodes[starts])
    assert set(drawn.wait) == {2, 3, 4}


@pytest.mark.slow
def test_the_recipe_trains_and_takes_longer_for_a_goal_out_of_reach(demonstrations, tmp_path):
    parts = {"encoder": "palette", "latent_size": 9, "predictor": "gated", "history": 1}
    settings = TINY | parts | {"overtime": 3, "proposal_steps": 300}
    agent, env = iw.train(demonstrations, tmp_path, **settings), iw.envs.make("two_room")
    start, near, far = (agent.encode(env.render(env.from_vector([60, y]))) for y in (150, 146, 70))
    last_block = Context.begin(start, 1, 10).replace(age=20)
    proposal = agent.model.guide.proposal
    assert proposal.due(last_block, near, 5) == 1 and proposal.due(last_block, far, 5) > 3


@pytest.mark.parametrize(
    ("task", "encoder", "size"),
    [("cube", "palette", 45), ("cube", "keypoints", 16), (None, "palette", 27)],
)
def test_naming_an_encoder_gives_a_latent_size_that_suits_it(task, encoder, size):
    assert recipe(task, "small", {"encoder": encoder})[0].latent_size == size
