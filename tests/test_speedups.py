"""What makes planning quick must change no result."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from test_user_functions import reduce_randomly

import imwm_jax as iw
from imwm_jax.core import batching
from imwm_jax.core.rewriting import staged, vectorisable
from imwm_jax.solvers import noise

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("reach", [1e-3, 4, 1e3, 5e4])
def test_sines_are_as_exact_as_float32(name, reach):
    x = np.float32(np.random.default_rng(0).uniform(-reach, reach, 100_000))
    found = jax.jit(lambda x: vectorisable(getattr(jnp, name), x))(x)
    np.testing.assert_allclose(
        found,
        getattr(np, name)(np.float64(x)),
        atol=3e-7 * min(reach, 1) + 3e-7 * (name == "cos"),
        rtol=0,
    )


def test_sines_of_absurd_angles_are_bounded_or_nan():
    found = vectorisable(jnp.sin, jnp.array([1e9, -3e38, jnp.inf, jnp.nan]))
    assert (np.abs(found[:2]) <= 1).all() and np.isnan(found[2:]).all()


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_maxima_keep_their_type_and_every_special_value(dtype):
    def function(x):
        return jnp.maximum(x, x[:, None]), jax.nn.relu(x), jnp.clip(x, min=0), jnp.maximum(0.5, x)

    x = jnp.array([-jnp.inf, -2, 0, 3, jnp.inf, jnp.nan], dtype)
    for found, expected in zip(
        jax.jit(lambda: vectorisable(function, x))(), function(x), strict=True
    ):
        assert found.dtype == dtype
        np.testing.assert_array_equal(np.float32(found), np.float32(expected))
    assert jax.grad(lambda x: vectorisable(jax.nn.relu, x))(0.0) == 0


def test_a_rewritten_function_keeps_its_values_and_gradients():
    def function(x):
        looped = jax.lax.scan(lambda total, row: (total + row, None), x[0], x)[0]
        branch = jax.lax.cond(x[0, 0] > 0, jnp.sin, jax.nn.relu, looped)
        return (
            jnp.linalg.norm(jnp.cos(x), axis=0) @ branch + jax.nn.softplus(x).sum() + (x > 0).sum()
        )

    x = jax.random.normal(KEY, (40, 3))
    found = jax.value_and_grad(lambda x: vectorisable(function, x))(x)
    chex.assert_trees_all_close(found, jax.value_and_grad(function)(x), rtol=1e-5, atol=1e-5)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("rewrite", [vectorisable, staged])
@pytest.mark.parametrize("seed", range(3))
def test_rewriting_equals_plain_jax_for_generated_functions(rewrite, seed):
    def function(x):
        rng = np.random.default_rng(seed)
        joined = jnp.stack([x, jnp.concatenate([x[1:], x[:1]])], axis=1)
        return sum(reduce_randomly(rng, joined) for _ in range(6))

    def differentiate(function):
        return jax.jit(jax.vmap(jax.value_and_grad(function)))(inputs)

    inputs = np.random.default_rng(seed).normal(size=(2, 3, 3, 2)).astype(np.float32)
    actual = differentiate(lambda x: rewrite(function, x))
    chex.assert_trees_all_close(actual, differentiate(function), rtol=1e-4, atol=1e-4)


def test_barriers_follow_the_target_platform_of_an_export():
    function = jax.jit(lambda x: staged(jnp.stack, [x, x]))
    for platform in ("cpu", "cuda"):
        program = jax.export.export(function, platforms=[platform])(1.0).mlir_module()
        assert ("stablehlo.optimization_barrier" in program) == (platform == "cpu")


def test_constants_keys_and_odd_leaves_pass_through_a_rollout():
    angles = np.array([0.5, 4.0], np.float32)

    def step(state, action):
        (x, flags), key, empty = state
        key, draw = jax.random.split(key)
        x += jnp.sin(0.3) * jnp.cos(angles) * action + 0.1 * jax.random.normal(draw, (2,))
        return (x, ~flags), key, empty

    start = (jnp.ones(2), jnp.array([True, False])), KEY, {"none": None, "zero": jnp.zeros(0)}
    planner = iw.make_planner(step, lambda *_: 0.0, horizon=3, low=[-1, -1], high=[1, 1])
    actions, state = jax.random.normal(KEY, (3, 2)), start
    for action in actions:
        state = step(state, action)
    last = jax.tree.map(lambda x: x[-1], planner.rollout(start, actions))
    chex.assert_trees_all_close(last[0], state[0], atol=1e-6)
    assert planner(KEY, start).feasible and angles.tolist() == [0.5, 4.0]


def test_noise_is_normal_and_independent():
    draws = np.stack([noise.sample(key, 50_000, (10, 2), None) for key in jax.random.split(KEY)])
    assert stats.kstest(draws.ravel(), "norm").statistic < 0.002
    assert np.mean(np.abs(draws) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.15)
    rows = draws.reshape(40, -1)
    rows = np.concatenate([rows[:, 1:], rows[:, :-1]])  # Also each candidate against the next.
    for values in (rows, rows**2):
        assert np.abs(np.corrcoef(values) - np.eye(80)).max() < 0.022


@pytest.mark.parametrize(
    ("count", "chunk"), [(1, 1), (7, 1), (7, 3), (9, 2), (13, 4), (12, 4), (2051, 1100)]
)
def test_chunks_cover_each_row_once(count, chunk):
    def total(x):
        return batching.mapped(lambda column: column.sum() ** 2, x, chunk, axis=1) @ weights

    x, weights = jax.random.normal(KEY, (2, count)), jnp.arange(1.0, count + 1)
    expected = jax.value_and_grad(lambda x: x.sum(axis=0) ** 2 @ weights)(x)
    chex.assert_trees_all_close(jax.value_and_grad(total)(x), expected, rtol=1e-5)


def wide_planner(**options):
    def step(state, action):
        return state + jnp.tanh(jnp.outer(state + action, jnp.linspace(0, 1, 2000))).mean(axis=1)

    def cost(states, actions, goal):
        return jnp.sum((states[-1] - goal) ** 2)

    return iw.make_planner(step, cost, horizon=3, low=[-1, -1], high=[1, 1], **options)


def test_the_memory_budget_bounds_the_compiled_program():
    planner = wide_planner(solver=iw.solvers.cem(4096, 1), memory=2**20)
    assert 16 <= planner.capacity(jnp.zeros(2), 1.0) <= 2**20 // 16_000
    compiled = jax.jit(iw.Planner.__call__).lower(planner, KEY, jnp.zeros(2), 1.0).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 2**20  # 64 MiB without chunks.


def test_a_batch_of_problems_equals_a_loop():
    planner = wide_planner(solver=iw.solvers.mppi(16, 2), chunk=40)
    states, goals = jax.random.normal(KEY, (2, 5, 2))
    looped = [planner(KEY, *pair).actions for pair in zip(states, goals, strict=True)]
    np.testing.assert_allclose(planner.batch(KEY, states, goals).actions, looped, atol=1e-4)
    with pytest.raises(iw.InputError, match="share a first axis"):
        planner.batch(KEY, states, goals[:3])
