"""Users' own simulators: MJCF, Brax, Playground and Gymnasium."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from conftest import TINY
from flax import struct
from gymnasium.utils.env_checker import check_env

import imwm_jax as iw
import imwm_jax.gym
from imwm_jax.envs import physics
from imwm_jax.envs.adapters import AdaptedState

KEY = jax.random.key(0)
ARM = """<mujoco><worldbody><camera name="side" pos="0 -2 0" xyaxes="1 0 0 0 0 1"/><body name="arm">
<joint name="hinge" axis="0 1 0"/><geom size="0.1" pos="0.3 0 0"/><site name="tip" pos="0.5 0 0"/>
</body></worldbody><keyframe><key name="up" qpos="-1" act="0.5"/></keyframe>
<actuator><general joint="hinge" dyntype="filter" dynprm="0.01" ctrlrange="1 9"/></actuator>
</mujoco>"""


def test_an_mjcf_model_steps_as_mujoco_does_and_is_scored_after_the_step(tmp_path):
    (tmp_path / "arm é.xml").write_text(ARM)
    goal = {"tip": [0, 0, 0.5], "hinge": 0.2}
    env = iw.envs.from_mjcf(
        tmp_path / "arm é.xml", goal=goal, substeps=10, keyframe="up", max_steps=3, camera="side"
    )
    model = mujoco.MjModel.from_xml_string(ARM)
    data, (state, _) = mujoco.MjData(model), env.reset(KEY)
    data.qpos, data.qvel, data.act = np.split(env.to_vector(state), 3)
    assert 0 < abs(data.qpos[0] + 1) < 0.05 and data.act[0] == 0.5
    assert (env.low, env.high) == (1, 9)
    for number, action in enumerate([0.0, 5.0, 20.0]):
        state, timestep = env.step(KEY, state, jnp.array([action]))
        data.ctrl = action
        mujoco.mj_step(model, data, 10)
        mujoco.mj_forward(model, data)
        expected = np.r_[data.qpos, data.qvel, data.act]
        np.testing.assert_allclose(env.to_vector(state), expected, atol=1e-4)
        cost = np.linalg.norm(data.site_xpos[0] - goal["tip"]) + abs(data.qpos[0] - 0.2)
        assert timestep.reward == pytest.approx(-cost, abs=1e-4)
        assert timestep.truncated == (number == 2) and not timestep.terminated
    rows, columns, _ = np.nonzero(env.render(state, 32))
    assert rows.mean() < 15 and columns.mean() > 17  # Up and to the right.


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("absent.xml", {}, "absent.xml"),
        (ARM[:50], {}, "cannot load"),
        ("<mujoco/>", {}, "no actuator"),
        (ARM, {}, "Give a cost"),
        (ARM, {"goal": {"tipp": [0, 0, 0]}}, "Did you mean 'tip'"),
        (ARM, {"goal": {"tip": [0, 0]}}, "goal of 'tip'"),
        (ARM, {"goal": {"hinge": 0}, "keyframe": "down"}, "Unknown keyframe"),
    ],
    ids=range(7),
)
def test_mistakes_with_a_model_are_named(model, options, message):
    with pytest.raises(iw.InputError, match=message):
        iw.envs.from_mjcf(model, **options)


class Walk(struct.PyTreeNode):
    obs: jax.Array
    reward: jax.Array
    done: jax.Array


class Cliff:
    """In Brax's shape. The reward is the position; past 1 the episode ends, and it would go on."""

    action_size = 1
    unwrapped = property(lambda self: self)

    def reset(self, key):
        return Walk(jnp.zeros(1), jnp.float32(0), jnp.float32(0))

    def step(self, state, action):
        x = state.obs + action / 4
        return Walk(x, x[0], jnp.float32(x[0] > 1))


def test_rewards_stop_at_termination_in_a_repeat_and_in_a_plan():
    env = iw.envs.from_brax(Cliff(), repeat=3, max_steps=30)
    state = env.step(KEY, env.reset(KEY)[0], jnp.ones(1))[0]
    _, timestep = env.step(KEY, state, jnp.full(1, 7.0))
    assert timestep.terminated and timestep.reward == 1.0 + 1.25
    mpc = iw.make_mpc(iw.make_sim_planner(env, horizon=8))
    played = iw.play(env, mpc, KEY, env.reset(KEY)[0], 12)
    assert not played.timesteps.terminated.any() and played.timesteps.truncated.argmax() == 9
    assert played.total_reward == pytest.approx(played.timesteps.reward[:10].sum())
    assert played.total_reward > 20
    with pytest.raises(iw.InputError, match="with a reward"):
        iw.make_sim_planner(iw.envs.make("two_room"), horizon=5)


