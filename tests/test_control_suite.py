"""The Control Suite's tasks in MJX. Each compiles for long, so they have a file of their own."""

import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.core import reward_config

pytestmark = pytest.mark.usefixtures("unoptimised")

BRIEF = {"steps": 48, "warmup": 16, "envs": 1, "batch": 8, "latent_size": 8, "width": 8}
BRIEF |= {"samples": 6, "policy_samples": 1, "elites": 2, "iterations": 1, "horizon": 2}
SIZES = {"cheetah_run": 6, "walker_run": 6, "hopper_hop": 4, "cup_catch": 2, "finger_spin": 2}


@pytest.mark.slow
@pytest.mark.parametrize("task", SIZES)
def test_a_task_trains_for_a_short_while(task, tmp_path):
    agent = iw.train_online(task, tmp_path, **BRIEF)
    first, last = agent.record["curve"]
    assert last["planning"] and 0 < last["losses"]["value"] < first["losses"]["value"]
    assert agent.model.space.size == SIZES[task] and np.isclose(agent.model.discount, 0.99)
    full = reward_config.recipe(task, "5m", {})
    assert (full.steps, full.samples, full.latent_size, full.critics) == (400_000, 512, 512, 5)
