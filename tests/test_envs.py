import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import originals
import pytest
from conftest import REFERENCE
from PIL import Image

import imwm_jax as iw
from imwm_jax.envs import reacher
from imwm_jax.runtime.demonstrations import demonstrate, render

KEY = jax.random.key(0)
SOURCES = ["simulated"] + ["recorded"] * REFERENCE.exists()
FRAME_CASES = [("simulated", "two_room", 0.2), ("simulated", "push_t", 1.0)]
if REFERENCE.exists():  # The MuJoCo tasks' original frames need OpenGL.
    FRAME_CASES += [("recorded", *case[1:]) for case in FRAME_CASES]
    FRAME_CASES += [("recorded", "reacher", 4.0), ("recorded", "cube", 8.0)]


def load_episodes(source, task):
    if source == "simulated":
        return originals.simulate(task)
    return dict(np.load(REFERENCE / f"{task}.npz"))


@jax.jit
def replay(env, starts, actions):
    def step(state, action):
        state = env.step(KEY, state, action)[0]
        return state, env.to_vector(state)

    return jax.vmap(lambda x, a: jax.lax.scan(step, env.from_vector(x), a)[1])(starts, actions)


def hits(env, vectors, goals):
    def hit(vector, goal):
        return env.success(env.from_vector(vector), env.from_vector(goal))

    return jax.vmap(jax.vmap(hit, (0, None)))(vectors, goals)


def recorded_states(data):
    return data["state"] if "state" in data else np.concatenate([data["qpos"], data["qvel"]], -1)


@pytest.mark.parametrize(
    ("task", "tolerance", "flags"),
    [("two_room", 1e-3, "success_goal25"), ("reacher", 1e-4, "success")],
)
@pytest.mark.parametrize("source", SOURCES)
def test_steps_and_success_match_the_original(source, task, tolerance, flags):
    data, env = load_episodes(source, task), iw.envs.make(task)
    states = recorded_states(data)
    played = replay(env, states[:, 0], data["action"])
    np.testing.assert_allclose(played[..., :2], states[:, 1:, :2], atol=tolerance, rtol=0)
    expected = data[flags]
    if task == "reacher":  # The original also looks between an action's two physics steps.
        expected = (np.abs(data["qpos"][:, 1:] - data["goal"][:, None]) < 0.05).all(axis=-1)
        mid_step = (np.abs(data["qpos_mid"] - data["goal"][:, None]) < 0.05).all(axis=-1)
        np.testing.assert_array_equal(expected | mid_step, data[flags])
    np.testing.assert_array_equal(hits(env, played, states[:, 25]), expected)


@pytest.mark.parametrize(("source", "task", "tolerance"), FRAME_CASES)
def test_frames_match_the_original(source, task, tolerance):
    data, stride = load_episodes(source, task), 4 if task == "cube" else 1
    for size in [64] if task == "cube" else [64, 224]:
        states = recorded_states(data)[tuple(data[f"frame{size}_index"].T)]
        frames = render(iw.envs.make(task), np.float32(states[::stride]), size)
        assert frames.dtype == np.uint8
        errors = np.abs(np.asarray(frames, float) - data[f"frame{size}"][::stride])
        assert errors.mean() < tolerance


@pytest.mark.parametrize("source", SOURCES)
def test_push_t_follows_the_original_where_it_touches_no_wall(source):
    data, env = load_episodes(source, "push_t"), iw.envs.make("push_t")
    states, free = np.float32(data["state"]), ~data["wall_contact"].any(axis=1)
    played = replay(env, states[:, 0], data["action"])
    assert free.sum() >= 8 and np.median(np.ptp(states[free, :, 2:4], axis=1)) > 5
    np.testing.assert_allclose(played[free, :, :4], states[free, 1:, :4], atol=0.5)
    np.testing.assert_array_equal(
        hits(env, played, states[:, 25])[free], data["success_goal25"][free]
    )


def test_a_centred_push_slides_the_tee_to_the_wall_without_turning_it():
    start, push = np.float32([[256, 280, 256, 300, 0, 0, 0]]), np.float32([0, 0.1])
    played = replay(iw.envs.make("push_t"), start, np.tile(push, (1, 22, 1)))[0]
    np.testing.assert_allclose(played[5:15, 3] - played[5:15, 1], 15, atol=0.5)
    np.testing.assert_allclose(np.sin(played[:, 4]), 0, atol=0.01)
    assert played[-1, 3] + 120 == pytest.approx(504, abs=3)


def test_the_push_t_expert_reaches_its_targets_and_must_move_the_block():
    env = iw.envs.make("push_t")
    episodes = demonstrate(env, KEY, 0)
    assert (episodes.steps < env.max_steps).mean() > 0.95
    start, goal = episodes.vectors[:, 20], episodes.vectors[:, 45]
    teleported = start.at[:, :2].set(goal[:, :2])
    assert hits(env, teleported[:, None], goal).mean() < 0.3