def test_a_plan_meets_new_noise_at_each_step_and_from_each_start():
    env = iw.envs.from_brax(Cliff())

    class Noisy(type(env)):
        def step(self, key, state, action):
            state, timestep = env.step(key, state, action)
            return state, timestep.replace(reward=jax.random.normal(key))

    rollout = iw.make_sim_planner(env, horizon=3).rollout.replace(env=Noisy(**vars(env)))
    first = env.reset(KEY)[0]
    starts = first, env.step(KEY, first, jnp.ones(1))[0]
    assert len(np.unique([rollout(x, jnp.zeros((3, 1))).reward for x in starts])) == 6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Brax System")
@pytest.mark.parametrize("name", ["mjcf", "brax", "reacher", "cube"])
def test_no_product_in_physics_or_drawing_is_left_for_a_gpu_to_round(name):
    env = {
        "mjcf": lambda: iw.envs.from_mjcf(ARM, goal={"tip": [0, 0, 0.5]}, camera="side"),
        "brax": lambda: iw.envs.from_brax("hopper", camera=0),
    }.get(name, lambda: iw.envs.make(name))()
    program = jax.jit(lambda: env.render(env.step(KEY, env.reset(KEY)[0], env.high)[0])).trace()
    text = str(program.jaxpr)
    assert text.count("dot_general[") == text.count("precision=(Precision.HIGHEST") > 0


@pytest.mark.filterwarnings("ignore:Brax System")
def test_a_brax_environment_runs_and_wrappers_are_refused():
    from brax import envs

    env = iw.envs.from_brax("inverted_pendulum", repeat=2)
    state, timestep = env.step(KEY, env.reset(KEY)[0], jnp.ones(1))
    assert timestep.reward == 2 and env.to_vector(state)[2] > 1  # The cart gathers speed.
    with pytest.raises(iw.InputError, match="unwrapped"):
        iw.envs.from_brax(envs.create("fast"))
    with pytest.raises(iw.InputError, match="backend='mjx'"):
        iw.envs.from_brax(envs.get_environment("inverted_pendulum"))


def test_a_brax_environment_without_an_mjx_backend_raises_input_error():
    with pytest.warns(UserWarning), pytest.raises(iw.InputError, match=r"'swimmer'.*from_mjcf"):
        iw.envs.from_brax("swimmer")


def test_action_repeat_is_the_default_repeat():
    class Repeating(Cliff):
        _config = {"action_repeat": 3, "episode_length": 30}  # noqa: RUF012

    env = iw.envs.from_playground(Repeating())
    assert env.to_vector(env.step(KEY, env.reset(KEY)[0], jnp.ones(1))[0]) == 0.75
    assert env.max_steps == 10 and iw.envs.from_playground(Repeating(), repeat=1).repeat == 1


class RandomWalk(Walk):
    info: dict


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_a_rollout_does_not_know_the_noise_of_a_key_in_the_state(make_key):
    class Gusty(Cliff):
        def reset(self, key):
            return RandomWalk(jnp.zeros(1), jnp.float32(0), jnp.float32(0), {"rng": make_key(3)})

        def step(self, state, action):
            rng, gust_key = jax.random.split(state.info["rng"])
            return state.replace(reward=jax.random.normal(gust_key), info={"rng": rng})

    env = iw.envs.from_brax(Gusty())
    start = env.reset(KEY)[0]
    predicted = iw.make_sim_planner(env, horizon=2).rollout(start, jnp.zeros((2, 1))).reward
    actual = env.step(KEY, start, jnp.zeros(1))[1].reward
    assert len({float(actual), *predicted.tolist()}) == 3


@pytest.mark.usefixtures("unoptimised")
def test_an_adapted_frame_shows_the_state_after_the_step():
    model = mujoco.MjModel.from_xml_string(ARM)

    class Arm(Cliff):
        mj_model, mjx_model = model, physics.put(model)

    class PlaygroundState(struct.PyTreeNode):
        data: physics.mjx.Data

    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    data.qpos = -1.5  # As after `mjx.step`, the poses are those of an earlier qpos.
    state = AdaptedState(PlaygroundState(physics.mjx.put_data(model, data, impl="jax")), 0)
    adapted = iw.envs.from_playground(Arm(), camera=0)
    mujoco.mj_forward(model, data)
    expected = np.float32(adapted.scene.draw(data, 32))
    np.testing.assert_allclose(adapted.render(state, 32), expected, atol=2)


def test_our_tasks_are_gymnasium_environments():
    assert {"imwm_jax/PushT-v0", "imwm_jax/Cube-v0"} <= gymnasium.registry.keys()
    env = gymnasium.make("imwm_jax/TwoRoom-v0", render_mode="rgb_array", image_size=32)
    with pytest.warns(UserWarning, match="infinity"):
        check_env(env.unwrapped)
    _, info = env.reset(options={"state": [50, 50], "goal_state": [50, 75]})
    assert info["goal"]["pixels"].shape == (32, 32, 3)
    assert [env.step(np.float32([0, 1]))[1:4] for _ in range(2)] == [(0, 0, 0), (1, 1, 0)]
    env.reset(seed=0)
    assert len({tuple(env.reset()[0]["state"]) for _ in range(3)}) == 3
    assert [env.step(np.float32([0, 0]))[3] for _ in range(50)] == [False] * 49 + [True]


