"""The fixed-rate runner on a fake clock, and exported programs."""

import json
import subprocess
import sys
from concurrent.futures import Future

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.control.senses import Encoded

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY, ENV = jax.random.key(0), iw.envs.make("two_room")
START, GOAL = ENV.from_vector([85, 70]), ENV.from_vector([135, 45])


class FakeClock:
    """A background job takes `latency(time)` seconds, and nothing else takes any."""

    def __init__(self, latency):
        self.time, self.latency = 0.0, latency

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds + 1e-9

    def submit(self, job):
        future, asked = Future(), self.time
        self.time = ready = asked + self.latency(asked)
        future.set_result(job())
        self.time, future.done = asked, lambda: self.time >= ready
        return future


class Cart:
    """A position and a speed. It drifts, so that a plan for an old state is a wrong plan."""

    def __init__(self, clock):
        self.clock, self.state, self.log = clock, np.float32([0, 0]), []

    def observe(self):
        return self.state

    def act(self, action):
        self.log.append((self.clock.time, float(action[0]), float(self.state[0])))
        self.state[:] = step(self.state, action)  # In place, like a driver's buffer.


def step(state, action):
    return state + jnp.array([state[1], action[0]]) / 5


def cost(states, actions, goal):
    return jnp.sum((states[:, 0] - goal) ** 2 + 0.1 * states[:, 1] ** 2)


def beyond_five(states, actions, goal):
    return goal - 5.0


def drive(latency, goal=2.0, steps=80, cart=Cart, **options):
    solver = iw.solvers.cem(200, 8)
    planner = iw.make_planner(
        step, cost, horizon=16, low=[-1], high=[1], solver=solver, constraint=beyond_five
    )
    clock = FakeClock(latency)
    robot = cart(clock)
    runner = iw.Runner(planner, rate=100, safe_action=[0], clock=clock)
    report = runner.run(robot.observe, robot.act, goal, steps=steps, **options)
    assert robot.log[0][1] == robot.log[-1][1] == 0
    return report, np.array(robot.log[1:-1]).T


def test_a_slow_planner_is_compensated_for():
    report, (times, actions, positions) = drive(lambda _: 0.035)
    np.testing.assert_allclose(np.diff(times), 0.01, atol=1e-6)
    assert np.abs(positions[-30:] - 2).max() < 0.08 and positions.max() < 2.25
    assert (report["ticks"], report["safe_ticks"], report["late_plans"]) == (80, 6, 0)
    assert not actions[:6].any() and actions[6] > 0.5
    assert report["plan_seconds"]["p99"] == pytest.approx(0.035)
    assert report["tick_seconds"]["p99"] < 1e-6


def test_a_stalled_planner_leads_to_the_safe_action_and_control_resumes():
    report, (times, actions, _) = drive(lambda t: 0.3 if 0.045 < t < 0.075 else 0.005, steps=100)
    np.testing.assert_allclose(np.diff(times), 0.01, atol=1e-6)
    assert report["late_plans"] == 1 and report["plan_seconds"]["p100"] == pytest.approx(0.3)
    assert actions[1:21].all() and not actions[21:35].any() and actions[38:45].all()
    assert report["safe_ticks"] <= 1 + 38 - 21  # At the goal, a plan's action can be 0 as well.


def test_with_no_feasible_plan_only_the_safe_action_is_sent():
    report, (_, actions, _) = drive(lambda _: 0.005, goal=9.0, steps=10)
    assert not actions.any() and report["infeasible_plans"] == report["plans"] > 0


def test_a_slow_camera_skips_ticks_and_keeps_the_beat():
    class Slow(Cart):
        def observe(self):
            self.clock.time += 0.032 * (len(self.log) == 6)
            return self.state

    report, (times, _, _) = drive(lambda _: 0.005, steps=20, cart=Slow)
    assert (report["ticks"], report["missed_ticks"]) == (17, 3)
    assert times[-1] == pytest.approx(0.19, abs=1e-6)
    assert report["tick_seconds"]["p100"] == pytest.approx(0.032, abs=1e-6)


@pytest.mark.parametrize(("camera", "motor"), [(0.0, 0.008), (0.0105, 0.0)])
def test_time_in_the_robots_own_calls_does_not_make_every_plan_late(camera, motor):
    class Slow(Cart):
        def observe(self):
            self.clock.time += camera
            return self.state

        def act(self, action):
            super().act(action)
            self.clock.time += motor

    report, (_, _, positions) = drive(lambda _: 0.004, cart=Slow)
    assert report["late_plans"] <= 2 and abs(positions[-1] - 2) < 0.1


def test_a_failure_ends_with_the_safe_action(two_room):
    sent = []
    runner = two_room.runner(rate=10, safe_action=[0, 0.25], clock=FakeClock(lambda _: 0.01))
    with pytest.raises(iw.InputError, match="channels"):
        runner.run(lambda: np.zeros((8, 8, 2)), sent.append, ENV.render(GOAL), steps=5)
    assert np.array(sent).tolist() == [[0, 0.25]] * 2
    with pytest.raises(iw.InputError, match="safe_action"):
        two_room.runner(rate=10, safe_action=[0])


def make_arm_runner():
    """The action is a position target, which the arm reaches in one tick."""
    cost, solver = iw.costs.Distance("running"), iw.solvers.cem(32, 4)
    planner = iw.make_planner(reach_target, cost, horizon=4, low=[-2], high=[2], solver=solver)
    return iw.Runner(planner, rate=100, safe_action=lambda x: x, clock=FakeClock(lambda _: 0.015))


