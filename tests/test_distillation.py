"""`imwm distill`, and the planner that searches with its student."""

import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax.cli.commands import Distill
from imwm_jax.cli.main import parse
from imwm_jax.planning.planner import Surrogate
from imwm_jax.runtime import distillation

KEY = jax.random.key(0)
SETTINGS = {"width": 16, "rollouts": 1024, "steps": 400}


@pytest.fixture(scope="module")
def small_calls():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "SEARCHES_PER_CALL": 32,
            "HELD_OUT_SEARCHES": 32,
            "ROUND_COUNT": 2,
        }.items():
            patch.setattr(distillation, name, value)
        yield


@pytest.fixture(scope="module")
def distilled_run(demonstrations, tmp_path_factory, small_calls):
    out = tmp_path_factory.mktemp("distilled")
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    flags += ["--checkpoint=two_room", f"--data={demonstrations}", f"--out={out}"]
    parse(Distill, ["distill", *flags]).execute()
    return out


def test_student_imitates_teacher_and_leaves_it_unchanged(distilled_run, two_room):
    agent = iw.load(distilled_run)
    errors = agent.record["distillation"]["held_out"]
    assert errors["student_error"] < 0.2 * errors["copy_last_error"]
    chex.assert_trees_all_equal(
        *(jax.tree.leaves(model.replace(student=None)) for model in (agent.model, two_room.model))
    )
    assert (
        json.loads((distilled_run / "checkpoint/manifest.json").read_text())["config"][
            "student_width"
        ]
        == 16
    )


def test_plan_has_teachers_cost(distilled_run):
    agent, env = iw.load(distilled_run), iw.envs.make("two_room")
    start, goal = (agent.encode(env.render(env.from_vector(x))) for x in ([60, 70], [85, 130]))
    plan = agent.planner("distilled")(KEY, start, goal)
    candidates = jnp.stack([plan.actions, jnp.zeros_like(plan.actions)])
    cost, idle_cost = agent.planner("world_model").score(start, goal, candidates).cost
    np.testing.assert_allclose(plan.cost, cost, rtol=1e-2)
    assert plan.feasible and cost < 0.1 * idle_cost


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: iw.safety.cautious(x, jitter=0.1)])
def test_true_model_chooses_among_surrogate_minima(wrap):
    # The surrogate cannot tell the sign of an action, so its searches end near -0.5 and 0.5.
    def cost(states, actions, goal):
        return jnp.sum((states - goal) ** 2)

    solver = iw.solvers.cem(16, 6, 2)
    planner = iw.make_planner(lambda x, a: -a, cost, horizon=1, low=[-1], high=[1], solver=solver)
    surrogate = Surrogate(Partial(lambda start, actions: jnp.abs(actions)), search_count=12)
    plan = wrap(planner.replace(surrogate=surrogate))(KEY, jnp.zeros(1), 0.5)
    assert abs(plan.actions[0, 0] + 0.5) < 0.02
    np.testing.assert_allclose(plan.cost, (plan.actions[0, 0] + 0.5) ** 2, atol=1e-9)


@pytest.mark.slow
def test_interrupted_distillation_resumes_to_same_weights(
    distilled_run, demonstrations, tmp_path, monkeypatch
):
    def interrupt(stage, *arguments):
        if stage.name == "student_2":
            raise KeyboardInterrupt
        return fit(stage, *arguments)

    fit = distillation.fit
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(distillation, "fit", interrupt)
        iw.distill("two_room", demonstrations, tmp_path, **SETTINGS)
    resumed = iw.distill("two_room", demonstrations, tmp_path, **SETTINGS)
    chex.assert_trees_all_equal(resumed.model.student, iw.load(distilled_run).model.student)


def test_invalid_input_raises_input_error(distilled_run, demonstrations, two_room, tmp_path):
    with pytest.raises(iw.InputError, match="imwm distill"):
        two_room.planner("distilled")
    with pytest.raises(iw.InputError, match="width must be"):
        iw.distill(two_room, demonstrations, tmp_path, width=0)
    with pytest.raises(iw.InputError, match="GiB of labels"):
        iw.distill("cube", demonstrations, tmp_path, rollouts=2**24)
    with pytest.raises(iw.InputError, match="reaches goals"):
        iw.distill("glasses", demonstrations, tmp_path)
    assert not list(tmp_path.iterdir())
    copy = shutil.copytree(distilled_run, tmp_path / "copy")
    with pytest.raises(iw.InputError, match="lies where training writes"):
        iw.distill(copy, demonstrations, copy, overwrite=True)
    with pytest.raises(iw.InputError, match="other settings"):
        iw.distill(two_room, demonstrations, copy, **SETTINGS | {"width": 8})
