"""The shipped checkpoints, through the interfaces that users call."""

import gc
import shutil
from dataclasses import asdict

import jax
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.core import recipes, reward_config
from imwm_jax.core.config import serialize_config
from imwm_jax.core.files import as_json
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.core.manifest import SHIPPED, read_manifest, shipped

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
ENV = iw.envs.make("two_room")
START, GOAL = ENV.from_vector([85, 70]), ENV.from_vector([135, 45])  # Through the door.


def play(actions, state=START):
    for action in actions:
        state = ENV.step(KEY, state, action)[0]
    return state


def test_the_shipped_checkpoints_are_small_and_come_from_their_recipes():
    others = ["cartpole_swingup", "acrobot_swingup", "glasses"]
    assert shipped() == sorted({*iw.envs.TASKS, *others} - {"maze_u", "maze_large"})
    for name in shipped():
        assert sum(path.stat().st_size for path in (SHIPPED / name).rglob("*")) < 3e6
        agent = iw.load(name)
        record, config = agent.record, agent.describe()["config"]
        assert record["task"] == name
        assert read_manifest(SHIPPED / name)["summary"] == as_json(agent.describe())
        if name == "glasses":
            assert config == asdict(GlassesConfig())
        elif name in others:
            assert config == asdict(reward_config.recipe(name, "small", {}))
        else:
            model, training = recipes.recipe(name, "small", {})
            frames = name not in recipes.FROM_STATE
            assert config == serialize_config(model.observing(frames, config["state_size"], {}))
            assert record["settings"].items() <= asdict(training).items()
            assert record["data"]["episodes"] == recipes.demonstrations(name)


def test_a_shipped_name_never_hides_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SHIPPED / "wall", "two_room/checkpoint")
    with pytest.raises(iw.InputError, match=r"\./two_room"):
        iw.load("two_room")
    assert iw.load("./two_room").record["task"] == "wall"


def test_a_rollout_predicts_the_features_of_later_frames(two_room):
    actions = np.tile([-0.5, 0.8], (15, 1))
    features = two_room.encode(ENV.render(START))
    latents = two_room.rollout(features, actions)
    real = two_room.encode(ENV.render(play(actions)))
    assert latents.shape == (3, len(features))
    assert np.linalg.norm(latents[-1] - real) < 0.15 * np.linalg.norm(features - real)


@pytest.mark.parametrize("name", ["world_model", "imwm", "proposal", "fast"])
def test_one_plan_leads_through_the_door(two_room, name):
    features, goal = (two_room.encode(ENV.render(state)) for state in (START, GOAL))
    plan = two_room.planner(name)(KEY, features, goal)
    assert plan.actions.shape == (25, 2) and plan.feasible
    assert ENV.success(play(plan.actions), GOAL)


def test_the_controller_takes_frames_of_any_size_and_forgets_on_reset(two_room):
    controller = two_room.controller()
    controller.reset(ENV.render(GOAL, size=224))
    state = START
    for _ in range(22):
        state = play([controller(np.asarray(ENV.render(state, size=96)))], state)
    assert ENV.success(state, GOAL)

    # The reset falls inside a block, so stale actions would come out next.
    far = ENV.from_vector([180, 110])
    controller.reset(ENV.render(ENV.from_vector([180, 190])))
    assert np.mean([controller(ENV.render(far)) for _ in range(3)], axis=0)[1] > 0.5


@pytest.mark.parametrize("size", [48, 96, 128, 300])
def test_the_size_of_a_frame_hardly_moves_its_latent(two_room, size):
    latents = [two_room.encode(ENV.render(START, size=x)) for x in (size, 64)]
    assert np.linalg.norm(latents[0] - latents[1]) < 0.1


def test_a_reset_leaves_no_history_and_compiles_nothing(two_room, caplog):
    used, fresh = (two_room.controller("proposal") for _ in range(2))
    frames = [np.asarray(ENV.render(x)) for x in (START, GOAL, ENV.from_vector([180, 190]))]
    for controller in (used, fresh):
        controller.warm_up(frames[0])
    used.reset(frames[0])
    for _ in range(7):
        used(frames[2])
    with jax.log_compiles():
        used.reset(frames[1]), fresh.reset(frames[1])
        for _ in range(11):
            np.testing.assert_array_equal(used(frames[0]), fresh(frames[0]))
    assert "Compiling" not in caplog.text


def test_memory_is_flat_over_many_replans(two_room):
    controller, frame = two_room.controller(), np.asarray(ENV.render(START))
    controller.reset(frame)
    counts = []
    for steps in (10, 500):
        for _ in range(steps):
            controller(frame)
        gc.collect()
        counts.append(len(jax.live_arrays()))
    assert counts[1] <= counts[0]


def test_fast_stays_within_its_rollout_budget(two_room):
    assert two_room.planner("fast").rollouts * 5 <= 400
    assert two_room.planner("imwm").rollouts == 9001


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: a.encode(np.full((64, 64, 3), -1.0)), "pixel_range"),
        (lambda a: a.encode(np.zeros((2, 64, 64), np.uint8)), "1, 3 or 4 channels"),
        (lambda a: a.rollout(np.zeros(3), np.zeros((5, 2))), "features must have shape"),
        (lambda a: a.rollout(np.zeros(9), np.zeros((5, 3))), "actions must have shape"),
        (lambda a: a.rollout(np.zeros(9), np.zeros((7, 2))), "multiple of 5"),
        (lambda a: a.planner()(KEY, np.zeros(9), np.zeros(1)), "goal features must have shape"),
        (lambda a: a.planner()(KEY, np.zeros(9)), "needs goal features"),
        (lambda a: a.planner("fats"), "Did you mean 'fast'"),
        (lambda a: iw.diagnose(iw.load("glasses")), "reaches goals"),
        (lambda a: iw.evaluate(iw.load("cartpole_swingup"), {"policy": None}), "list names"),
        (lambda a: a.controller("slow"), "Unknown planner"),
        (lambda a: a.controller()(np.zeros((64, 64, 3), np.uint8)), "reset"),
    ],
)
def test_mistakes_are_named(two_room, mistake, message):
    with pytest.raises(iw.InputError, match=message):
        mistake(two_room)
