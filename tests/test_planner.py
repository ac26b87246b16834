"""`make_planner` and `make_mpc` on users' own models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import imwm_jax as iw

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
SOLVER = iw.solvers.cem(64, 8)


def step(state, action):
    return state + action


def cost(states, actions, goal):
    return jnp.sum((states - goal) ** 2)


def planner(step=step, cost=cost, **options):
    defaults = {"horizon": 4, "low": [-1, -1], "high": [1, 1], "solver": SOLVER}
    return iw.make_planner(step, cost, **(defaults | options))


class Model(nnx.Module):
    def __init__(self, gain):
        self.gain = nnx.Param(jnp.float32(gain))

    def __call__(self, state, action):
        return state + self.gain[...] * action

    step = __call__


@pytest.mark.parametrize("bind", [lambda model: model, lambda model: model.step])
def test_weights_of_modules_and_their_methods_are_leaves(bind):
    built = [planner(bind(Model(gain))) for gain in (1.0, -1.0)]
    assert jax.tree.structure(built[0]) == jax.tree.structure(built[1])
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *built)
    plans = jax.vmap(lambda p: p(KEY, jnp.zeros(2), jnp.full(2, 9.0)))(stacked)
    assert plans.actions[0].mean() > 0.8 and plans.actions[1].mean() < -0.8


def test_states_are_any_pytree_and_may_start_as_integers():
    def move(state, action):
        return {"x": state["x"] + action, "t": state["t"] + 1}

    def on_time(states, actions, goal):
        return jnp.sum((states["x"] - states["t"][:, None] * goal) ** 2)

    plan = planner(move, on_time, solver=iw.solvers.cem(256, 10))(
        KEY, {"x": np.array([0, 0]), "t": 0}, 0.5
    )
    np.testing.assert_allclose(plan.actions, 0.5, atol=0.1)


def test_a_planner_can_be_built_under_jit_and_without_bounds():
    @jax.jit
    def solve(limit):
        return planner(low=-limit, high=limit)(KEY, jnp.zeros(2), jnp.full(2, 9.0)).actions

    assert solve(jnp.array([0.2, 0.4])).max() <= 0.4
    assert solve(jnp.full(2, np.inf))[0].min() > 2


def test_cost_weights_change_with_no_new_compilation():
    built, traces = planner(), []
    solve = jax.jit(lambda x: traces.append(0) or x(KEY, jnp.zeros(2), jnp.full(2, 9.0)).actions)
    for weight in np.float32([1, -1]):
        actions = solve(built.replace(combine=built.combine.replace(weights={"cost": weight})))
        assert weight * actions.mean() > 0.8
    assert len(traces) == 1


def test_blocks_give_the_step_several_actions():
    blocked = planner(lambda state, block: state + block.sum(axis=0), horizon=2, block=3)
    plan = blocked(KEY, jnp.zeros(2), jnp.full(2, 2.0))
    assert plan.actions.shape == (6, 2)
    np.testing.assert_allclose(plan.actions[:3].sum(axis=0), 2, atol=0.1)


def test_a_running_cost_stops_at_termination():
    total = iw.costs.running(lambda state, action, goal: state, lambda state, goal: state == goal)
    states = jnp.array([1.0, 2.0, 4.0, np.nan])
    assert total(states, jnp.zeros((4, 1)), 2.0) == 3
    assert total(states, jnp.zeros((4, 1)), 4.0) == 7


@pytest.mark.parametrize("execute", [1, 3])
def test_the_warm_start_shifts_by_the_executed_steps(execute):
    # Under a flat cost a plan stays at its warm start, which makes the shift visible.
    mpc = iw.make_mpc(planner(cost=lambda states, actions, goal: 0.0), execute)
    queued = jnp.arange(1, 9).reshape(4, 2) / 10
    state, played = mpc.init().replace(actions=queued), []
    for clock in range(1, 7):
        state, action = mpc.step(KEY, state, jnp.zeros(2), None, clock)
        played.append(action)
    np.testing.assert_allclose(played, np.vstack([queued[1:], np.zeros((3, 2))]))


def test_a_closed_loop_runs_on_the_device_and_plans_only_when_due():
    @jax.jit
    def episodes(mpc, key, starts):
        def episode(start):
            def tick(carry, clock):
                state, plan = carry
                plan, action = mpc.step(jax.random.fold_in(key, clock), plan, state, 0.0, clock)
                return (step(state, action), plan), plan.cost

            return jax.lax.scan(tick, (start, mpc.init()), jnp.arange(12))

        return jax.vmap(episode)(starts)

    arguments = iw.make_mpc(planner(), execute=2), KEY, jnp.array([[5.0, -4.0], [-3.0, 0.0]])
    with jax.transfer_guard("disallow"):
        (final, _), costs = episodes(*arguments)
    np.testing.assert_allclose(final, 0, atol=0.1)
    np.testing.assert_array_equal(costs[:, ::2], costs[:, 1::2])
    assert " cond[" in str(jax.make_jaxpr(episodes)(*arguments))


def solve(built, state=(0.0, 0.0), **options):
    return built(KEY, np.array(state), 0.0, **options)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: planner(low=[1, -1], high=[0, 1]), "reversed"),
        (lambda: planner(low=[np.nan, -1]), "low holds NaN"),
        (lambda: planner(high=[1, 1, 1]), r"high must have shape \[2\]"),
        (lambda: planner(low=-1, high=1), "low must have shape"),
        (lambda: planner(horizon=0), "horizon"),
        (lambda: planner(horizon=2.5), "horizon"),
        (lambda: planner(solver="cem"), "solver must"),
        (lambda: planner(step=None), "step must be callable"),
        (lambda: iw.solvers.cem(samples=10, elites=11), "10 samples, elites"),
        (lambda: iw.solvers.icem(samples=10, elites=11), "10 samples, elites"),
        (lambda: iw.solvers.cem(samples=2**40), "samples"),
        (lambda: iw.solvers.mppi(temperature=-1), "temperature"),
        (lambda: iw.make_mpc(planner(), execute=5), "execute"),
        (lambda: iw.make_mpc(planner(constraint=cost)), "fallback=action"),
        (lambda: iw.make_mpc(planner(constraint=cost), fallback="bets"), "'best'"),
        (lambda: solve(planner(cost=lambda s, a, g: s[-1])), "cost must return a scalar"),
        (lambda: solve(planner(constraint=lambda s, a, g: s)), "constraint must return a scalar"),
        (lambda: solve(planner(), state=[0.0]), "step must return a state shaped"),
        (lambda: solve(planner(), warm=np.zeros((3, 2))), r"warm must have shape \[4, 2\]"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(iw.InputError, match=message):
        mistake()


class Drift(linen.Module):
    @linen.compact
    def __call__(self, state, action):
        return state + linen.Dense(2, use_bias=False)(action)


MODULE = Drift()


class Noisy(nnx.Module):
    def __init__(self, gain):
        self.gain = nnx.Param(gain)
        self.norm = nnx.BatchNorm(2, epsilon=0.0, rngs=nnx.Rngs(0))
        self.drop = nnx.Dropout(0.5, rngs=nnx.Rngs(0))

    def __call__(self, state, action):
        return state + self.drop(self.norm(action)) @ self.gain[...]


@pytest.mark.parametrize("kind", ["nnx", "linen", "linen-apply"])
def test_flax_models_plan_inside_the_users_jit_vmap_and_scan(kind):
    traces = []

    def build(gain):
        variables = {"params": {"Dense_0": {"kernel": gain * jnp.eye(2)}}}
        step = {
            "nnx": lambda: Noisy(gain * jnp.eye(2)),  # Still in training mode.
            "linen": lambda: MODULE.bind(variables),
            "linen-apply": lambda: jax.tree_util.Partial(MODULE.apply, variables),
        }[kind]()
        cost, solver = iw.costs.Distance("running"), iw.solvers.cem(64, 6, 8)
        return iw.make_planner(step, cost, horizon=3, low=[-1, -1], high=[1, 1], solver=solver)

    @jax.jit
    def drive(planner, goals):
        def step(state, key, goal):
            return planner.rollout.step(state, planner(key, state, goal).actions[0]), None

        traces.append(kind)
        keys = jax.random.split(jax.random.key(0), 4)
        return jax.vmap(lambda g: jax.lax.scan(lambda *x: step(*x, g), jnp.zeros(2), keys)[0])(
            goals
        )

    goals = jnp.array([[1.0, -0.5], [-0.7, 0.2]])
    for gain in (0.5, -0.6):
        np.testing.assert_allclose(drive(build(gain), goals), goals, atol=0.1)
    assert len(traces) == 1


def test_a_linen_module_with_no_weights_is_named():
    with pytest.raises(iw.InputError, match="bind"):
        iw.make_planner(MODULE, lambda *_: 0.0, horizon=1, low=[0], high=[1])
