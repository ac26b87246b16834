"""Importing this registers the tasks with Gymnasium, as imwm_jax/TwoRoom-v0 and so on."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from imwm_jax import envs
from imwm_jax.core.errors import InputError, lookup
from imwm_jax.core.trees import stepper
from imwm_jax.envs.base import Env, State
from imwm_jax.render.canvas import check_size
from imwm_jax.runtime.pairs import draw_pairs, rules_of

ENDS = dict.fromkeys(["state", "goal_state"])


class GoalEnv(gymnasium.Env):
    """An episode of an evaluation protocol. Meeting the goal terminates it, with a reward of 1.

    An observation is {"pixels", "state"}, and `info["goal"]` is the goal's. The options "state"
    and "goal_state" of `reset` set the two state vectors.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        protocol: str | None = None,
        image_size: int = 64,
        render_mode: str | None = None,
    ) -> None:
        env, size = envs.with_goals(task), check_size(image_size)
        self._env, self._protocol = env, rules_of(env, protocol)
        self.render_mode = render_mode
        self.action_space = spaces.Box(np.asarray(env.low), np.asarray(env.high))
        pixels = spaces.Box(0, 255, (size, size, 3), np.uint8)
        state = spaces.Box(-np.inf, np.inf, (env.state_size,))
        self.observation_space = spaces.Dict({"pixels": pixels, "state": state})
        self._see = stepper(lambda env, x: (env.render(x, size), env.to_vector(x)), env)
        self._step = stepper(_step, env)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        vectors = dict(options or {})
        for name in vectors:
            lookup("option", name, ENDS)
        if len(vectors) < len(ENDS):
            key = jax.random.key(self.np_random.integers(2**31))
            pair = draw_pairs(self._env, self._protocol, 1, key, batch=4)
            vectors = {"state": pair.start[0], "goal_state": pair.goal[0]} | vectors
        self._state, self._goal = (self._env.from_vector(vectors[name]) for name in ENDS)
        self._steps = 0
        return self._observation(self._state), {"goal": self._observation(self._goal)}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        if not np.isfinite(action := np.asarray(action, np.float32)).all():
            raise InputError(f"An action must be finite, got {action}.")
        self._state, hit, distance = self._step(self._state, action, self._goal)
        self._steps += 1
        over = not hit and self._steps >= self._protocol.budget
        info = {"is_success": bool(hit), "distance": float(distance)}
        return self._observation(self._state), float(hit), bool(hit), over, info

    def render(self) -> Any:
        return self._observation(self._state)["pixels"] if self.render_mode else None

    def _observation(self, state: State) -> dict[str, np.ndarray]:
        return dict(zip(["pixels", "state"], map(np.array, self._see(state)), strict=True))


def _step(env: Env, state: State, action: jax.Array, goal: State) -> tuple:
    state, _ = env.step(jax.random.key(0), state, action)
    return state, env.success(state, goal), env.distance(state, goal)


for _task in envs.TASKS:
    _name = "".join(word.capitalize() for word in _task.split("_"))
    gymnasium.register(f"imwm_jax/{_name}-v0", f"{__name__}:GoalEnv", kwargs={"task": _task})
