"""The accelerator's form of each program: it lowers, and gives what the CPU's form gives."""

import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imwm_jax as iw
from benchmarks.hlo_statistics import count_launches
from benchmarks.programs import PROGRAMS
from imwm_jax.core import devices
from imwm_jax.core.rows import Rows
from imwm_jax.runtime import fit

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
# Those with 50 problems differ from their twins only in a batch size.
LOWERED = [name for name in PROGRAMS if not name.endswith("/50")]


@pytest.mark.parametrize("name", LOWERED)
def test_program_lowers_for_cuda_and_tpu(name):
    function, arguments = PROGRAMS[name]()
    traced = jax.jit(function).trace(*arguments)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "callback" not in text  # It would leave the device.
        if "paper" in name:
            assert ("mosaic_gpu" in text) == ("fused" in name and platform == "cuda")


def make_planner(solver):
    def step(state, action):
        return jnp.cbrt(state + action)

    def cost(states, actions, goal):
        return jnp.sum((states[-1] - goal) ** 2)

    return iw.make_planner(step, cost, horizon=3, low=[-1], high=[1], solver=solver)


def lower_plan(planner, platform):
    traced = jax.jit(iw.Planner.__call__).trace(planner, KEY, jnp.zeros(1), 0.5)
    return traced.lower(lowering_platforms=(platform,)).as_text()


def test_long_solve_has_one_rollout_on_accelerator():
    planner = make_planner(iw.solvers.cem(20, 10))
    assert lower_plan(planner, "cuda").count("stablehlo.cbrt") == 1
    assert lower_plan(planner, "cpu").count("stablehlo.cbrt") == 2


def test_chunk_size_follows_target_platform():
    planner = make_planner(iw.solvers.cem(2**22, 1))

    def get_chunk_size(platform):
        shapes = re.findall(r"cbrt.*tensor<([\dx]+)f32", lower_plan(planner, platform))
        return max(int(size) for shape in shapes for size in re.findall(r"\d+", shape))

    assert get_chunk_size("cpu") < get_chunk_size("cuda") == 2**22


def test_final_mean_is_scored_on_either_platform(platform):
    planner = iw.make_planner(
        lambda state, action: action,
        lambda states, actions, goal: jnp.sum((actions - 3) ** 2),
        horizon=20,
        low=[-9],
        high=[9],
        solver=iw.solvers.cem(200, 10),
    )
    plan, terms = planner.survey(KEY, jnp.zeros(1), None)
    assert terms["cost"].shape == (10, 200)
    assert plan.cost < terms["cost"].min()  # Only the final mean can beat every candidate.
    assert np.isclose(plan.cost, np.sum((plan.actions - 3) ** 2), rtol=1e-5)


def test_compiled_chunks_train_like_single_steps(monkeypatch):
    pools = [Rows(jax.random.normal(key, (16, 3))) for key in jax.random.split(KEY, 3)]

    def compute_loss(model, batch, key):
        return jnp.mean((batch - model) ** 2), {}

    def train(is_cpu):
        monkeypatch.setattr(devices, "on_cpu", lambda: is_cpu)
        stage = fit.Stage("test", 130, 4, 0.1)
        return fit.fit(stage, jnp.ones(3), compute_loss, lambda i: pools[i // 60], KEY, None)

    (expected, expected_curves), (actual, actual_curves) = train(True), train(False)
    chex.assert_trees_all_close(actual, expected, atol=1e-6)
    assert actual_curves["loss"] == pytest.approx(expected_curves["loss"], rel=1e-4)


def test_launches_count_once_for_each_iteration():
    text = """%body (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %f = (bf16[2,3]{1,0}, pred[4]{0}) fusion(%p), kind=kLoop, calls=%fused
}

ENTRY %main (x: f32[8]) -> f32[8] {
  %x = f32[8]{0} parameter(0)
  %c = f32[8]{0} copy(%x)
  %w = f32[8]{0} while(%c), body=%body, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %v = f32[8]{0} while(%w), body=%body
}
"""
    assert count_launches(text) == {"launches": 7, "bytes": 64 + 6 * 48, "unbounded_loops": 1}
