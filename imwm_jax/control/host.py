"""A controller for a loop on the host, such as a robot's."""

import jax
import numpy as np

from imwm_jax.control.base import Controller
from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import PyTree, stepper
from imwm_jax.models.encoder import Encoder, Observation


class HostController:
    """Takes frames and returns actions. It holds its own state and key."""

    def __init__(self, encoder: Encoder, controller: Controller, key: jax.Array) -> None:
        self._begin = stepper(lambda controller, features: controller.init(features), controller)
        # Encoding is compiled apart, so that a new frame size does not compile the search again.
        self._encode = stepper(Encoder.__call__, encoder)
        self._checked = encoder.checked
        self._step = stepper(_step, controller)
        self._key = key
        self._goal: PyTree = None
        self._state: PyTree = None
        self._clock = 0

    def reset(self, goal_frame: Observation) -> None:
        """Sets the goal, and forgets queued actions and history."""
        self._goal, self._clock = self._features(goal_frame), 0

    def warm_up(self, frame: Observation) -> None:
        """Compiles for observations shaped like this one, so that no later call waits for that."""
        key = self._key
        self.reset(frame)
        self(frame), self(frame)
        self._key, self._goal = key, None

    def __call__(self, frame: Observation) -> np.ndarray:
        """Returns the action [A] for what `Agent.encode` takes. Call it at every step."""
        if self._goal is None:
            raise InputError("The controller has no goal. Call reset(goal_frame) first.")
        features = self._features(frame)
        if self._clock == 0:
            self._state = self._begin(features)
        self._key, self._state, action = self._step(
            self._key, self._state, features, self._goal, np.int32(self._clock)
        )
        self._clock += 1
        return np.array(action)

    def _features(self, frame: Observation) -> jax.Array:
        seen = self._checked(frame)
        if not np.isfinite(seen.get("state", 0)).all():
            raise InputError(f"The state is not finite: {seen['state']}. Check its sensors.")
        return self._encode(seen)


class GoallessController(HostController):
    """For a model that seeks its task's reward. It is ready without a `reset`."""

    def __init__(self, encoder: Encoder, controller: Controller, key: jax.Array) -> None:
        super().__init__(encoder, controller, key)
        self.reset()

    def reset(self, goal_frame: None = None) -> None:
        """Forgets the plan and the history."""
        if goal_frame is not None:
            raise InputError("This controller seeks its task's reward, and takes no goal.")
        self._goal, self._clock = (), 0

    def warm_up(self, frame: Observation) -> None:
        key = self._key
        self(frame), self(frame)
        self._key, self._clock = key, 0


def _step(
    controller: Controller,
    key: jax.Array,
    state: PyTree,
    features: jax.Array,
    goal: jax.Array,
    clock: jax.Array,
) -> tuple[jax.Array, PyTree, jax.Array]:
    key, step_key = jax.random.split(key)
    return key, *controller.step(step_key, state, features, goal, clock)
