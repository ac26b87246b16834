"""What every simulator provides, and what a goal-reaching task adds."""

import abc
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from imwm_jax.core.trees import Node, PyTree, as_vector


class Timestep(Node):
    """What a reset or step reports.

    Attributes:
        reward: of the step that arrived here.
        terminated: the episode ended by the task's own rule. That is not success at a given goal.
        truncated: the episode ran out of steps.
    """

    reward: jax.Array
    terminated: jax.Array
    truncated: jax.Array

    @classmethod
    def first(cls) -> "Timestep":
        return cls(jnp.float32(0), jnp.zeros((), bool), jnp.zeros((), bool))

    @classmethod
    def after(cls, reward: ArrayLike, terminated: ArrayLike, steps_left: jax.Array) -> "Timestep":
        ended = jnp.asarray(terminated, bool)
        return cls(jnp.asarray(reward, jnp.float32), ended, (steps_left <= 0) & ~ended)


class State(Node):
    """A task's state.

    Attributes:
        vector: the physical state.
        steps: steps since the reset.
        target: where the demonstrator is heading, if anywhere. Frames never show it.
    """

    vector: jax.Array
    steps: jax.Array
    target: jax.Array


class Simulator(Node, abc.ABC):
    """An environment on the device, written for one episode. Map it over many with `jax.vmap`."""

    @property
    @abc.abstractmethod
    def low(self) -> jax.Array:
        """[A] lower bounds of an action."""

    @property
    @abc.abstractmethod
    def high(self) -> jax.Array:
        """[A] upper bounds."""

    @property
    def default_action(self) -> jax.Array | None:
        """[A] the action that a search starts from; None for the center of the bounds."""
        return None

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Timestep]:
        """Draws a fresh start."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Timestep]:
        """Applies `action` [A], clipped to the box. Stepping may go on after the episode's end."""

    @abc.abstractmethod
    def to_vector(self, state: Any) -> jax.Array:
        """Returns the numbers that a model of state observes."""

    def _clipped(self, action: jax.Array) -> jax.Array:
        return jnp.clip(as_vector("action", action, len(self.low)), self.low, self.high)


class Env(Simulator):
    """A goal-reaching task."""

    state_size: ClassVar[int]
    action_size: ClassVar[int]
    max_steps: ClassVar[int]
    batch: ClassVar[int] = 256  # Demonstrations played at a time.
    protocol: ClassVar[str] = "strict"  # The one that it is evaluated under by default.
    far_budget: ClassVar[int] = 2000  # Steps for a goal of the protocol `long`.
    # If the task can be half solved by ignoring its object: (state, goal, clock) -> action.
    shortcut: ClassVar[Any] = None

    @property
    def low(self) -> jax.Array:
        return -self.high

    @property
    def high(self) -> jax.Array:
        return jnp.ones(self.action_size)

    @jax.enable_x64(False)
    def reset(self, key: jax.Array) -> tuple[State, Timestep]:
        vector, target = self._draw(key)
        return State(vector, jnp.int32(0), target), Timestep.first()

    @jax.enable_x64(False)
    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, Timestep]:
        vector = self._move(state.vector, self._clipped(action))
        state = state.replace(vector=vector, steps=state.steps + 1)
        state = state.replace(target=self._retarget(key, state))
        return state, Timestep.after(0, self._terminated(state), self.max_steps - state.steps)

    def from_vector(self, vector: PyTree) -> State:
        """Sets the physical state, with no settling step and no target."""
        vector = as_vector("The state vector", vector, self.state_size)
        return State(vector, jnp.int32(0), jnp.full_like(vector, jnp.inf))

    def to_vector(self, state: State) -> jax.Array:
        return state.vector

    def far_pair(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the state vectors of a start and a far goal: by default, of two resets."""
        start, goal = jax.vmap(lambda x: self.to_vector(self.reset(x)[0]))(jax.random.split(key))
        return start, goal

    @abc.abstractmethod
    def render(self, state: State, size: int = 64) -> jax.Array:
        """Returns uint8 [size, size, 3]."""

    @abc.abstractmethod
    def distance(self, state: State, goal: State) -> jax.Array:
        """Returns the quantity that `success` bounds, in the task's units."""

    @abc.abstractmethod
    def success(self, state: State, goal: State) -> jax.Array:
        """Says whether `state` counts as having reached `goal`."""

    @abc.abstractmethod
    def variables(self, state: State) -> dict[str, jax.Array]:
        """Names what a frame shows of the state. An angle is a complex number of length 1."""

    @abc.abstractmethod
    def demonstrate(self, key: jax.Array, state: State) -> jax.Array:
        """Returns the action [A] of the benchmark's collection policy."""

    @abc.abstractmethod
    def _draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns a start and a target."""

    @abc.abstractmethod
    def _move(self, vector: jax.Array, action: jax.Array) -> jax.Array:
        """Returns the next physical state."""

    def _retarget(self, key: jax.Array, state: State) -> jax.Array:
        """Returns the demonstrator's next target. Nothing else in a step is random."""
        return state.target

    def _terminated(self, state: State) -> jax.Array:
        return jnp.zeros((), bool)