class Dot(gymnasium.Env):
    """A point on a plane, with a box of actions that is not centred."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, render_mode=None):
        self.render_mode, self.action_space = render_mode, gymnasium.spaces.Box(0, 4, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32(self.np_random.uniform(-0.5, 0.5, 2))
        return self.x, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x[:] = np.clip(self.x + (action - 2) / 30, -1, 1)  # In place, as some do.
        return self.x, 1.0, False, False, {}

    def render(self):
        rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in (40, 60)), indexing="ij")
        glow = np.exp(-30 * ((columns - self.x[0]) ** 2 + (rows - self.x[1]) ** 2))
        return np.uint8(glow[..., None] * [255, 90, 0])


gymnasium.register("Dot-v0", Dot, max_episode_steps=40)


@pytest.fixture(scope="module")
def dots(tmp_path_factory):
    path = tmp_path_factory.mktemp("dots") / "dots.h5"
    iw.collect("Dot-v0", 60, path, image_size=32)
    return path


def test_collection_from_gymnasium_pairs_each_action_with_its_step(dots):
    data = iw.load_dataset(dots, ["pixels", "state"])
    assert data.lengths.tolist() == [41] * 60 and np.array(data.bounds).tolist() == [[0, 0], [4, 4]]
    states, actions = data.states.reshape(60, 41, 2), data.actions.reshape(60, 41, 2)
    np.testing.assert_allclose(
        states[:, 1:], np.clip(states + (actions - 2) / 30, -1, 1)[:, :-1], 0, 1e-6
    )
    assert len(np.unique(states[:, 0, 0])) == 60
    brightest = data.read_frames(3, slice(None))[..., 0].sum(axis=1).argmax(axis=1)
    np.testing.assert_allclose((brightest + 0.5) / 16 - 1, states[3, :, 0], atol=0.06)


@pytest.mark.parametrize(
    "observations",
    [["state"], pytest.param(["pixels", "state"], marks=pytest.mark.slow)],
    ids="+".join,
)
def test_a_model_of_state_reaches_goals_on_the_host(dots, tmp_path, observations):
    settings = {"encoder": "palette", "latent_size": 9, "width": 32, "proposal_steps": 600}
    agent = iw.train(dots, tmp_path, observations=observations, **TINY | settings)
    task = iw.envs.from_gymnasium("Dot-v0", tolerance=0.08)
    results = iw.evaluate(agent, ["proposal"], task=task, episodes=20, out=tmp_path)
    scores = json.loads((tmp_path / "results.json").read_text())["planners"]
    assert scores["proposal"]["success"] > 0.8 > 0.5 > scores["random"]["success"]
    assert scores["proposal"]["true_state"] and "true state" in results["observation"]
    assert ("image/gif" in (tmp_path / "report.html").read_text()) == ("pixels" in observations)
    with pytest.raises(iw.InputError, match=r"state vector must|observes pixels and state"):
        agent.encode(np.zeros((32, 32, 3), np.uint8))
    with pytest.raises(iw.InputError, match=r"dots\.h5.*--observations"):
        iw.train(dots, tmp_path / "again", base=agent, observations=["pixels"])


def test_on_the_host_an_end_is_no_success_and_pairs_follow_the_seed(two_room):
    class Fragile(Dot):
        def step(self, action):
            return *super().step(action)[:2], not action.any(), False, {}

    task = iw.envs.from_gymnasium(Fragile("rgb_array"), tolerance=0.1, max_steps=40)
    found = [iw.evaluate(two_room, ["noop"], task=task, episodes=4, seed=x) for x in (0, 1)]
    for record in found[0]["planners"]["noop"]["records"]:  # It ends at its first step.
        assert record["success"] == (record["final_distance"] < 0.1)
    assert found[0]["planners"]["noop"]["success"] < 1
    assert len({x["seed"] for results in found for x in results["pairs"]["start"]}) == 8


def test_what_cannot_be_evaluated_on_the_host_is_named(two_room):
    class Unseeded(Dot):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    for env, tolerance, message in [
        ("Dot-v0", 0, "give a tolerance"),
        ("Dot-v0", 9, "gave no goal"),
        (Dot(), 0.1, "rgb_array"),
        (Unseeded("rgb_array"), 0.1, "does not repeat"),
        ("CartPole-v1", 0.1, "Box of floats"),
        ("Dotty-v0", 0.1, "cannot make"),
    ]:
        with pytest.raises(iw.InputError, match=message):
            iw.evaluate(two_room, ["noop"], task=iw.envs.from_gymnasium(env, tolerance=tolerance))
