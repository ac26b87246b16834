"""The fused operations against the plain functions that define them."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_kernels import compute_relative_error

import imwm_jax as iw
from benchmarks.kernel_cases import make_cases
from imwm_jax.core.config import ModelConfig
from imwm_jax.models.model import initial
from imwm_jax.ops import fused
from imwm_jax.ops.dispatch import Operation

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_vmap_axes_become_rows_of_one_kernel_call():
    row_counts = []

    def record_rows(weight, rows):
        row_counts.append(len(rows[0]))
        return (weight * rows[0] + rows[1],)

    def reference(weight, inputs):
        return (weight * inputs[0] + inputs[1],)

    def batch(function):
        inner = jax.vmap(function, (None, (1, None)))
        return jax.jit(jax.vmap(inner, (None, (0, 0))))

    weight, x, y = jnp.arange(2.0), jnp.arange(24.0).reshape(3, 2, 4), jnp.ones((3, 2))
    operation = Operation(reference, record_rows)
    chex.assert_trees_all_close(batch(operation)(weight, (x, y)), batch(reference)(weight, (x, y)))
    batch(operation).trace(weight, (x, y)).lower(lowering_platforms=("cuda",))
    assert set(row_counts) == {12}

    ensemble = functools.partial(jax.vmap, in_axes=(0, None))
    actual, expected = (ensemble(f)(y.cumsum(0), (weight, weight)) for f in (operation, reference))
    chex.assert_trees_all_close(actual, expected)


def test_gradient_comes_from_reference():
    operation, weights, inputs = make_cases(3, 64, 64, head_count=1)["mlp_branch"]

    def differentiate(function):
        return jax.jit(
            jax.grad(lambda x: jax.vmap(function, (None, 0))(weights, (x, inputs[1]))[0].var())
        )

    expected = differentiate(operation.reference)(inputs[0])
    assert compute_relative_error(differentiate(operation)(inputs[0]), expected) < 1e-3


def make_agent(**overrides):
    sizes = {"latent_size": 64, "depth": 2, "heads": 1, "mlp_size": 64, "projector_size": 64}
    config = ModelConfig(predictor="transformer", image_size=16, horizon=4, **sizes | overrides)
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: initial(config, 2, jax.random.key(0)))
    model = jax.tree.map(lambda x: np.abs(rng.normal(1, 0.1, x.shape), dtype=np.float32), shapes)
    predictor = jax.tree.map(
        lambda x: np.float32(rng.normal(size=x.shape) / np.sqrt(len(x))) if x.ndim == 2 else x,
        model.predictor,
    )
    return iw.Agent(model.replace(predictor=predictor, guide=None))


def test_fused_planner_scores_like_plain_planner():
    agent, rng = make_agent(), np.random.default_rng(1)
    start, goal = np.float32(rng.normal(size=(2, 64)))
    candidates = np.float32(rng.normal(size=(9, 20, 2)))
    planners = [
        agent.planner("world_model", precision="bfloat16", kernels=x) for x in ("fused", "xla")
    ]
    costs = [planner.score(start, goal, candidates).cost for planner in planners]
    assert compute_relative_error(*(cost - cost.mean() for cost in costs)) < 0.1
    assert not isinstance(planners[0].rollout.predictor, type(agent.model.predictor))


@pytest.mark.parametrize("overrides", [{"latent_size": 32}, {"head_size": 32}, {"window": 4}])
def test_unsupported_shapes_use_plain_predictor(overrides):
    agent = make_agent(**overrides)
    assert not fused.supports_config(agent.model.config)
    planner = agent.planner("world_model", precision="bfloat16", kernels="fused")
    assert isinstance(planner.rollout.predictor, type(agent.model.predictor))


def test_cuda_graphs_change_no_plan_inside_or_outside_jit(two_room):
    solver, arguments = iw.solvers.cem(8, 2), (jax.random.key(0), jnp.zeros(9), jnp.ones(9))
    planner, plain = (
        two_room.planner("world_model", solver=solver, kernels=x) for x in ("fused", "xla")
    )
    for actual in (planner(*arguments), jax.jit(lambda: planner(*arguments))()):
        chex.assert_trees_all_close(actual, plain(*arguments), atol=1e-2)


def test_invalid_kernels_raise_input_error():
    agent = make_agent()
    with pytest.raises(iw.InputError, match="Did you mean 'fused'"):
        agent.planner("world_model", kernels="fuse")
