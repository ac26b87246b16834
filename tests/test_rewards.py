"""TD-MPC2: its parts, its loop on a toy simulator, its gates and its tasks."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import imwm_jax as iw
from imwm_jax.core import reward_config
from imwm_jax.core.trees import static
from imwm_jax.data.replay import Replay
from imwm_jax.methods import tdmpc2
from imwm_jax.models.rewards import two_of, values
from imwm_jax.nets import normed
from imwm_jax.runtime import arms, gates, store

KEY = jax.random.key(0)
TINY = {"latent_size": 16, "width": 24, "encoder_width": 16, "batch": 32, "learning_rate": 4e-3}
TINY |= {"samples": 24, "policy_samples": 3, "elites": 6, "iterations": 2}
TOY = TINY | {"steps": 3000, "warmup": 400, "update_every": 1, "gate": "on_at", "gate_step": 2400}


class Ledge(iw.envs.Simulator):
    """Walking right pays more and more, up to a drop at 1. The box of actions holds no zero."""

    pay: jax.Array
    breaks: jax.Array = -9.0  # To the left of this, the state is lost.
    max_steps: int = static(default=12)
    low, high = np.float32([1.0]), np.float32([5.0])

    def reset(self, key):
        return (
            jax.random.uniform(key, minval=-0.5, maxval=0.9),
            jnp.int32(0),
        ), iw.envs.Timestep.first()

    def step(self, key, state, action):
        x, steps = jnp.maximum(state[0] + 0.2 * (action[0] - 3), -1), state[1] + 1
        x = jnp.where(x < self.breaks, jnp.nan, x)
        return (x, steps), iw.envs.Timestep.after(
            self.pay * (x + 1) / 2, x > 1, self.max_steps - steps
        )

    def to_vector(self, state):
        return state[0][None]

    def render(self, state, size):
        bar = jnp.linspace(-1, 1, size) < state[0]
        return jnp.broadcast_to(jnp.uint8(255) * bar[:, None], (size, size, 3))


LEDGE = Ledge(jnp.float32(1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("ledge")
    return iw.train_online(LEDGE, out, **TOY), out


def test_the_layers_compute_what_they_name():
    x = jnp.linspace(-30, 30, 64)
    np.testing.assert_allclose(normed.mish(x), jax.nn.mish(x), rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(normed.simnorm(x).reshape(8, 8).sum(axis=0), 1, rtol=1e-5)
    for target in [
        -300.0,
        -0.01,
        0.0,
        0.7,
        5000.0,
    ]:  # At zero logits, the gradient shows the shares.
        shares = 1 / 51 - jax.grad(normed.two_hot_loss)(jnp.zeros(51), jnp.float32(target))
        assert (shares > 1e-5).sum() <= 2
        logits = jnp.log(jnp.where(shares > 1e-5, shares, 1e-30))
        assert normed.expected(logits) == pytest.approx(target, rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("rows", [12, 100])
def test_a_clip_stays_in_its_episode_and_keeps_the_last_observation(rows):
    replay, rng, known = Replay.empty(jnp.zeros(2), 1, rows), np.random.default_rng(0), set()
    add, begin, episode, age = jax.jit(Replay.add), jax.jit(Replay.begin), 0, 0
    replay = begin(replay, jnp.zeros(2), True)
    for _ in range(40):
        known.add((episode, age))
        age, ended = age + 1, rng.random() < 0.25
        replay = add(replay, jnp.float32([age]), episode, ended, jnp.float32([episode, age]), True)
        episode, age = (episode + 1, 0) if ended else (episode, age)
        replay = begin(replay, jnp.float32([episode, age]), ended)
    clips = jax.device_get(jax.tree.map(lambda x: x[None], replay).sample(KEY, 2000, 3, 3))
    before, after = clips.seen[:, :-1][clips.real], clips.seen[:, 1:][clips.real]
    assert (after[:, -1] == before[:, -1] + [0, 1]).all()
    assert (clips.actions[clips.real][:, 0] == after[:, -1, 1]).all()
    assert (clips.rewards[clips.real] == before[:, -1, 0]).all()
    assert (before[..., 0] == before[:, -1:, 0]).all()
    assert (before[..., 1] == np.maximum(before[:, -1:, 1] - [2, 1, 0], 0)).all()
    assert (clips.real[:, 1:] <= clips.real[:, :-1] & ~clips.terminated[:, :-1]).all()
    drawn = {tuple(x) for x in before[:, -1].astype(int).tolist()}
    assert drawn == known if rows == 100 else drawn < known and max(known) in drawn


def test_it_learns_to_stop_at_the_ledge(trained, tmp_path):
    agent, _ = trained
    results = iw.evaluate(agent, task=LEDGE, episodes=20, out=tmp_path)
    scores = {name: score["return"] for name, score in results["planners"].items()}
    assert min(scores["tdmpc2"], scores["policy"]) > 8 > 7 > max(scores["noop"], scores["random"])
    assert json.loads((tmp_path / "results.json").read_text()) == results
    assert (tmp_path / "report.html").read_text().count("data:image/gif") == 6


def test_termination_ends_the_value_and_a_time_out_does_not(trained):
    agent, _ = trained
    nets, latent = agent.model.nets, agent.encode([0.85])
    stay, jump = (values(two_of(nets.critics, KEY), latent, jnp.float32([u])) for u in (0, 1))
    assert (stay > 9.2).all() and (jump < 3).all()  # Discounted, 12 steps earn 9.2 at most.
    costs = agent.planner().score(latent, None, jnp.float32([[[3]] * 3, [[5]] * 3])).cost
    assert costs[0] < -9.2 and -1.5 < costs[1] < -0.7


def test_a_controller_acts_inside_the_box(trained):
    controller = trained[0].controller()
    controller.warm_up([0.0])
    assert 4 < controller([-0.5])[0] <= 5
    with pytest.raises(iw.InputError, match="no goal"):
        controller.reset([1.0])


@pytest.mark.slow
def test_resuming_is_exact_and_so_is_evaluating_on_the_way(trained, tmp_path, monkeypatch):
    add = store.Saves.add

    def stop(self, step, *rest):
        add(self, step, *rest)
        if step == 2400:
            raise KeyboardInterrupt

    monkeypatch.setattr(store.Saves, "due", lambda self: True)
    monkeypatch.setattr(store.Saves, "add", stop)
    with pytest.raises(KeyboardInterrupt):
        iw.train_online(LEDGE, tmp_path, **TOY, eval_every=1300)
    agent = iw.train_online(LEDGE, tmp_path, **TOY, eval_every=1300)
    assert store.digest(agent.model) == store.digest(trained[0].model)
    curve = agent.record["curve"]
    assert [x["step"] for x in curve if "evaluation" in x] == [1300, 2600]
    assert gates.planned_steps(curve) == 600


def test_another_simulator_does_not_resume(trained):
    for env in [Ledge(jnp.float32(2)), Ledge(jnp.float32(1), max_steps=13)]:
        with pytest.raises(iw.InputError, match="other settings"):
            iw.train_online(env, trained[1], **TOY)


def test_a_planner_that_is_off_does_not_run(trained):
    model, calls = trained[0].model, []

    @jax.jit
    def act(on):
        explorer = tdmpc2.explorer(model, jnp.bool(False), on)
        gated = explorer.inner.second
        planner = gated.first.planner

        def prepare(*given):
            jax.debug.callback(lambda: calls.append(1))
            return planner.prepare(*given)

        gated = gated.replace(
            first=gated.first.replace(
                planner=planner.replace(prepare=jax.tree_util.Partial(prepare))
            )
        )
        return jax.vmap(lambda z: gated.step(KEY, gated.init(z), z, None, 0)[1])(jnp.ones((2, 16)))

    for on in (False, True):
        act(on).block_until_ready()
        jax.effects_barrier()
        assert bool(calls) == on


@pytest.mark.slow
def test_pixels_and_the_probe(tmp_path):
    settings = TINY | {"steps": 900, "warmup": 300, "image_size": 16, "critics": 3}
    agent = iw.train_online(LEDGE, tmp_path, observations=["pixels"], gate="probe", **settings)
    first, last = agent.record["curve"]
    assert last["losses"]["reward"] < 0.7 * first["losses"]["reward"]
    assert last["planning"] == (last["probe"] >= agent.model.config.gate_ratio)
    assert agent.describe()["observes"] == ["pixels"]
    left, right = (agent.encode(LEDGE.render((x, 0), 40)) for x in (-0.5, 0.5))
    rewards = [agent.model.nets.foresee(z, jnp.zeros(1))[0] for z in (left, right)]
    assert rewards[0] + 0.2 < rewards[1]


def test_the_probe_falls_when_the_model_is_wrong_and_rises_when_the_policy_is(trained):
    model, replay = trained[0].model, Replay.empty(jnp.zeros(1), 1, 8)
    replay = replay.begin(jnp.float32([-0.6]), True)
    for x in jnp.linspace(-0.4, 0.8, 7):
        replay = replay.add(jnp.float32([4]), (x + 1) / 2, jnp.bool(False), x[None], True)
    replay = jax.tree.map(lambda x: x[None], replay)
    probe = jax.jit(lambda model, x: gates.probe(KEY, model, tdmpc2.tdmpc2(model).planner, x))
    idle = jax.tree.map(jnp.zeros_like, model.nets.policy)
    lazy = model.replace(nets=model.nets.replace(policy=idle))
    assert probe(lazy, replay) > max(probe(model, replay), 0)
    assert probe(lazy, replay) > 3 * probe(lazy, replay.replace(rewards=replay.rewards + 10))


def test_a_simulation_that_blows_up_is_counted_and_poisons_nothing(trained, tmp_path):
    env = Ledge(jnp.float32(1), breaks=-0.6)
    curve = iw.train_online(env, tmp_path, **TOY).record["curve"]
    assert curve[0]["blown_up"] > 0 and curve[-1]["return"] > 7
    scores = iw.evaluate(trained[0], task=env.replace(pay=-env.pay), episodes=20)["planners"]
    assert scores["random"]["blown_up"] > 0 == scores["policy"]["blown_up"]
    assert scores["random"]["return"] < 0


def test_the_gates_open_when_they_say():
    def opened(gate, gate_step=0, readings=()):
        config = reward_config.recipe(None, "small", {"gate": gate, "gate_step": gate_step})
        config = dataclasses.replace(config, gate_ratio=1.0)
        return [gates.is_open(config, step, readings) for step in (99, 100)]

    assert opened("always") == opened("probe", 0, [None, 0, 2, 0.5, 0.6]) == [True, True]
    assert opened("never") == opened("probe", 0, [9, 0.1, 1.5, 1.2]) == [False, False]
    assert opened("on_at", 100) == opened("off_at", 100)[::-1] == [False, True]


def test_the_rules_of_evidence():
    def runs(returns, planned=100, seconds=10, steps=100):
        shared = {
            "steps": steps,
            "seconds": seconds,
            "planned_steps": planned,
            "plan_seconds": 0.04,
        }
        return [shared | {"return": x} for x in returns]

    study = {"always": runs([5, 6, 7]), "never": runs([1, 2, 3], 0, 7), "half": runs([3, 5, 7], 50)}
    found = arms.compare(study, best=10)
    assert found["tests"][0]["p_value"] == pytest.approx(0.1) and not found["at_ceiling"]
    assert found["savings"]["never"]["observed_saving"] == pytest.approx(0.3)
    half = found["savings"]["half"]
    assert (half["predicted_saving"], half["gain_kept"]) == pytest.approx((0.2, 0.75))
    assert arms.compare(study, best=2)["at_ceiling"]
    assert "seeds" in arms.compare(study | {"few": runs([1, 2])}, 10)["declined"]
    assert "budgets" in arms.compare(study | {"long": runs([1, 2, 3], steps=200)}, 10)["declined"]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("acrobot_swingup", {"gate": "on_at"}, "gate_step"),
        ("acrobot_swingup", {"gate": "on_at", "gate_step": 150_000}, "gate_step must"),
        (LEDGE, {}, "train_online"),
        ("acrobot_swingup", {"size": "paper"}, "Unknown size"),
        ("acrobot_swingup", {"protocol": "long"}, "Unknown setting"),
        ("acrobot_swingup", {"planners": ["fast"]}, "Unknown planner"),
        ("acrobot_swingup", {"learning_rate": float("nan")}, "finite"),
        ("acrobot_swingup", {"observations": ["pixels"], "steps": 10**6}, "Set replay"),
        ("two_room", {"gate": "never"}, "Unknown setting"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, task, options, message):
    with pytest.raises(iw.InputError, match=message):
        iw.run(task, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_kinds_of_agents_do_not_mix(trained, tmp_path):
    for call, message in [
        (lambda: iw.export(trained[0], tmp_path), "reaches goals"),
        (lambda: iw.evaluate(trained[0], protocol="long"), "Unknown option"),
        (lambda: iw.evaluate(trained[0]), "your own simulator"),
        (lambda: iw.evaluate(trained[0], task="acrobot_swingup"), "differ"),
        (lambda: iw.collect("cup_catch", 2, tmp_path / "a.h5"), "imwm run"),
        (lambda: iw.train_online(iw.envs.make("two_room"), tmp_path), "with a reward"),
    ]:
        with pytest.raises(iw.InputError, match=message):
            call()
