"""Ensembles, risks, vetoes, fallbacks, and the searches and rounds that go with them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from test_robot import FakeClock

import imwm_jax as iw
from imwm_jax import safety

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY, START = jax.random.key(0), jnp.zeros(1)
GAINS = np.float32([0.8, 1.0, 1.3])


def scaled(gain, state, action):
    return state + gain * action


def distance(states, actions, goal):
    return jnp.sum((states[-1] - goal) ** 2)


def ensemble_of(gains):
    return safety.make_ensemble([Partial(scaled, jnp.float32(gain)) for gain in gains])


def planner_of(step, cost=distance, **settings):
    box = {"horizon": 1, "low": [-1], "high": [1], "solver": iw.solvers.staged(64, 32, 3, 6)}
    return iw.make_planner(step, cost, **box | settings)


def test_risks():
    values = jnp.array([3.0, -np.inf, 10.0, 5.0])
    assert safety.worst(values) == safety.cvar(0.01)(values) == 10
    assert safety.cvar(0.375)(values) == pytest.approx((10 + 5 / 2) / 1.5)
    assert safety.cvar(1)(values[2:]) == safety.mean(values[2:]) == 7.5
    for risk in [safety.mean, safety.worst, safety.cvar(0.1)]:
        assert np.isnan(risk(jnp.arange(100.0).at[3].set(np.nan)))


def test_an_ensemble_is_a_step_and_a_cautious_planner_follows_each_member():
    planner, actions = planner_of(ensemble_of(GAINS), horizon=2), jnp.full((1, 2, 1), 0.5)
    assert planner.score(START, 0.0, actions).cost[0] == pytest.approx(GAINS.mean() ** 2)
    for risk, cost in [(safety.mean, np.mean(GAINS**2)), (safety.worst, 1.3**2)]:
        careful = safety.cautious(planner, risk=risk)
        assert careful.score(START, 0.0, actions).cost[0] == pytest.approx(cost)
    assert careful.rollout.advance(START, actions[0]) == pytest.approx(GAINS.mean())


def off_the_islands(centres, width, states, actions, goal):
    return jnp.abs(states[-1, 0] - centres).min() - width


@pytest.mark.parametrize(
    "solver", [iw.solvers.staged(64, 32, 2), iw.solvers.mppi(32, 3)], ids=["staged", "mppi"]
)
def test_no_feasible_plan_breaks_a_veto_though_the_safe_set_is_two_islands(solver):
    """The goal lies between the islands, where the mean of safe plans does."""

    def solve(key, centres, width, gains):
        islands = safety.limit(Partial(off_the_islands, centres, width))
        planner = planner_of(safety.Ensemble(Partial(scaled, gains)), solver=solver)
        planner = safety.cautious(planner, jitter=0.01, copies=3, vetoes={"sea": islands})
        return planner(key, START, centres.mean()), planner._prepared(key, START, None)[0]

    random, count = np.random.default_rng(0), 500
    centres = np.float32(random.uniform(0.3, 0.8, (count, 1)) * [-1, 1])
    widths, gains = random.uniform(0, 0.2, count), random.uniform(0.9, 1.1, (count, 3))
    plans, starts = jax.jit(jax.vmap(solve))(jax.random.split(KEY, count), centres, widths, gains)
    ends = np.asarray(starts + gains[:, None] * plans.actions)  # [count, copies, members]
    beyond = np.abs(ends[..., None] - centres[:, None, None]).min(-1).max((1, 2)) - widths
    np.testing.assert_allclose(plans.vetoes["sea"], beyond, atol=1e-6)
    assert (beyond[plans.feasible] <= 1e-6).all() and (beyond[~plans.feasible] > -1e-6).all()
    assert 100 < plans.feasible.sum() < 450 and np.ptp(starts, axis=1).min() > 0
    assert 0.2 < (plans.actions[plans.feasible] > 0).mean() < 0.8  # Both islands are found.


def test_each_sort_of_veto_forbids_what_it_should():
    vetoes = {
        "fall": safety.chance(lambda states, *_: jax.nn.sigmoid(20 * (states - 1)), 0.01),
        "wall": safety.limit(lambda states, *_: -0.9 - states),
        "doubt": safety.disagreement(0.1),
        "new": safety.novelty(lambda _, actions, __: actions, np.linspace(-1, 0.3, 200)[:, None]),
    }
    planner = safety.cautious(planner_of(ensemble_of(GAINS)), vetoes=vetoes)
    actions = np.float32([-0.7, -0.68, -0.5, -0.47, 0.28, 0.4, 0.58, 0.6])
    scores = planner.score(START, 0.0, actions[:, None, None])
    assert {name: np.flatnonzero(x > 0).tolist() for name, x in scores.vetoes.items()} == {
        "fall": [7],
        "wall": [0],
        "doubt": [0, 1, 2, 6, 7],
        "new": [5, 6, 7],
    }
    assert np.flatnonzero(scores.violation == 0).tolist() == [3, 4]


def test_with_nothing_allowed_the_controller_falls_back_and_says_why():
    vetoes = {
        "wall": safety.limit(lambda states, *_: states - 2),
        "easy": safety.limit(lambda *_: -100.0),
    }
    planner = safety.cautious(planner_of(ensemble_of(GAINS)), vetoes=vetoes)
    mpc = iw.make_mpc(planner, fallback=[0.25])
    for state, why, action in [(0.0, [], 1.0), (5.0, ["wall"], 0.25)]:
        plan, played = mpc.step(KEY, mpc.init(), START + state, 9.0, 0)
        assert plan.why() == why and played == pytest.approx(action, abs=0.01)
    plan, played = mpc.step(KEY, mpc.init(), START + np.nan, 9.0, 0)
    assert plan.why() == ["wall"] and played == 0.25  # What is unknown is not allowed.
    with pytest.raises(iw.InputError, match="fallback=action"):
        iw.make_mpc(planner)

    runner = iw.Runner(planner, rate=100, safe_action=[0], clock=FakeClock(lambda _: 0.001))
    report = runner.run(lambda: np.float32([5]), lambda _: None, 9.0, steps=6)
    assert report["infeasible_because"] == {"wall": report["plans"]} and report["safe_ticks"] == 6


def test_a_circular_search_crosses_the_seam_and_a_wide_round_finds_a_far_well():
    def cost(states, actions, goal):
        gap = 1 - jnp.cos(actions[0, 0] - goal)
        return jnp.where(abs(actions) > np.pi, -1, jnp.minimum(gap, 0.02)).sum()

    box = {"low": [-np.pi], "high": [np.pi], "circular": [0]}
    planner = planner_of(Partial(scaled, 1.0), cost, solver=iw.solvers.staged(200, 16, 8, 6), **box)
    goals = np.pi + jnp.linspace(-0.05, 0.05, 40)
    plans = planner.batch(KEY, jnp.zeros((40, 1)), goals)
    assert np.abs(np.sin(plans.actions[:, 0, 0] - goals)).max() < 3e-3
    assert np.abs(plans.cost).max() < 1e-5
    assert planner.rollouts == 200 + 16 * 8 + 1


@pytest.mark.parametrize("chunk", [32, 1024], ids=["in turn", "together"])
def test_a_choice_takes_the_best_option_that_is_admitted_and_allowed(chunk):
    vetoes = {"start": safety.limit(lambda states, actions, _: states - actions - 3.5)}
    planner = planner_of(Partial(scaled, 1.0), chunk=chunk, solver=iw.solvers.cem(32, 3))
    planner, states = safety.cautious(planner, vetoes=vetoes), jnp.float32([[0], [3], [6], [5]])
    for mask, best in [([1, 1, 1, 1], 1), ([1, 0, 1, 1], 0), ([0, 0, 1, 1], 3)]:
        chosen, plan = planner.choose(KEY, states, jnp.full(4, 6.0), mask=mask)
        assert (chosen, plan.feasible) == (best, best < 2)
        assert plan.cost == pytest.approx(float(5 - states[best, 0]) ** 2, abs=0.3)
    assert not planner.choose(KEY, states, jnp.full(4, 6.0), mask=[0] * 4)[1].feasible


def squared_error(member, batch, key):
    return jnp.mean((jax.vmap(member)(batch["state"], batch["action"]) - batch["next"]) ** 2)


def test_members_train_apart_and_rounds_add_up_and_resume(tmp_path):
    env, seen = iw.envs.make("two_room"), []

    def collect(model, number):
        seen.append(model)
        return safety.transitions(env, None, jax.random.key(number), episodes=4, steps=5)

    def train(rows, number):
        assert len(rows["state"]) == 20 * number
        settings = {"steps": 60, "batch": 4, "learning_rate": 0.3}
        return safety.fit_ensemble(ensemble_of([1, 1]), squared_error, rows, **settings)[0]

    first, second = safety.learn_in_rounds(collect, train, 2, tmp_path)
    assert seen[0] is None and seen[1] is first.model
    np.testing.assert_array_equal(first.data["state"][1:5], first.data["next"][:4])
    assert len(set(jax.tree.leaves(second.model)[0].tolist())) == 2  # Their batches differed.
    errors = [squared_error(x, second.data, None) for x in (second.model, ensemble_of([1]))]
    assert errors[0] < errors[1] / 4
    again = safety.learn_in_rounds(collect, train, 2, tmp_path)
    assert len(seen) == 2
    np.testing.assert_array_equal(again[1].data["next"], second.data["next"])


def test_an_ensemble_resumes_only_its_own_training(tmp_path):
    def gain(value):
        rows = {"state": np.zeros((4, 1)), "action": np.ones((4, 1))}
        rows["next"] = np.full((4, 1), value)
        settings = {"steps": 60, "learning_rate": 0.3, "folder": tmp_path}
        found = safety.fit_ensemble(ensemble_of([1, 1]), squared_error, rows, **settings)[0]
        return jax.tree.leaves(found)[0]

    assert gain(3.0).min() > 2 and gain(-1.0).max() < 0 and gain(3.0).min() > 2
    assert len(list(tmp_path.iterdir())) == 2


def test_an_agents_planner_takes_an_ensemble_of_its_predictor(two_room, demonstrations):
    predictors = safety.fit_predictors(two_room, demonstrations, members=2, steps=3)
    planner, features = two_room.planner("fast"), jnp.zeros(two_room.model.config.latent_size)
    careful = safety.cautious(planner, predictors)
    start = careful._prepared(KEY, features, features)[0]
    actions = jnp.ones((planner.steps, 2))
    paths = jax.jit(lambda rollout: rollout(start, actions))(careful.rollout)[0]
    second = two_room.replace(model=two_room.model.replace(predictor=predictors.member(1)))
    np.testing.assert_allclose(paths[1], second.rollout(features, actions), atol=1e-5)
    assert np.abs(paths[0] - paths[1]).max() > 1e-4
    assert jax.eval_shape(careful, KEY, features, features).actions.shape == actions.shape


SLIDER = """<mujoco><option timestep="0.1"><flag constraint="disable"/></option>
<worldbody><body><joint name="x" type="slide" axis="1 0 0"/>
<geom size="0.1" mass="1"/></body></worldbody>
<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


