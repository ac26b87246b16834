"""A user's step, cost and constraint compute inside a planner what plain JAX computes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax import safety

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
BOUNDS = {"low": [-1], "high": [1]}
REDUCTIONS = [jnp.sum, jnp.sum, jnp.mean, jnp.max, jnp.min, jnp.var, jax.nn.logsumexp]
ELEMENTWISE = [jnp.sin, jnp.cos, jnp.tanh, jax.nn.relu, lambda x: jnp.maximum(x, 0.3)]


def add_action(state, action):
    return jax.tree.map(lambda x: x + action[0], state)


def sample_state(rng, dtype, depth=2):
    """Returns a pytree whose leaves have 0 to 3 axes, often of equal sizes."""
    if depth == 0 or rng.random() < 0.3:
        return rng.normal(size=rng.choice([1, 3, 3, 5], rng.integers(4))).astype(dtype)
    first, second = (sample_state(rng, dtype, depth - 1) for _ in range(2))
    return [(first, second), [first, None], {"b": first, "a": second}][rng.integers(3)]


def reduce_randomly(rng, x):
    """Reduces over random axes, in any order and of either sign, then weights what remains."""
    axes = rng.permutation(x.ndim)[: rng.integers(x.ndim // 2, x.ndim + 1)]
    axes = tuple(int(axis - x.ndim * rng.integers(2)) for axis in axes)
    x = rng.choice(REDUCTIONS)(rng.choice(ELEMENTWISE)(x), axis=axes)
    return jnp.sum(x * rng.normal(size=x.shape))


@pytest.mark.parametrize("x64", [False, True], ids=["x32", "x64"])
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_score_equals_plain_jax_for_generated_functions(seed, x64):
    def step(state, action):
        rng = np.random.default_rng([seed, 1])
        return jax.tree.map(
            lambda x: jnp.cos(x) + reduce_randomly(rng, x[..., None, None] * action[:, None]), state
        )

    def evaluate(stream, states, actions, goal):
        rng = np.random.default_rng([seed, stream])
        return sum(reduce_randomly(rng, x - goal) for x in jax.tree.leaves((states, actions)))

    cost, constraint = functools.partial(evaluate, 2), functools.partial(evaluate, 3)

    def score_with_plain_jax(actions):
        states = [start]
        for action in actions:
            states.append(step(states[-1], action))
        path = jax.tree.map(lambda *xs: jnp.stack(xs), *states[1:])
        return cost(path, actions, 0.5), constraint(path, actions, 0.5)

    rng = np.random.default_rng(seed)
    start = sample_state(rng, rng.choice([np.float32, np.float64]))
    candidates = rng.uniform(-1, 1, (4, 3, 3)).astype(np.float32)
    with jax.enable_x64(x64):
        bounds = {"low": [-1] * 3, "high": [1] * 3}
        planner = iw.make_planner(step, cost, horizon=3, constraint=constraint, **bounds)
        scores = planner.score(start, 0.5, candidates)
        expected = jax.jit(jax.vmap(score_with_plain_jax))(candidates)
    np.testing.assert_allclose([scores.cost, scores.violation], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("axes", [(1, 0), (-1, -2)])
def test_costs_and_vetoes_sum_over_axes_in_any_order(axes):
    def cost(states, actions, goal):
        return jnp.sum(states, axis=axes)[0]

    state = np.arange(9, dtype=np.float32).reshape(3, 3)
    planner = iw.make_planner(add_action, cost, horizon=3, **BOUNDS)
    planner = safety.cautious(planner, vetoes={"sum": safety.limit(cost)})
    scores = planner.score(state, None, jnp.zeros((1, 3, 1)))
    assert scores.cost[0] == scores.vetoes["sum"][0] == np.stack([state] * 3).sum(axis=axes)[0]


def test_a_step_that_narrows_the_dtype_sees_the_original_start():
    def step(state, action):
        return jnp.int32(4 * state)

    planner = iw.make_planner(step, lambda states, *_: states.sum(), horizon=2, **BOUNDS)
    assert planner.score(jnp.float32(0.5), None, jnp.zeros((1, 2, 1))).cost[0] == 2 + 8


class Task:
    offset = 1.0

    def __call__(self, states, actions, goal):
        return states[-1] + self.offset

    cost = __call__


@pytest.mark.parametrize("form", ["method", "object", "partial"])
def test_a_new_planner_sees_changed_attributes(form):
    task = Task()
    cost = {"method": task.cost, "object": task, "partial": functools.partial(Task.cost, task)}
    for task.offset in (1.0, -1.0):
        planner = iw.make_planner(add_action, cost[form], horizon=1, **BOUNDS)
        assert planner.score(0.0, None, jnp.zeros((1, 1, 1))).cost[0] == task.offset


def test_step_matmuls_use_highest_precision_unless_the_user_chooses():
    def get_precision(**options):
        def step(state, action):
            return jnp.matmul(state, state, **options)

        rollout = iw.make_planner(step, iw.costs.Distance(), horizon=1, **BOUNDS).rollout
        jaxpr = str(jax.make_jaxpr(rollout)(jnp.eye(2), jnp.zeros((1, 1))))
        return jaxpr.partition("precision=(Precision.")[2].partition(",")[0]

    with jax.default_matmul_precision(None):
        assert get_precision() == "HIGHEST"
        assert get_precision(precision="default") == "DEFAULT"
    with jax.default_matmul_precision("high"):
        assert get_precision() == "HIGH"


def test_a_wrapped_distance_follows_the_executed_steps():
    distance = jax.jit(lambda *arguments: iw.costs.Distance("prefix")(*arguments))
    planner = iw.make_planner(add_action, lambda *x: 2 * distance(*x), horizon=4, **BOUNDS)
    for executed in (1, 3):
        planner = planner.executing(executed)
        assert planner.score(jnp.zeros(1), 0.0, jnp.ones((1, 4, 1))).cost[0] == 2 * executed**2


@pytest.mark.parametrize("shape", [(), (1,), (4,), (4, 4), (2, 4, 3)])
def test_distance_takes_states_of_any_shape_and_pytrees(shape):
    rng, actions = np.random.default_rng(0), np.zeros((4, 1))
    states, goal = rng.integers(256, size=(4, *shape), dtype=np.uint8), np.full(shape, 9, np.uint8)
    errors = ((states - 9.0) ** 2).reshape(4, -1).sum(axis=1)
    expected = pytest.approx(np.average(errors[1:], weights=[2, 3, 4]), rel=1e-5)
    distance = iw.costs.Distance(executed=2)
    assert distance(states, actions, goal) == expected
    path = {"a": states, "b": (states, states)}
    assert distance(path, actions, {"a": goal, "b": (None, goal)}) / 2 == expected


def test_distance_refuses_a_goal_that_does_not_match_the_state():
    for states, goal, message in [
        (np.zeros((4, 3, 1)), np.zeros(3), r"shape \[3\] for a state of shape \[3, 1\]"),
        ({"x": np.zeros(4)}, {"y": 0.0}, "structure"),
        (np.zeros(4), None, "goal=None"),
    ]:
        with pytest.raises(iw.InputError, match=message):
            iw.costs.Distance()(states, np.zeros((4, 1)), goal)


def test_a_running_cost_takes_blocks_and_a_termination_flag_of_shape_one():
    cost = iw.costs.running(lambda state, block, goal: state * block.sum(), lambda x, goal: x == 2)
    assert cost(jnp.float32([[1], [2], [4]]), jnp.ones((6, 1)), None) == (1 + 2) * 2


def test_a_limit_may_return_a_pytree():
    limit = safety.limit(lambda states, *_: {"near": states["x"] - 3, "far": [-states["x"], -9.0]})
    planner = iw.make_planner(add_action, iw.costs.Distance(), horizon=2, **BOUNDS)
    scores = safety.cautious(planner, vetoes={"wall": limit}).score(
        {"x": 2.0}, 0.0, jnp.ones((1, 2, 1))
    )
    assert scores.vetoes["wall"][0] == 1


def test_a_planner_copies_the_arrays_that_it_is_built_from():
    memory = np.zeros(64, np.float32)
    buffer = memory[-memory.ctypes.data % 64 // 4 :][:1]  # JAX aliases aligned host memory.
    buffer[:] = 2
    step = Partial(lambda gain, state, action: gain * action, buffer)
    planner = iw.make_planner(step, iw.costs.Distance(), horizon=1, low=[0], high=buffer)
    mpc = iw.make_mpc(planner, fallback=buffer)
    buffer[:] = 7
    assert planner.space.high == mpc.fallback(None) == planner.rollout.step(None, 1.0) == 2


@pytest.mark.parametrize("value", ["1", None, [1.0, 2.0], np.ones(2)])
def test_a_solver_setting_that_is_not_a_number_raises_input_error(value):
    with pytest.raises(iw.InputError, match="deviation must be a finite number"):
        iw.solvers.cem(deviation=value)
