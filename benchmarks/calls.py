"""The public calls that no command makes. Each recipe sets one up for an input of a given size."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.tree_util import Partial

import imwm_jax as iw
from imwm_jax import safety

Ready = Callable[[], Any]
ARM = """<mujoco><worldbody><camera name="side" pos="0 -2 0" euler="90 0 0"/>
<body><joint name="a" axis="0 1 0"/><geom name="hand" size=".05" pos="0 0 -.3"/></body></worldbody>
<actuator><motor joint="a" ctrlrange="-1 1"/></actuator></mujoco>"""
BOX: dict[str, Any] = {"horizon": 12, "low": [-1, -1], "high": [1, 1]}
load, key = functools.cache(iw.load), functools.partial(jax.random.key, 0)


@dataclasses.dataclass(frozen=True)
class Call:
    """`sizes` are a small one and ten times the usual one, in `unit`."""

    name: str
    unit: str
    sizes: tuple[int, int]
    recipe: Callable[[int], Ready]


def _frame(side: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)


def _planning(task: str, name: str, problems: int) -> Ready:
    agent = load(task)
    starts, goals = jax.random.normal(key(), (2, problems, agent.model.config.latent_size))
    if problems == 1:
        return functools.partial(agent.planner(name), key(), starts[0], goals[0])
    return functools.partial(agent.planner(name).batch, key(), starts, goals)


def _control(task: str, name: str, observation: Any, goal: tuple, steps: int) -> Ready:
    controller = load(task).controller(name)
    return lambda: (controller.reset(*goal), [controller(observation) for _ in range(steps)])


def _step(gain: float, state: jax.Array, action: jax.Array) -> jax.Array:
    return state + gain * action


def _own(samples: int = 300, step: Any = None) -> iw.Planner:
    solver = iw.solvers.cem(samples)
    return iw.make_planner(step or Partial(_step, 0.2), iw.costs.Distance(), solver=solver, **BOX)


def _solving(planner: iw.Planner) -> Ready:
    return functools.partial(planner, key(), jnp.zeros(2), jnp.ones(2))


def _ensemble() -> safety.Ensemble:
    return safety.make_ensemble([Partial(_step, gain) for gain in (0.1, 0.2, 0.3)])


def _cautious(samples: int) -> Ready:
    vetoes = {"doubt": safety.disagreement(0.5)}
    return _solving(safety.cautious(_own(samples, _ensemble()), vetoes=vetoes))


def _fitting(rows: int) -> Ready:
    data = {"action": jax.random.normal(key(), (rows, 2))}
    return functools.partial(safety.fit_ensemble, _ensemble(), _error, data, steps=200)


def _error(member: Any, batch: dict, key: jax.Array) -> jax.Array:
    return jnp.mean(member(-0.5 * batch["action"], batch["action"]) ** 2)


def _playing(env: iw.envs.Simulator, steps: int) -> Ready:
    mpc = iw.make_mpc(iw.make_sim_planner(env, horizon=10, solver=iw.solvers.mppi(32, 1)))
    return functools.partial(iw.play, env, mpc, key(), jax.jit(env.reset)(key())[0], steps)


def _arm() -> iw.envs.Simulator:
    return iw.envs.from_mjcf(ARM, goal={"hand": [0.3, 0, 0]})


def _drawing(side: int) -> Ready:
    model = mujoco.MjModel.from_xml_string(ARM)
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    return functools.partial(iw.make_scene(model, "side").draw, data, size=side)


def _arrays(episodes: int) -> Ready:
    rows = np.random.default_rng(0).uniform(-1, 1, (episodes, 50, 2))
    return lambda: iw.make_dataset(actions=rows, state=rows).describe()


def _writing(write: Callable[[str], Any]) -> Ready:
    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/new")

    return run


def _online(steps: int) -> Ready:
    return _writing(functools.partial(iw.train_online, _arm(), steps=steps, warmup=100))


def _swings(episodes: int) -> Ready:
    task = iw.envs.from_gymnasium("Pendulum-v1")
    return _writing(lambda out: iw.collect(task, episodes, f"{out}.h5", image_size=0))


P, TASKS, PIXELS, STATE = functools.partial, ("two_room", "cube"), _frame(64), np.ones(2, "f")
PLANNERS = dict.fromkeys(["world_model", "imwm", "proposal", "flat", "fast"], "two_room")
PLANNERS |= dict.fromkeys(["segments", "waypoints"], "far_door")
CALLS = [
    Call("load", "MB", (1, 2), lambda n: P(iw.load, TASKS[n - 1])),
    Call("agent.save", "MB", (1, 2), lambda n: _writing(load(TASKS[n - 1]).save)),
    Call("agent.encode", "pixels a side", (64, 720), lambda n: P(load(TASKS[0]).encode, _frame(n))),
    Call(
        "agent.rollout",
        "steps",
        (5, 250),
        lambda n: P(load("two_room").rollout, np.zeros(9, "f"), np.zeros((n, 2), "f")),
    ),
    *(Call(x, "problems", (1, 100), P(_planning, task, x)) for x, task in PLANNERS.items()),
    Call("controller, fast", "steps", (5, 500), P(_control, TASKS[0], "fast", PIXELS, (PIXELS,))),
    Call("hierarchy", "steps", (5, 2000), P(_control, "wall", "hierarchy", STATE, (9 * STATE,))),
    Call("tdmpc2", "steps", (5, 5000), P(_control, "cartpole_swingup", "tdmpc2", np.ones(5), ())),
    Call("make_planner", "samples", (30, 3000), lambda n: _solving(_own(n))),
    Call(
        "planner.choose",
        "options",
        (2, 60),
        lambda n: P(_own().choose, key(), jnp.zeros((n, 2)), jnp.ones((n, 2))),
    ),
    Call(
        "planner.score",
        "candidates",
        (30, 3000),
        lambda n: P(_own().score, jnp.zeros(2), jnp.ones(2), jnp.zeros((n, 12, 2))),
    ),
    Call("safety.cautious", "samples", (30, 3000), _cautious),
    Call("safety.fit_ensemble", "rows", (256, 500_000), _fitting),
    Call("play, from_mjcf", "steps", (5, 1000), lambda n: _playing(_arm(), n)),
    Call(
        "play, from_playground",
        "steps",
        (5, 1000),
        lambda n: _playing(iw.envs.from_playground("CartpoleSwingup"), n),
    ),
    Call("collect, from_gymnasium", "episodes", (2, 1000), _swings),
    Call("make_dataset", "episodes", (20, 20_000), _arrays),
    Call("scene.draw", "pixels a side", (64, 720), _drawing),
    Call("train_online", "steps", (200, 4000), _online),
]
