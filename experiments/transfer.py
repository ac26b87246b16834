"""A checkpoint in stable-worldmodel's own simulators, through Gymnasium and on their frames.

.venv-peers/bin/python -m experiments.transfer --checkpoint=two_room --out=DIR
"""

from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from absl import app, flags, logging

import imwm_jax as iw
from imwm_jax.cli import summaries
from imwm_jax.core.errors import lookup
from imwm_jax.core.trees import stepper

ORIGINALS = {"two_room": "swm/TwoRoom-v1", "push_t": "swm/PushT-v1"}
CHECKPOINT = flags.DEFINE_string("checkpoint", "two_room", "A folder or a task's name.")
TASK = flags.DEFINE_enum("task", None, list(ORIGINALS), "By default the checkpoint's own.")
PLANNERS = flags.DEFINE_list("planners", ["fast"], "Beside the floors.")
EPISODES = flags.DEFINE_integer("episodes", 200, "Pairs that do not start solved.")
SEED = flags.DEFINE_integer("seed", 2027, "Of the episodes. Tune on 1000, and report on another.")
OUT = flags.DEFINE_string("out", None, "The folder to write to.", required=True)


class Original(gymnasium.Wrapper):
    """An original simulator. Our demonstrator, given its state, plays it to choose the goals.

    Its own termination is dropped, because that is about a goal of its own.
    """

    def __init__(self, task: str) -> None:
        name = f"stable_worldmodel:{lookup('task', task, ORIGINALS)}"
        super().__init__(gymnasium.make(name, render_mode="rgb_array", disable_env_checker=True))
        self.ours = iw.envs.make(task)
        self._distance = stepper(_distance, self.ours)
        self._demonstrate = stepper(_demonstrate, self.ours)
        self._reset = stepper(lambda env, key: env.reset(key)[0], self.ours)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._key = jax.random.key(seed or 0)
        self._state = self._reset(self._key)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> tuple:
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, False, False, info

    def policy(self, observation: Any) -> np.ndarray | None:
        vector = self._vector(observation)
        self._key, self._state, action, ended = self._demonstrate(self._key, self._state, vector)
        return None if ended else np.asarray(action)

    def distance(self, observation: Any, goal: Any) -> float:
        return float(self._distance(self._vector(observation), self._vector(goal)))

    def _vector(self, observation: Any) -> np.ndarray:
        state = observation["state"] if isinstance(observation, dict) else observation
        return np.asarray(state, np.float32)[: self.ours.state_size]


def _distance(env: iw.envs.Env, here: jax.Array, there: jax.Array) -> jax.Array:
    return env.distance(env.from_vector(here), env.from_vector(there))


def _demonstrate(env: iw.envs.Env, key: jax.Array, state: Any, vector: jax.Array) -> tuple:
    key, act_key, target_key = jax.random.split(key, 3)
    state = state.replace(vector=env.from_vector(vector).vector)
    state = state.replace(target=env._retarget(target_key, state))
    return key, state, env.demonstrate(act_key, state), env._terminated(state)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    agent = iw.load(CHECKPOINT.value)
    name = TASK.value or agent.record["task"]
    env = Original(name)
    task = iw.envs.from_gymnasium(
        env,
        policy=env.policy,
        distance=env.distance,
        tolerance={"two_room": 16.0, "push_t": 20.0}[name],
        max_steps=env.ours.max_steps,
    )
    results = iw.evaluate(
        agent, PLANNERS.value, task=task, episodes=EPISODES.value, seed=SEED.value, out=OUT.value
    )
    print(summaries.scores(results, Path(OUT.value)))


if __name__ == "__main__":
    app.run(main)