def reach_target(state, action):
    return action


def test_a_safe_action_function_holds_the_position_and_the_goal_is_copied():
    targets, goal = [np.float32([-1.5])], np.float32([1.0])

    def act(action):
        targets.append(action)
        goal[:] = -2  # The caller reuses its buffer.

    report = make_arm_runner().run(lambda: targets[-1], act, goal, steps=12)
    hold_count = 2 + report["safe_ticks"]
    assert hold_count > 2 and np.ravel(targets[:hold_count]).tolist() == [-1.5] * hold_count
    assert targets[-1] == targets[-2] == pytest.approx(1.0, abs=0.3)


def test_a_failed_sensor_repeats_the_last_valid_safe_action():
    readings, targets = iter([0.5, 0.5, 0.75]), []
    with pytest.raises(iw.InputError, match="safe_action must be finite"):
        make_arm_runner().run(
            lambda: np.float32([next(readings, np.nan)]), targets.append, np.float32([1]), steps=9
        )
    assert np.ravel(targets).tolist() == [0.5, 0.75, 0.75]


def test_a_runner_takes_a_reward_planner():
    agent = iw.load("cartpole_swingup")
    runner = iw.Runner(agent.planner(), rate=100, safe_action=[0], clock=FakeClock(lambda _: 0.001))
    latent, actions = agent.encode([0.0, 1.0, 0.05, 0.0, 0.0]), []
    report = runner.run(lambda: latent, actions.append, steps=4)
    assert report["safe_ticks"] == 1 and np.ravel(actions[2:-1]).all()


def test_a_runner_refuses_another_rate_than_the_data_had(two_room):
    agent = two_room.replace(record_json=json.dumps({"data": {"fps": 29.97}}))
    agent.runner(rate=30, safe_action=[0, 0])
    with pytest.raises(iw.InputError, match=r"rate=10 differs .* fps=29\.97"):
        agent.runner(rate=10, safe_action=[0, 0])


@pytest.mark.parametrize("latency", [0.01, 0.06])
def test_an_agent_passes_the_door_in_real_time(two_room, latency):
    states, move, draw = [START], jax.jit(ENV.step), jax.jit(ENV.render)
    runner = two_room.runner(rate=100, safe_action=[0, 0], clock=FakeClock(lambda _: latency))
    report = runner.run(
        lambda: draw(states[-1]),
        lambda action: states.append(move(KEY, states[-1], action)[0]),
        draw(GOAL),
        steps=45,
        until=lambda _: ENV.success(states[-1], GOAL),
    )
    assert ENV.success(states[-1], GOAL) and report["ticks"] < 45
    assert report["safe_ticks"] == (5 if latency == 0.01 else 10)


def test_a_runner_plans_from_the_frames_and_actions_of_the_last_block(two_room, monkeypatch):
    starts, sent = [], []
    original = Encoded.start
    monkeypatch.setattr(Encoded, "start", lambda *x: starts.append(original(*x)) or starts[-1])
    frames = [np.asarray(ENV.render(ENV.from_vector([30, 30 + 5 * t]))) for t in range(30)]
    runner = two_room.runner(rate=100, safe_action=[0, 0], clock=FakeClock(lambda _: 0.01))
    runner.run(lambda: frames[len(sent) - 1], sent.append, ENV.render(GOAL), steps=16)
    expected = [two_room.encode(frames[t]) for t in (10, 15)]
    np.testing.assert_allclose(starts[-1].latents, expected, atol=1e-5)
    blocks = two_room.model.space.to_blocks(np.array(sent[11:16]), 5)
    np.testing.assert_allclose(starts[-1].blocks, blocks)


def test_an_export_plans_with_jax_alone(two_room, tmp_path):
    iw.export(two_room, tmp_path, planner="proposal", height=96, width=96)
    controller, state, frames, actions = two_room.controller("proposal"), START, [], []
    controller.reset(goal := np.asarray(ENV.render(GOAL, 96)))
    for _ in range(25):
        frames.append(np.asarray(ENV.render(state, 96)))
        actions.append(controller(frames[-1]))
        state = ENV.step(KEY, state, actions[-1])[0]
    plan = two_room.planner("proposal")(KEY, *map(two_room.encode, (frames[0], goal)))
    np.savez(tmp_path / "x.npz", frames=frames, goal=goal, actions=actions, plan=plan.actions)
    code = """
import json, sys
sys.modules.update(dict.fromkeys(["imwm_jax", "flax", "optax", "chex", "orbax", "mujoco"]))
import jax, numpy as np
x = dict(np.load("x.npz"))
plan, step = (jax.export.deserialize(open(f"{n}.jaxexport", "rb").read()) for n in ("plan", "step"))
np.testing.assert_allclose(plan.call(x["frames"][0], x["goal"])[0], x["plan"], atol=1e-3)
memory = np.full(json.load(open("export.json"))["memory_size"], 7, np.float32)
for clock, frame in enumerate(x["frames"]):
    memory, action, feasible = step.call(memory, np.int32(clock), frame, x["goal"])
    assert feasible
    np.testing.assert_allclose(action, x["actions"][clock], atol=1e-3)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert json.loads((tmp_path / "export.json").read_text())["action_size"] == 2
    assert b".py" not in (tmp_path / "step.jaxexport").read_bytes()
    with pytest.raises(iw.InputError, match="--overwrite"):
        iw.export(two_room, tmp_path)
