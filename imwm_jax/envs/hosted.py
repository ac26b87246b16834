"""A Gymnasium environment as a task. It runs on the host, one step at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from absl import logging
from gymnasium import spaces

from imwm_jax.core import frames
from imwm_jax.core.entries import is_goal_entry, select_state_entries
from imwm_jax.core.errors import InputError, check_count, check_number, check_shape

Policy = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True)
class Step:
    """An observation, what the step that arrived at it reported, and the action taken from it."""

    observation: Any
    reward: float = np.nan
    terminated: bool = False
    truncated: bool = False
    action: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Hosted:
    """See `from_gymnasium`."""

    env: gymnasium.Env
    policy: Policy | None
    measure: Callable[[Any, Any], float] | None
    tolerance: float
    max_steps: int

    @property
    def name(self) -> str:
        return self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__

    @functools.cached_property  # Each wrapper adds a call, and a step asks several times.
    def box(self) -> spaces.Box:
        return self.env.action_space  # type: ignore[return-value]

    @property
    def action_size(self) -> int:
        return self.box.low.size

    @property
    def observed(self) -> list[str]:
        camera, state = self._entries
        drawn = self.env.render_mode == "rgb_array"
        return ["pixels"] * bool(camera or drawn) + ["state"] * bool(state)

    def see(self, observation: Any, names: list[str]) -> dict[str, np.ndarray]:
        """Returns "pixels" and "state", as far as they are among `names`. Call it at once."""
        camera, state = self._entries
        parts, seen = _flatten_entries(self._observation_space, observation), {}
        if "pixels" in names:
            seen["pixels"] = self._convert_frame(parts[camera[0]]) if camera else self._render()
        if "state" in names:
            flat: list = [spaces.flatten(space, parts[key]) for key, space in state.items()]
            seen["state"] = np.concatenate(flat, dtype=np.float32)
        return seen

    def distance(self, observation: Any, goal: Any) -> float:
        if self.measure is not None:
            return float(self.measure(observation, goal))
        here, there = (self.see(x, ["state"])["state"] for x in (observation, goal))
        return float(np.linalg.norm(here - there))

    def step(self, action: np.ndarray) -> Step:
        action = action.reshape(self.box.shape).clip(self.box.low, self.box.high)
        observation, reward, terminated, truncated, _ = self.env.step(action.astype(self.box.dtype))
        return Step(observation, float(reward), bool(terminated), bool(truncated))

    def demonstrate(self, seed: int) -> Iterator[Step]:
        """Plays the policy. The environment stays at each step until the next is asked for."""
        step = Step(self.env.reset(seed=seed)[0])
        self.box.seed(seed + 1)  # The reset's own seed would tie the actions to the start.
        for _ in range(self.max_steps):
            action = self.policy(step.observation) if self.policy else self.box.sample()
            if action is None:
                break
            check_shape("The policy's action", (np.size(action),), (self.action_size,))
            if not np.isfinite(action).all():
                raise InputError(f"The policy's action is not finite: {action}. Mend the policy.")
            low, high = self.box.low.ravel(), self.box.high.ravel()
            action = np.ravel(action).clip(low, high).astype(np.float32)
            yield dataclasses.replace(step, action=action)
            step = self.step(action)
            if step.terminated or step.truncated:
                break
        yield dataclasses.replace(step, truncated=not step.terminated)

    @functools.cached_property
    def _entries(self) -> tuple[list[str], dict[str, spaces.Space]]:
        """The keys of the observation's frames, and the spaces that make up its state."""
        parts = _flatten_entries(self._observation_space, self._observation_space)
        images = [k for k, x in parts.items() if frames.is_frame(k, x.shape or (), x.dtype)]
        vectors = [k for k, x in parts.items() if k not in images and x.is_np_flattenable]
        state, cameras = (
            select_state_entries(vectors),
            frames.sort_cameras(
                {name: parts[name].shape or () for name in images if not is_goal_entry(name)}
            ),
        )
        if omitted := [name for name in parts if name not in (*state, *cameras[:1])]:
            message = "%s: observing the entries %s, without %s."
            logging.warning(message, self.name, [*cameras[:1], *state], omitted)
        return cameras, {name: parts[name] for name in state}

    @functools.cached_property
    def _observation_space(self) -> spaces.Space:
        return self.env.observation_space

    @functools.cached_property
    def _pixel_range(self) -> tuple[float, float] | None:
        """The bounds that the camera's Box declares, if they are finite."""
        box = _flatten_entries(self._observation_space, self._observation_space)[
            self._entries[0][0]
        ]
        if not isinstance(box, spaces.Box) or not box.is_bounded():
            return None
        low, high = float(box.low.min()), float(box.high.max())
        return (low, high) if low < high < 2**16 else None

    def _convert_frame(self, frame: np.ndarray) -> np.ndarray:
        try:
            return frames.convert_frame(frame, pixel_range=self._pixel_range)
        except InputError as error:
            raise InputError(
                f"{self.name}: observation entry {self._entries[0][0]!r}: {error} Do so in a "
                "gymnasium.wrappers.TransformObservation, or flatten the entry if it is state."
            ) from error

    def _render(self) -> Any:
        try:
            return frames.convert_frame(self.env.render())  # type: ignore[arg-type]
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"{self.name} cannot draw: {error}") from error
        except InputError:
            raise
        except Exception as error:  # Each OpenGL binding raises a type of its own.
            raise InputError(
                f"{self.name} cannot draw ({type(error).__name__}: {error}). Without a display, "
                "set MUJOCO_GL=egl or MUJOCO_GL=osmesa, or collect states with image_size=0."
            ) from error


