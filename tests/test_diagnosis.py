import copy
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.methods.privileged import oracle
from imwm_jax.runtime import probes
from imwm_jax.runtime.verdict import verdict

SMALL = {"episodes": 8, "samples": 40, "iterations": 4}


def faults(parts):
    return [part for part, finding in parts.items() if finding["at_fault"]]


@pytest.fixture(scope="module")
def healthy(two_room, tmp_path_factory):
    out = tmp_path_factory.mktemp("diagnosis")
    return iw.diagnose(two_room, out=out, **SMALL), out


def test_a_healthy_model_is_measured_and_shown(healthy, two_room):
    found, out = healthy
    assert json.loads((out / "diagnosis.json").read_text()) == found
    assert not {"encoder", "predictor"} & set(faults(found["verdict"]))
    assert found["probes"]["x"]["median_error"] < 1 and found["collapse"]["effective_rank"] > 2
    assert found["oracle_study"]["any_candidate"]["success"] >= 0.75
    sources = re.findall(r'src="([^;"]*)', (out / "diagnosis.html").read_text())
    assert set(sources) == {"data:image/svg+xml", "data:image/png"}
    with pytest.raises(iw.InputError, match="--overwrite"):
        iw.diagnose(two_room, out=out)


@pytest.mark.parametrize(("part", "others"), [("predictor", {"encoder"}), ("encoder", set())])
def test_a_broken_part_is_blamed(two_room, part, others):
    model = two_room.model
    broken = {
        "predictor": jax.tree.map(jnp.zeros_like, model.predictor),
        "encoder": model.encoder.replace(net=jax.tree.map(jnp.zeros_like, model.encoder.net)),
    }
    agent = two_room.replace(model=model.replace(**{part: broken[part]}))
    blamed = faults(iw.diagnose(agent, **SMALL)["verdict"])
    assert blamed[0] == part and not others & set(blamed)


@pytest.mark.parametrize(("part", "unfound", "ranks"), [("search", 4, []), ("cost", 0, [7] * 4)])
def test_the_oracle_study_tells_cost_from_search(healthy, part, unfound, ranks):
    found = copy.deepcopy(healthy[0])
    found["oracle_study"].update(failures_with_no_candidate=unfound, ranks_in_other_failures=ranks)
    assert faults(verdict(found)) == [part]


def test_probes_find_only_what_the_latent_holds():
    a, b, hidden = np.random.default_rng(0).uniform(-3, 3, (3, 400))
    variables = {"plain": 5 * a + 100, "angle": np.exp(1j * b), "hidden": hidden}
    found = probes.probe(np.stack([a, b], axis=1), variables, np.arange(400) < 300)
    assert found["plain"]["linear_r2"] > 0.999 and found["hidden"]["r2"] < 0.05
    assert found["angle"]["linear_r2"] < 0.5 and found["angle"]["median_error"] < 0.01
    assert probes.collapse(np.outer(a, [1, 2, 3]))["effective_rank"] == pytest.approx(1)


def test_the_oracle_plans_without_the_predictor(two_room):
    env, model = iw.envs.make("two_room"), two_room.model
    blind = model.replace(predictor=jax.tree.map(jnp.zeros_like, model.predictor))
    planner = oracle(blind, env).planner.replace(solver=iw.solvers.cem(40, 4))
    state, goal = env.from_vector([50, 150]), env.from_vector([70, 110])
    for action in planner(jax.random.key(0), state, goal).actions:
        state = env.step(jax.random.key(0), state, action)[0]
    assert env.success(state, goal)
