"""From what a robot's program observes to the start and goal of a planner."""

import math

import numpy as np

from imwm_jax.core.context import Context
from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import PyTree, stepper
from imwm_jax.models.encoder import Encoder, Observation
from imwm_jax.models.model import Model

RATE_TOLERANCE = 0.02


class Senses:
    """For a planner that takes observations as they are."""

    span = 0  # Steps of the past that a start needs.
    fps: float | None = None  # Of the training data, if it recorded one.

    def check_rate(self, rate: float) -> None:
        if self.fps and not math.isclose(rate, self.fps, rel_tol=RATE_TOLERANCE):
            raise InputError(
                f"rate={rate:g} differs from the training data's fps={self.fps:g}, so each action "
                f"would last another time than the model predicts. Give rate={self.fps:g}."
            )

    def goal(self, goal: PyTree) -> PyTree:
        return goal

    def start(self, seen: list, actions: np.ndarray, age: int) -> PyTree:
        """Takes the last `span` + 1 observations, the actions between them, and the goal's age."""
        return seen[-1]


class Encoded(Senses):
    """For a trained model's planners."""

    def __init__(self, model: Model, fps: float | None = None) -> None:
        self.fps = fps
        self._model, self._encode = model, stepper(Encoder.__call__, model.encoder)
        self.span = (model.config.history - 1) * model.config.block

    def goal(self, goal: Observation) -> PyTree:
        return self._encode(self._model.encoder.checked(goal))

    def start(self, seen: list, actions: np.ndarray, age: int) -> Context:
        block = self._model.config.block
        latents = np.stack([self.goal(observation) for observation in seen[::block]])
        return Context(latents, self._model.space.to_blocks(actions, block), np.int32(age))  # type: ignore[arg-type]
