"""The `imwm` command, in a process of its own and outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from imwm_jax.core.manifest import SHIPPED

pytestmark = pytest.mark.usefixtures("unoptimised")

TINY = [
    "--image_size=32",
    "--width=16",
    *(f"--{stage}_steps=10" for stage in ("encoder", "predictor", "intuition", "proposal")),
]


def python(*arguments, cwd):
    headless = os.environ | {"MUJOCO_GL": "disable", "DISPLAY": ""}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=headless, capture_output=True, text=True)


@pytest.fixture
def imwm(tmp_path):
    def call(*arguments, fails=False):
        done = python(Path(sys.executable).with_name("imwm"), *map(str, arguments), cwd=tmp_path)
        assert (done.returncode != 0) == fails and "Traceback" not in done.stderr, done.stderr
        return done.stderr if fails else done.stdout

    return call


def test_run_writes_its_outputs_once(imwm, tmp_path):
    run = ["run", "--task=two_room", "--out=my run", "--demonstrations=16", *TINY]
    assert "proposal" in imwm(*run, "--episodes=8", "--planners=proposal")
    results = (tmp_path / "my run/results.json").read_text()
    assert json.loads(results)["planners"]["proposal"]["episodes"] == 8
    assert json.loads(results)["protocol"]["goal_offset"] == 25
    assert (tmp_path / "my run/report.html").exists()
    assert json.loads(imwm("inspect", "my run/checkpoint", "--json"))["format"] == 1

    assert "--overwrite" in imwm(*run, fails=True)
    assert "Unknown planner" in imwm(*run, "--overwrite", "--planners=fats", fails=True)
    assert (tmp_path / "my run/results.json").read_text() == results


def test_inspect_checks_a_checkpoint_without_jax(imwm, tmp_path):
    copy = shutil.copytree(SHIPPED / "two_room", tmp_path / "copy é")
    done = python("-X", "importtime", "-m", "imwm_jax", "inspect", copy, cwd=tmp_path)
    assert "task: two_room" in done.stdout and "tensorstore" in done.stderr
    assert "jaxlib" not in done.stderr
    max(copy.rglob("*"), key=lambda path: path.stat().st_size).write_bytes(b"")
    assert "damaged" in imwm("inspect", copy, fails=True)


def test_collect_inspect_train_and_eval(imwm, tmp_path):
    collect = ["collect", "--task=two_room", "--episodes=12", "--out=data/a.h5", "--seed=3"]
    imwm(*collect)
    assert "already exists" in imwm(*collect, fails=True)
    described = json.loads(imwm("inspect", "--json", "data/a.h5"))
    assert described["episodes"] == 12 and len(described["action_mean"]) == 2
    with h5py.File(tmp_path / "data/a.h5", "r+") as file:
        file["action"][0] = 1.5
    done = python("-m", "imwm_jax", "train", "--data=data/a.h5", "--out=data", *TINY, cwd=tmp_path)
    assert done.returncode == 0 and "1 actions lie outside" in done.stderr
    assert re.search(r"predictor: .*<\d\d:\d\d", done.stderr)  # The time that is left.
    imwm(
        "eval", "--checkpoint=data/checkpoint", "--planners=noop", "--protocol=paper", "--out=data"
    )
    results = json.loads((tmp_path / "data/results.json").read_text())
    assert results["planners"]["noop"]["success"] > 0  # `paper` keeps the solved pairs.


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rnu", "Did you mean 'run'"),
        ("run --task=two_rooms --out=o", "Did you mean 'two_room'"),
        ("run --task=two_room --out=o --episode=3", "episode"),
        ("run --task=two_room --out=o stray", "stray"),
        ("run --task=two_room --out=o --episodes=0", "episodes must"),
        ("run --task=two_room --out=o --protocol=easy", "Unknown protocol"),
        ("run --task=two_room", "--out"),
        ("train --data=absent.h5 --out=o", "absent.h5"),
        ("eval --checkpoint=absent --out=o", "No checkpoint"),
        ("import-lewm . --out=o --low=-1,-1 --high=1,1", "action_mean, action_std"),
        ("import-lewm . --out=o --low=a", "comma-separated numbers"),
        ("run --task=two_room --out=o --size=huge", "Unknown size"),
        ("run --task=two_room --out=o --processes=2", "--coordinator"),
        ("inspect absent", "Nothing at"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(imwm, tmp_path, arguments, message):
    assert message in imwm(*arguments.split(), fails=True)
    assert not list(tmp_path.iterdir())


def test_importing_has_no_side_effects(tmp_path):
    code = """
import os, sys, jax
from absl import flags
before = dict(os.environ), dict(jax.config.values), set(flags.FLAGS)
import imwm_jax as iw
assert before == (dict(os.environ), dict(jax.config.values), set(flags.FLAGS))
iw.make_planner, iw.solvers, iw.load, iw.envs.make("two_room")
assert not {"mujoco", "brax", "orbax.checkpoint"} & set(sys.modules)
assert not jax.live_arrays()
"""
    done = python("-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
