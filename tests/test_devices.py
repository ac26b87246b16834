"""Four simulated devices, and two local processes, against one device."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from conftest import TINY

import imwm_jax as iw

pytestmark = pytest.mark.usefixtures("unoptimised")

FLAGS = [f"--{name}={value}" for name, value in TINY.items()]
VIT = "--size=paper --image_size=16 --patch=8 --vit_width=64 --vit_depth=1 --depth=1 --heads=2"
VIT += " --mlp_size=16 --projector_size=16 --latent_size=8 --width=16 --horizon=2"
VIT += " --encoder_batch=40 --encoder_steps=3 --predictor_steps=2 --intuition_steps=2"
VIT += " --proposal_steps=2"


def together(*commands, devices):
    """Runs Python once for each command, all at once."""
    env = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    running = [
        subprocess.Popen([sys.executable, *map(str, c)], env=env, stderr=subprocess.PIPE, text=True)
        for c in commands
    ]
    try:
        for process in running:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in running:
            process.kill()


def on_two_hosts(*arguments):
    with socket.socket() as probe:
        probe.bind(("localhost", 0))
        cluster = [f"--coordinator=localhost:{probe.getsockname()[1]}", "--processes=2"]
    together(
        *(["-m", "imwm_jax", *arguments, *cluster, f"--process={i}"] for i in (0, 1)), devices=2
    )


def assert_same_curves(found, expected):
    for stage, curves in expected.record["curves"].items():
        for name, values in curves.items():
            ours = found.record["curves"][stage][name]
            if name == "information":  # It crosses 0, so compare the loss that it is 1 less.
                ours, values = 1 - np.array(ours), 1 - np.array(values)
            if stage == "encoder":  # Later stages start from what the earlier ones rounded.
                np.testing.assert_allclose(ours[:2], values[:2], 2e-3, 1e-4)
            np.testing.assert_allclose(ours, values, 0.02, 1e-3)  # Adam magnifies rounding.


def test_sharded_candidates_give_the_same_plan():
    code = """
import jax, numpy as np, imwm_jax as iw
from imwm_jax.planning.planner import _plan
agent, env, key = iw.load("two_room"), iw.envs.make("two_room"), jax.random.key(0)
start, goal = (agent.encode(env.render(env.from_vector(x))) for x in ([85, 70], [135, 45]))
one = agent.planner("imwm", solver=iw.solvers.cem(101, 3))
four = one.replace(chunk=10).sharded()
assert "all-gather" in _plan.lower(four, key, start, goal, None).compile().as_text()
np.testing.assert_allclose(four(key, start, goal).actions, one(key, start, goal).actions, atol=1e-4)
starts, goals = np.stack([start, goal, start]), np.stack([goal, start, 0 * goal])
np.testing.assert_allclose(*(p.batch(key, starts, goals).actions for p in (four, one)), atol=1e-4)
"""
    together(["-c", code], devices=4)


@pytest.mark.slow
def test_two_hosts_train_what_one_device_does(demonstrations, tiny_run, tmp_path):
    on_two_hosts("train", f"--data={demonstrations}", f"--out={tmp_path}", *FLAGS)
    found, expected = iw.load(tmp_path), iw.load(tiny_run)
    assert_same_curves(found, expected)
    assert found.record["held_out"] == pytest.approx(expected.record["held_out"], rel=0.01)


@pytest.mark.slow
def test_two_hosts_play_the_episodes_of_one_device(two_room, tmp_path):
    on_two_hosts(
        "eval", "--checkpoint=two_room", "--planners=proposal", "--episodes=10", f"--out={tmp_path}"
    )
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["machine"]["devices"] == 4
    for name, score in iw.evaluate(two_room, ["proposal"], episodes=10)["planners"].items():
        found = results["planners"][name]["records"]
        for ours, theirs in zip(score["records"], found, strict=True):
            assert ours == pytest.approx(theirs, abs=0.2)


@pytest.mark.slow
def test_sigreg_and_batch_statistics_see_all_devices(demonstrations, tmp_path):
    for count in (1, 4):
        train = ["-m", "imwm_jax", "train", f"--data={demonstrations}", *VIT.split()]
        together([*train, f"--out={tmp_path / str(count)}"], devices=count)
    found, expected = iw.load(tmp_path / "4"), iw.load(tmp_path / "1")
    assert_same_curves(found, expected)
    assert not np.allclose(expected.model.encoder.net.head.norm.variance[...], 1, atol=0.1)
