"""Cube's physics takes a minute to compile, so every test here shares one batched step."""

import jax
import mujoco
import numpy as np
import originals
import pytest

import imwm_jax as iw
from imwm_jax import methods
from imwm_jax.envs import arm, cube, cube_models
from imwm_jax.runtime.demonstrations import render

KEY, BATCH = jax.random.key(0), 8
STEP = jax.jit(jax.vmap(cube.Cube.step, (None, 0, 0, 0)))
EXPERT = jax.jit(jax.vmap(cube.Cube.demonstrate, (None, 0, 0)))


@pytest.fixture(scope="module")
def env():
    return iw.envs.make("cube")


def play(env, states, policy, steps):
    """Returns the vectors [BATCH, steps + 1, 41] that `policy(keys, states, step)` leads to."""
    vectors = [jax.vmap(env.to_vector)(states)]
    for step in range(steps):
        keys = jax.random.split(jax.random.fold_in(KEY, step), BATCH)
        states = STEP(env, keys, states, np.asarray(policy(keys, states, step)))[0]
        vectors.append(jax.vmap(env.to_vector)(states))
    return np.stack(vectors, axis=1)


def hands(vectors):
    """Returns where MuJoCo's own engine puts the point between the fingers."""
    model = cube_models.dynamics()
    data, found = mujoco.MjData(model), []
    for vector in vectors.reshape(-1, 41):
        data.qpos[:6] = vector[:6]
        mujoco.mj_kinematics(model, data)
        found.append(data.site("pinch").xpos.copy())
    return np.reshape(found, (*vectors.shape[:-1], 3))


@pytest.fixture(scope="module")
def demonstrations(env):
    states = jax.vmap(env.reset)(jax.random.split(KEY, BATCH))[0]
    return play(env, states, lambda keys, states, _: EXPERT(env, keys, states), 200)


@pytest.mark.slow
def test_actions_of_the_original_move_the_hand_and_lift_the_cube(env):
    starts = jax.vmap(env.reset)(jax.random.split(KEY, BATCH))[0]

    def act_as_expert(vectors, step):
        states = jax.vmap(env.from_vector)(vectors).replace(target=starts.target)
        return EXPERT(env, jax.random.split(jax.random.fold_in(KEY, step), BATCH), states)

    data = originals.simulate_cube(np.asarray(jax.vmap(env.to_vector)(starts)), act_as_expert, 60)
    played = play(env, starts, lambda _, __, step: data["action"][:, step], 60)
    expected = hands(np.concatenate([data["qpos"], data["qvel"]], axis=-1))
    assert np.median(np.linalg.norm(hands(played) - expected, axis=-1)) < 0.005
    original_lifts, lifts = (x[..., 16].max(axis=1) > 0.1 for x in (data["qpos"], played))
    assert original_lifts.sum() >= 5 and lifts[original_lifts].mean() > 0.6


def test_episodes_start_at_one_point_with_the_cube_anywhere(demonstrations):
    starts = demonstrations[:, 0]
    np.testing.assert_allclose(hands(starts), np.tile(cube.START, (BATCH, 1)), atol=1e-4)
    assert np.ptp(starts[:, 5]) > 2 and np.ptp(starts[:, 15]) > 0.2


def test_the_expert_carries_the_cube_again_and_again_within_the_fence(demonstrations):
    high = demonstrations[..., 16] > 0.12
    assert np.median((high[:, 1:] & ~high[:, :-1]).sum(axis=1)) >= 2
    places = demonstrations[..., 14:16]
    assert (places >= cube.FENCE[0]).all() and (places <= cube.FENCE[1]).all()


def test_inverse_kinematics_turns_the_short_way(env):
    yaw = arm.effector(env.model, cube.HOME)[3]
    angles = arm.reach(env.model, cube.HOME, np.float32([0.5, -0.2, 0.1, yaw + 0.3]), 12)
    pose = arm.effector(env.model, angles)
    np.testing.assert_allclose(pose[:3], [0.5, -0.2, 0.1], atol=1e-4)
    assert np.cos(pose[3] - yaw - 0.3) > 0.9999 and abs(angles[5]) < np.pi


def test_success_looks_at_the_cube_alone(env):
    goal = env.from_vector(np.zeros(41))
    for height, success in [(0.0399, True), (0.0401, False)]:
        vector = np.r_[np.ones(14), 0, 0, height, np.ones(24)]
        assert env.success(env.from_vector(vector), goal) == success


@pytest.mark.slow
def test_the_shipped_checkpoint_lifts_the_cube_to_its_goal(env, demonstrations):
    model = iw.load("cube").model
    controller = methods.controller(model, "fast")
    act = jax.jit(jax.vmap(type(controller).step, (None, 0, 0, 0, 0, None)))
    encode = jax.jit(jax.vmap(type(model.encoder).__call__, (None, 0)))

    def see(vectors):
        return encode(model.encoder, render(env, vectors, 64))

    def policy(keys, states, step):
        nonlocal memory
        features = see(jax.vmap(env.to_vector)(states))
        memory, actions = act(controller, keys, memory, features, goal_features, step)
        return actions

    ends = np.maximum((demonstrations[..., 16] > 0.12).argmax(axis=1), 25)
    starts, goals = (demonstrations[np.arange(BATCH), row] for row in (ends - 25, ends))
    goal_features, memory = see(goals), jax.vmap(controller.init)(see(starts))
    played = play(env, jax.vmap(env.from_vector)(starts), policy, 50)
    distances = np.linalg.norm(played[..., 14:17] - goals[:, None, 14:17], axis=-1)
    assert ((distances[:, 0] > 0.04) & (distances.min(axis=1) <= 0.04)).sum() >= 6


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(iw.InputError, match=r"\[cube\] extra"):
        cube_models.dynamics()