def test_reacher_agrees_with_mujocos_own_engine_at_the_wrist_limit():
    rng = np.random.default_rng(0)
    starts = rng.uniform(-2, 2, (32, 4))
    actions = np.clip(rng.uniform(-1, 1, (32, 50, 2)) + rng.uniform(-1, 1, (32, 1, 2)), -1, 1)
    played = replay(iw.envs.make("reacher"), starts, actions.astype(np.float32))
    model = mujoco.MjModel.from_xml_path(reacher.__file__.replace(".py", ".xml"))
    model.opt.iterations, model.opt.ls_iterations = 100, 50
    for start, controls, ours in zip(starts, actions, played, strict=True):
        data = mujoco.MjData(model)
        data.qpos, data.qvel = start[:2], start[2:]
        for control in controls:
            data.ctrl = control
            mujoco.mj_step(model, data, nstep=2)
        np.testing.assert_allclose(ours[-1, :2], data.qpos, atol=1e-4)
    assert np.abs(played[..., 1]).max() > reacher.WRIST_LIMIT


@pytest.mark.parametrize(
    ("start", "action", "end"),
    [
        ((98, 120), (1, 1), (99.5, 125)),  # The wall stops x alone.
        ((126, 120), (-1, 0), (124.5, 120)),
        ((98, 49), (1, 0), (103, 49)),  # The door.
        ((111, 63), (0, 1), (99.5, 68)),  # Sliding out of the doorway.
        ((22, 202), (-9, 9), (21, 203)),
    ],
)
def test_two_room_walls(start, action, end):
    env = iw.envs.make("two_room")
    assert env.to_vector(env.step(KEY, env.from_vector(start), action)[0]).tolist() == list(end)


def test_a_small_two_room_frame_is_the_large_one_shrunk():
    env = iw.envs.make("two_room")
    state = env.from_vector([104.3, 60.6])
    large = Image.fromarray(np.asarray(env.render(state, size=224)))
    shrunk = np.asarray(large.resize((48, 48), Image.Resampling.BILINEAR), int)
    assert np.abs(shrunk - np.asarray(env.render(state, size=48))).max() <= 2


@pytest.mark.parametrize(
    ("task", "offset", "success"),
    [
        ("two_room", (15.99, 0), True),
        ("two_room", (16, 0), False),
        ("two_room", (11.4, 11.4), False),
        ("maze_u", (0.35, 0.35), True),
        ("maze_u", (0.36, 0.36), False),
        ("reacher", (0.0499, -0.0499, 9, 9), True),
        ("reacher", (0.0501, 0, 0, 0), False),
        ("reacher", (0, -0.0501, 0, 0), False),
        ("reacher", (2 * np.pi, 0, 0, 0), False),
        ("push_t", (14.1, 0, 14.1, 0, 2 * np.pi - 0.349, 99, 99), True),
        ("push_t", (14.2, 0, 14.2, 0, 0, 0, 0), False),
        ("push_t", (0, 0, 0, 0, 0.35, 0, 0), False),
    ],
)
def test_success_thresholds(task, offset, success):
    env = iw.envs.make(task)
    assert env.success(env.from_vector(offset), env.from_vector(np.zeros(len(offset)))) == success


@pytest.mark.parametrize("task", ["two_room", "reacher", "push_t"])
def test_each_reset_draws_a_fresh_start(task):
    env = iw.envs.make(task)
    starts = jax.vmap(lambda key: env.to_vector(env.reset(key)[0]))(jax.random.split(KEY, 500))
    assert len(np.unique(starts, axis=0)) == 500
    if task == "two_room":
        assert (np.abs(starts[:, 0] - 112) >= 12).all() and 200 < starts[:, 0].max() <= 209


def test_arriving_and_timing_out_are_distinct():
    episodes = demonstrate(iw.envs.make("two_room"), KEY, 0)
    last = jax.tree.map(lambda x: x[jnp.arange(len(x)), episodes.steps], episodes.timesteps)
    np.testing.assert_array_equal(last.terminated, ~last.truncated)
    assert (episodes.steps[last.truncated] == 100).all()
    assert 0.2 < last.truncated.mean() < 0.4  # 29% in the original.


def test_mistakes_are_named():
    env = iw.envs.make("two_room")
    with pytest.raises(iw.InputError, match="Did you mean 'two_room'"):
        iw.envs.make("tworoom")
    with pytest.raises(iw.InputError, match=r"state vector must have shape \[2\]"):
        env.from_vector([1, 2, 3])
    with pytest.raises(iw.InputError, match=r"action must have shape \[2\]"):
        env.step(KEY, env.from_vector([50, 50]), 1.0)