def _flatten_entries(space: spaces.Space, value: Any, name: str = "") -> dict[str, Any]:
    """Returns the leaves of `value`, which is nested as `space` is, by paths such as "a/0"."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: value}
    leaves = {}
    for key in space.spaces if isinstance(space, spaces.Dict) else range(len(space)):
        path = f"{name}/{key}" if name else str(key)
        leaves |= _flatten_entries(space[key], value[key], path)  # type: ignore[index]
    return leaves


def from_gymnasium(
    env: gymnasium.Env | str,
    *,
    policy: Policy | None = None,
    distance: Callable[[Any, Any], float] | None = None,
    tolerance: float = 0.0,
    max_steps: int = 200,
) -> Hosted:
    """Makes a task for `collect` and `evaluate`.

    Args:
        env: an environment with continuous actions, or its id. Frames are those in its
            observations, or else what it renders in the mode "rgb_array".
        policy: observation -> action, or None to end the episode. It gives the demonstrations, and
            with them the starts and goals of an evaluation. By default it acts at random.
        distance: (observation, goal observation) -> number; by default between the state vectors.
        tolerance: a goal is met at a smaller distance. Evaluation needs it.
        max_steps: of a demonstration, unless the environment ends it sooner.
    """
    made = _made(env) if isinstance(env, str) else env
    if not isinstance(made, gymnasium.Env):
        raise InputError(f"Expected one Gymnasium environment or its id, got {type(env).__name__}.")
    box = made.action_space
    if not isinstance(box, spaces.Box) or np.dtype(box.dtype).kind != "f":
        raise InputError(f"The actions are {box}. Only a Box of floats is supported.")
    tolerance = check_number("tolerance", tolerance)
    return Hosted(made, policy, distance, tolerance, check_count("max_steps", max_steps))


def _made(name: str) -> gymnasium.Env:
    try:
        env = gymnasium.make(name)
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return env
        env.close()
        return gymnasium.make(name, render_mode="rgb_array")
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InputError(
            f"Gymnasium cannot make {name!r}: {error} An id of another package is written "
            "module:Name-v0."
        ) from error
