"""A setting is honored or refused, never ignored."""

import gymnasium
import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.runtime import folders

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize(
    "setting",
    [{"predictor_steps": 5}, {"encoder_steps": 5}, {"size": "paper"}, {"diffusion_steps": 5}],
    ids=lambda setting: next(iter(setting)),
)
def test_settings_of_a_stage_that_does_not_run_are_refused(setting, demonstrations, tmp_path):
    with pytest.raises(iw.InputError, match=f"{next(iter(setting))}=.* would have no effect"):
        iw.train(demonstrations, tmp_path, base="two_room", **setting)


def test_a_checkpoint_is_not_evaluated_on_another_task(two_room):
    for job in (iw.evaluate, iw.diagnose):
        with pytest.raises(iw.InputError, match=r"task='push_t' differs .* task='two_room'"):
            job(two_room, task="push_t")


@pytest.mark.parametrize("source", [{"task": "wall"}, {"base": "wall"}], ids=["task", "base"])
def test_a_datasets_bounds_hold_beside_those_of_a_task_or_base(source, tmp_path, monkeypatch):
    def report_settings(out, settings, overwrite):
        raise InterruptedError(settings["low"], settings["high"])

    monkeypatch.setattr(folders, "claim_training", report_settings)
    rows = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 41, 2))
    data = iw.make_dataset(actions=rows[:, 1:], state=rows, low=[-0.5, -3], high=[3, 0.5])
    with pytest.raises(InterruptedError) as stopped:
        iw.train(data, tmp_path, **source)
    assert stopped.value.args == ([-0.5, -1], [1, 0.5])


def test_a_task_steps_in_float32_with_x64_enabled():
    key, env = jax.random.key(0), iw.envs.make("two_room")
    with jax.enable_x64(True):
        assert env.step(key, env.reset(key)[0], env.high)[0].vector.dtype == np.float32


@pytest.mark.slow
def test_evaluation_works_with_x64_enabled(two_room):
    with jax.enable_x64(True):
        scores = iw.evaluate(two_room, ["proposal"], episodes=4)["planners"]
    assert scores["proposal"]["success"] > scores["noop"]["success"]


def test_an_environment_that_cannot_render_raises_input_error(tmp_path):
    class NoDisplay(gymnasium.Wrapper):
        def render(self):
            raise RuntimeError("an OpenGL platform library has not been loaded")

    env = NoDisplay(gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
    with pytest.raises(iw.InputError, match=r"OpenGL.*MUJOCO_GL.*image_size=0"):
        iw.collect(env, 1, tmp_path / "data.h5")