def test_risks_also_reduce_over_mjx_parameters():
    env = iw.envs.from_mjcf(SLIDER, cost=lambda data, _: data.qvel[0], noise=0)
    models = env.randomised(KEY, 4, body_mass=2)
    masses = models.members.body_mass[:, 1]
    assert 0.5 <= masses.min() < masses.max() <= 2
    np.testing.assert_array_equal(models.members.body_subtreemass, np.c_[masses, masses])
    assert models.members.body_inertia[:, 1, 0] / masses == pytest.approx(0.004)
    planner = safety.cautious(iw.make_sim_planner(env, horizon=1), models, risk=safety.worst)
    scores = planner.replace(chunk=2).score(env.start, None, jnp.float32([[[1]], [[-1]]]))
    np.testing.assert_allclose(scores.cost, [0.1 / masses.min(), -0.1 / masses.max()], rtol=1e-4)
    with pytest.raises(iw.InputError, match="Did you mean 'body_mass'"):
        env.randomised(KEY, 4, body_mas=2)


def test_bad_input_is_named():
    planner, lone = planner_of(ensemble_of(GAINS)), planner_of(Partial(scaled, 1.0))
    doubt, states = {"doubt": safety.disagreement(0.1)}, jnp.zeros((3, 1))
    for call, cause in [
        (lambda: safety.make_ensemble([scaled, scaled]), "hold weights"),
        (lambda: safety.make_ensemble([jnp.zeros(2), jnp.zeros(3)]), "same shapes"),
        (lambda: safety.cautious(safety.cautious(planner)), "only once"),
        (lambda: safety.cautious(planner, vetoes={"wall": distance}), "must come from limit"),
        (lambda: safety.cautious(lone, safety.make_ensemble([{"w": 1.0}])), "0 parts"),
        (lambda: safety.cautious(lone, vetoes=doubt)(KEY, START, 0.0), "2 members"),
        (lambda: safety.cautious(lone, jitter=0.1)(KEY, jnp.int32([0]), 0.0), "no real number"),
        (lambda: safety.cvar(0), "share"),
        (lambda: safety.novelty(distance, np.full((20, 2), np.nan)), "finite"),
        (lambda: planner_of(scaled, circular=[1]), "circular dimension"),
        (lambda: planner_of(scaled, circular=[0], high=[np.inf]), "finite bounds"),
        (lambda: planner.choose(KEY, states, states, mask=[1]), "mask"),
        (lambda: iw.make_mpc(planner, fallback=[np.nan]), "finite"),
        (lambda: safety.learn_in_rounds(lambda *_: [1], None), "dict of arrays"),
    ]:
        with pytest.raises(iw.InputError, match=cause):
            call()
