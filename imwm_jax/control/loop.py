"""The closed loop of a controller and a simulator, as one compiled program."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from imwm_jax.control.base import Controller
from imwm_jax.core.errors import check_count
from imwm_jax.core.trees import Node, PyTree
from imwm_jax.costs.terms import total
from imwm_jax.envs.base import Simulator, Timestep


class Trajectory(Node):
    """The `actions` [T, A] of one episode, with the `states` and `timesteps` that each led to."""

    states: PyTree
    actions: jax.Array
    timesteps: Timestep

    @property
    def total_reward(self) -> jax.Array:
        """Of the steps until the episode ended."""
        return total(self.timesteps.reward, self.timesteps.terminated | self.timesteps.truncated)


class Carry(Node):
    """An episode between two steps: the state, what is seen of it, and the controller's own."""

    state: PyTree
    features: PyTree
    memory: PyTree


def roll(
    env: Simulator,
    controller: Controller,
    see: Callable[[PyTree], PyTree],
    key: jax.Array,
    carry: Carry,
    goal: PyTree,
    clocks: jax.Array,
) -> tuple[Carry, Trajectory]:
    """The one loop of control. It takes a step at each of `clocks`."""

    def step(carry: Carry, clock: jax.Array) -> tuple[Carry, Trajectory]:
        act_key, step_key = jax.random.split(jax.random.fold_in(key, clock))
        memory, action = controller.step(act_key, carry.memory, carry.features, goal, clock)
        state, timestep = env.step(step_key, carry.state, action)
        needed = (clock + 1) % getattr(controller, "period", 1) == 0
        features = jax.lax.cond(needed, lambda: see(state), lambda: carry.features)
        return Carry(state, features, memory), Trajectory(state, action, timestep)

    return jax.lax.scan(step, carry, clocks)


@jax.jit(static_argnames="steps")
def play(
    env: Simulator, controller: Controller, key: jax.Array, state: PyTree, steps: int
) -> Trajectory:
    """Plays `steps` steps from `state` as one compiled program. The controller sees the state."""
    carry = Carry(state, state, controller.init(state))
    clocks = jnp.arange(check_count("steps", steps))
    return roll(env, controller, lambda x: x, key, carry, None, clocks)[1]
