"""One contract, run over every preset."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax.core.scores import Scores
from imwm_jax.costs.combine import zscore
from imwm_jax.solvers import noise

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
LOW, HIGH = np.array([0.5, -3.0], np.float32), np.array([2.0, -1.0], np.float32)
START, GOAL = jnp.zeros(2), jnp.array([2.5, -7.0])
SOLVERS = {
    "cem": iw.solvers.cem(64, 15, 8),
    "mppi": iw.solvers.mppi(64, 15),
    "mppi_absolute": iw.solvers.mppi(64, 15, temperature=0.1),
    "icem": iw.solvers.icem(64, 15, 8),
    "predictive_sampling": iw.solvers.predictive_sampling(64, 15),
    "refined": iw.solvers.refined(iw.solvers.cem(64, 2, 8), steps=40),
}
each_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


def step(state, action):
    return state + action


def knobs(goal=GOAL, scale=1.0, offset=0.0, poison=0.0, poisoned_above=np.inf):
    """The goal of `cost`. Its variants are values, so that they share one compilation."""
    return jax.tree.map(jnp.float32, (goal, scale, offset, poison, poisoned_above))


def cost(states, actions, settings):
    goal, scale, offset, poison, poisoned_above = settings
    value = scale * jnp.sum((states[-1] - goal) ** 2) + offset
    return jnp.where(actions[0, 0] > poisoned_above, poison, value)


def planner(solver, cost=cost, **options):
    return iw.make_planner(step, cost, horizon=3, low=LOW, high=HIGH, solver=solver, **options)


def inside(actions):
    return bool(((actions >= LOW) & (actions <= HIGH)).all())


@each_solver
def test_reaches_goals_and_reports_the_cost_of_what_it_returns(solver):
    for seed in range(5):
        goal = np.random.default_rng(seed).uniform(3 * LOW + 0.5, 3 * HIGH - 0.5)
        plan = planner(solver)(jax.random.key(seed), START, knobs(goal))
        miss = np.sum((plan.actions.sum(axis=0) - goal) ** 2)
        assert plan.feasible and inside(plan.actions)
        assert miss < 0.01
        assert plan.cost == pytest.approx(float(miss), abs=1e-5)


@each_solver
def test_edges_of_the_box_are_reachable(solver):
    plan = planner(solver)(KEY, START, knobs(jnp.array([50.0, -50.0])))
    assert inside(plan.actions)
    np.testing.assert_allclose(plan.actions, np.tile([HIGH[0], LOW[1]], (3, 1)), atol=0.1)


@each_solver
def test_every_evaluated_action_is_inside_the_box(solver):
    seen = []

    def watched(states, actions, goal):
        jax.debug.callback(seen.append, actions)
        return jnp.sum(states**2)

    small = solver.replace(samples=12, iterations=2, elites=min(solver.elites, 12))
    planner(small, watched)(KEY, START, warm=jnp.full((3, 2), 9.0)).actions.block_until_ready()
    jax.effects_barrier()
    assert len(seen) >= small.rollouts
    assert inside(np.stack(seen))


@each_solver
def test_a_flat_cost_causes_no_drift(solver):
    plan = planner(solver)(KEY, START, knobs(scale=0.0, offset=3.0))
    np.testing.assert_array_equal(plan.actions, np.tile((LOW + HIGH) / 2, (3, 1)))


@each_solver
def test_a_constant_in_the_cost_changes_nothing(solver):
    # Few rounds and a far goal keep the gaps between costs above float32's rounding.
    short, goal = planner(solver.replace(iterations=2)), jnp.array([9.0, -1.0])
    plain, shifted = (short(KEY, START, knobs(goal, offset=c)) for c in (0.0, -20.0))
    np.testing.assert_allclose(plain.actions, shifted.actions, atol=1e-3)


@each_solver
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_non_finite_costs_rank_last_and_spare_the_batch(solver, poison):
    limits = [np.inf, 1.99, 1.2, -np.inf]  # Poisons none, a few, half and all.
    goals = [knobs(poison=poison, poisoned_above=limit) for limit in limits]
    plans = _each_goal(planner(solver), jax.tree.map(lambda *x: jnp.stack(x), *goals))
    assert inside(plans.actions)
    assert plans.feasible.tolist() == [True, True, True, False]
    assert (plans.actions[:3, 0, 0] <= np.array(limits[:3])).all()
    assert (plans.cost[:3] < 0.1).all() and (plans.cost >= 0).all()
    assert plans.cost[3] == np.inf


@jax.jit
def _each_goal(planner, goals):
    return jax.vmap(planner, (None, None, 0))(KEY, START, goals)


@pytest.mark.parametrize("elites", [1, 16])
def test_one_elite_or_all_give_finite_plans(elites):
    plan = planner(iw.solvers.cem(16, 5, elites))(KEY, START, knobs())
    assert plan.feasible and inside(plan.actions)


@each_solver
def test_batched_equals_looped_when_the_batch_equals_the_sample_count(solver):
    small = planner(solver.replace(samples=8, iterations=3, elites=min(solver.elites, 8)))
    keys, starts = jax.random.split(KEY, 8), jax.random.normal(KEY, (8, 2))
    batched = jax.vmap(small, (0, 0, None))(keys, starts, knobs())
    looped = [small(key, start, knobs()).actions for key, start in zip(keys, starts, strict=True)]
    np.testing.assert_allclose(batched.actions, looped, atol=2e-3)


@pytest.mark.parametrize("chunk", [1, 7, 32])
def test_chunks_do_not_change_the_result(chunk):
    solver = iw.solvers.cem(64, 4, 8)
    whole, chunked = (planner(solver, chunk=c)(KEY, START, knobs()) for c in (None, chunk))
    np.testing.assert_allclose(whole.actions, chunked.actions, atol=1e-5)


def outside_the_gap(states, actions, goal):
    """Allows two separate regions, whose mean is forbidden."""
    return goal[1] - jnp.abs(actions[:, 0] - 1.25).min()


def towards_the_gap(states, actions, goal):
    return goal[0] * jnp.sum((actions[:, 0] - 1.25) ** 2)


@each_solver
def test_a_feasible_plan_never_breaks_the_constraint(solver):
    constrained = planner(solver, towards_the_gap, constraint=outside_the_gap)
    for seed in range(10):
        gap = np.random.default_rng(seed).uniform(0.05, 0.3)
        goal = jnp.array([10.0**seed, gap])  # No size of cost may buy its way past a veto.
        plan = constrained(jax.random.key(seed), START, goal)
        assert plan.feasible
        assert outside_the_gap(None, plan.actions, goal) <= 0
    impossible = constrained(KEY, START, jnp.array([1.0, 0.8]))
    assert not impossible.feasible and inside(impossible.actions)
    assert not constrained(KEY, START, jnp.array([1.0, np.nan])).feasible


@pytest.mark.parametrize("name", ["cem", "mppi", "icem"])
def test_the_violation_leads_to_a_small_allowed_region(name):
    def in_a_corner(states, actions, goal):
        return jnp.linalg.norm(actions - jnp.array([1.8, -1.3])) - 0.3  # 0.01% of the box.

    assert planner(SOLVERS[name], constraint=in_a_corner)(KEY, START, knobs()).feasible


def test_ranking_is_by_violation_then_cost():
    scores = Scores(jnp.array([0.0, 5.0, 1.0, np.nan, 2.0]), jnp.array([2.0, -1.0, 1.0, 0.0, 0.0]))
    assert scores.best(5).tolist() == [4, 1, 2, 0, 3]


def test_zscores_skip_non_finite_values_and_survive_equal_ones():
    np.testing.assert_allclose(zscore(jnp.array([1.0, np.nan, 3.0, np.inf]))[::2], [-1, 1])
    np.testing.assert_array_equal(zscore(jnp.full(4, 7.0)), 0)


@pytest.mark.parametrize(("beta", "least", "most"), [(0.0, -0.05, 0.05), (2.0, 0.8, 1.0)])
def test_coloured_noise_has_unit_variance_and_is_smooth(beta, least, most):
    draws = np.moveaxis(noise.sample(KEY, 4000, (20, 2), jnp.float32(beta)), -1, 0)
    np.testing.assert_allclose(draws.var(axis=0), 1, atol=0.12)
    assert least < np.mean(draws[:, 1:] * draws[:, :-1]) < most


@pytest.mark.parametrize("name", ["mppi", "icem", "refined"])
def test_a_model_may_use_float64(name):
    with jax.enable_x64(True):
        constrained = planner(SOLVERS[name], constraint=lambda states, *_: states.sum())
        plan = constrained(KEY, np.zeros(2), knobs())
    assert plan.feasible and plan.cost < 0.05


def test_refinement_improves_on_its_solver():
    coarse = iw.solvers.cem(64, 2, 8)
    costs = [planner(s)(KEY, START, knobs()).cost for s in (coarse, SOLVERS["refined"])]
    assert costs[1] < 0.2 * costs[0]


def test_one_compilation_serves_new_goals_keys_weights_and_settings():
    traces = []

    def scaled_step(gain, state, action):
        traces.append(None)
        return state + gain * action

    def solve(seed, gain, deviation):
        solver = iw.solvers.cem(32, 3, deviation=deviation)
        model = Partial(scaled_step, jnp.float32(gain))
        built = iw.make_planner(model, cost, horizon=3, low=LOW, high=HIGH + seed, solver=solver)
        return built(jax.random.key(seed), START, knobs(GOAL + seed))

    first, count = solve(0, 1.0, 1), len(traces)
    assert solve(0, 2.0, 1.0).cost != first.cost
    solve(1, 1.0, 0.5)
    assert len(traces) == count


def test_a_deviation_is_a_standard_deviation_in_half_widths():
    built = planner(iw.solvers.cem(4000, 1, deviation=0.1), lambda _, actions, __: actions[0, 0])
    terms = jax.jit(lambda x: x.survey(KEY, START, None)[1])(built)
    assert terms["cost"].std() == pytest.approx(0.1 * (HIGH - LOW)[0] / 2, rel=0.05)
