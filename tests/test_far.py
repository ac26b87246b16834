"""Far goals: aligned costs, the tasks, waypoints and the hierarchy."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import imwm_jax as iw
from imwm_jax.core.config import ModelConfig
from imwm_jax.models.library import library
from imwm_jax.runtime.corpus import prepare
from imwm_jax.runtime.demonstrations import demonstrate
from imwm_jax.runtime.pairs import draw_pairs, rules_of

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("objective", "executed", "weights"),
    [
        ("terminal", 2, [0, 0, 0, 1]),
        ("prefix", 2, [1, 0, 0, 0]),
        ("prefix", 3, [0, 1, 0, 0]),  # Part of a block counts as the block.
        ("running", 2, [0.25] * 4),
        ("onward", 6, [0, 0, 3 / 7, 4 / 7]),
        ("onward", None, [0, 0, 0, 1]),
    ],
)
def test_the_objectives_are_time_weights_of_one_term(objective, executed, weights):
    cost, actions = iw.costs.Distance(objective, executed), np.zeros((8, 1))
    found = [cost(path[:, None], actions, np.zeros(1)) for path in np.eye(4)]
    np.testing.assert_allclose(found, weights, 1e-6)


@pytest.mark.parametrize(("objective", "arrives"), [("onward", True), ("terminal", False)])
def test_the_default_cost_follows_the_replanning_interval(objective, arrives):
    cost, solver = iw.costs.Distance(objective), iw.solvers.cem(200, 15)
    planner = iw.make_planner(jnp.add, cost, horizon=12, low=[-1], high=[1], solver=solver)
    mpc, state = iw.make_mpc(planner, 12).replace(execute=2), jnp.zeros(1)
    memory = mpc.init()
    for clock in range(6):
        memory, action = mpc.step(jax.random.key(clock), memory, state, jnp.full(1, 4.0), clock)
        state += action
    assert (abs(state[0] - 4) < 0.5) == arrives


@pytest.mark.parametrize(
    ("size", "shape"), [("u", (3, 3)), ("medium", (6, 6)), ("large", (10, 7)), ("giant", (13, 13))]
)
def test_a_maze_is_connected_keeps_the_point_out_of_walls_and_has_far_goals(size, shape):
    env = iw.envs.make(f"maze_{size}")
    assert env.walls[1:-1, 1:-1].shape == shape and ndimage.label(~env.walls)[1] == 1
    played = jax.device_get(demonstrate(env, KEY, 0))
    for corner in 0.195 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]):
        assert not env.walls[*np.moveaxis((played.vectors + corner).astype(int), -1, 0)].any()
    moves, asked = np.diff(played.vectors, axis=1), 0.2 * played.actions[:, :-1]
    assert (np.abs(moves) <= np.abs(asked) + 2e-3).all()
    assert np.isclose(moves, asked, atol=1e-5).mean() > 0.6

    rules, cells = rules_of(env, None), np.argwhere(~env.walls)
    pairs, lengths = draw_pairs(env, rules, 200, KEY), shortest_path(cdist(cells, cells) == 1)
    starts, goals = (cdist(x, cells + 0.5).argmin(axis=1) for x in (pairs.start, pairs.goal))
    assert rules.budget == 2000 and (lengths[starts, goals] >= lengths.max() / 2).all()


def test_no_two_tasks_can_share_a_compiled_program():
    names = ["two_room", "far_door", "wall", "push_t", "maze_u", "maze_medium"]
    structures = [jax.tree.structure(iw.envs.make(name)) for name in names]
    assert [structures.count(x) for x in structures] == [1] * len(names)


def test_far_door_leads_away_from_its_goals():
    env = iw.envs.make("far_door")
    pairs = draw_pairs(env, rules := rules_of(env, None), 200, KEY)
    assert rules.budget == 75 and max(pairs.start[:, 1].max(), pairs.goal[:, 1].max()) <= 70
    assert ((pairs.start[:, 0] < 100) == (pairs.goal[:, 0] > 124)).all()
    assert 70 < (pairs.start[:, 0] < 112).sum() < 130
    for y, passes in [(49, False), (175, True)]:
        assert (
            env.step(KEY, env.from_vector([98, y]), jnp.array([1, 0]))[0].vector[0] > 100
        ) == passes
        assert env.render(env.from_vector([30, 30]), 224)[y, 112].any() == passes


def test_the_shortest_path_joins_episodes_and_keeps_to_their_direction():
    # A one-way ring, of which no episode covers more than a sixth.
    rng = np.random.default_rng(0)
    turns = rng.uniform(0, 2 * np.pi, (300, 1)) + np.linspace(0, 1, 30)
    latents = np.float32(np.stack([np.cos(turns), np.sin(turns)], axis=-1)).reshape(-1, 2)
    found = library(latents, np.full(300, 30), ModelConfig(latent_size=2, landmarks=64), rng)
    here, goal, path = np.float32([1, 0]), np.float32([0, -1]), []
    for _ in range(25):
        path.append(here := np.asarray(found.along_path(here, goal)))
    angles = np.unwrap(np.arctan2(*np.transpose(path)[::-1]))
    assert (np.diff(angles) >= 0).all() and np.diff(angles).max() < 0.4
    assert angles[0] > 0 and angles[-1] == pytest.approx(1.5 * np.pi)
    waypoint = found.along_segment(np.float32([1, 0]), np.float32([np.cos(0.9), np.sin(0.9)]))
    assert 0.15 < np.arctan2(*waypoint[::-1]) < 0.3  # A block turns by 0.17.


def test_five_folds_hold_out_every_episode_once():
    data = iw.make_dataset(actions=np.zeros((20, 30, 1)), state=np.zeros((20, 30, 1)))
    folds = [prepare(data, ModelConfig(), 0, fold) for fold in range(1, 6)]
    assert sorted(np.concatenate([x.held_out for x in folds])) == list(range(20))
    assert all(sorted([*x.train, *x.held_out]) == list(range(20)) for x in folds)


def test_angles_that_wrap_are_found_and_encoded_without_a_jump():
    walk = np.cumsum(np.random.default_rng(0).normal(0, 0.3, (20, 80, 4)), axis=1)
    walk[..., 1] %= 2 * np.pi
    walk[..., 2] = np.clip(walk[..., 2], -np.pi, np.pi)
    walk[..., 3] = np.random.default_rng(1).uniform(0, 2 * np.pi, (20, 80))
    assert iw.make_dataset(actions=walk, state=walk).find_periods() == {1: 2 * np.pi}
    encoder = iw.load("wall").model.encoder.replace(angles=(1,), centre=0.0, scale=1.0)
    np.testing.assert_allclose(encoder([5, 0.001]), encoder([5, 2 * np.pi - 0.001]), atol=0.01)


def test_waypoints_pass_the_far_door_where_a_flat_planner_does_not():
    results = iw.evaluate(iw.load("far_door"), ["world_model", "fast"], episodes=16)
    scores = results["planners"]
    assert results["protocol"]["name"] == "long" and not scores["fast"]["true_state"]
    assert scores["fast"]["success"] > 0.9 and scores["world_model"]["success"] < 0.3


@pytest.mark.slow
def test_the_hierarchy_crosses_a_maze_and_the_report_draws_its_subgoals(tmp_path):
    scores = iw.evaluate(iw.load("maze_medium"), ["hierarchy"], episodes=16, out=tmp_path)[
        "planners"
    ]
    assert scores["hierarchy"]["success"] > 0.9 and scores["hierarchy"]["true_state"]
    for record in scores["hierarchy"]["records"] + scores["random"]["records"]:
        assert record["success"] == record["success_at_end"] == (record["final_distance"] < 0.5)
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 8


def test_samples_keep_to_the_maze_and_the_student_follows_ddim():
    agent, env = iw.load("maze_giant"), iw.envs.make("maze_giant")
    encoder, diffusion = agent.model.encoder, agent.model.diffusion
    starts = jax.vmap(lambda key: agent.encode(env.reset(key)[0].vector))(
        jax.random.split(KEY, 500)
    )
    noise = jax.random.normal(KEY, (500, 2))
    slow, quick = (
        np.asarray(jax.vmap(f)(starts, noise) * encoder.scale + encoder.centre)
        for f in (diffusion.ddim, diffusion)
    )
    blind = np.asarray((starts + diffusion.spread * noise) * encoder.scale + encoder.centre)
    in_walls = [env.walls[*x.astype(int).clip(0, 14).T].mean() for x in (slow, blind)]
    assert in_walls[0] < in_walls[1] / 4
    assert np.linalg.norm(slow - starts * encoder.scale - encoder.centre, axis=1).mean() > 0.5
    assert np.median(np.linalg.norm(quick - slow, axis=1)) < 0.1


@pytest.mark.slow
def test_far_parts_train_on_a_base_that_keeps_its_guide(tmp_path):
    iw.collect("wall", 200, tmp_path / "wall.h5", image_size=0)
    base = iw.load("wall")
    flat = dataclasses.replace(base.model.config, landmarks=0, subgoals=0)
    base = base.replace(model=base.model.replace(config=flat, library=None, diffusion=None))
    for name, remedy in [("waypoints", "--landmarks"), ("hierarchy", "--subgoals")]:
        with pytest.raises(iw.InputError, match=remedy):
            base.controller(name)
    settings = {"landmarks": 32, "subgoals": 2, "diffusion_width": 8, "proposal_steps": 0}
    settings |= {"diffusion_steps": 100, "distillation_steps": 100}
    with pytest.raises(iw.InputError, match="both"):
        iw.train(tmp_path / "wall.h5", tmp_path, base=base, **settings)
    agent = iw.train(tmp_path / "wall.h5", tmp_path, base=base, intuition_steps=0, **settings)
    chex.assert_trees_all_equal(*(jax.tree.leaves(x.model.guide) for x in (agent, base)))
    curves = agent.record["curves"]
    assert list(curves) == ["diffusion", "distillation"]
    assert all(np.mean(x["loss"][-5:]) < np.mean(x["loss"][:5]) for x in curves.values())
    assert agent.model.library.landmarks.shape == (32, 2)
    with pytest.raises(iw.InputError, match="two levels"):
        agent.planner("hierarchy")
