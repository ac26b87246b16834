"""Gives a controller the history that its predictor was trained with."""

import math

import jax
import jax.numpy as jnp

from imwm_jax.control.base import Controller
from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.context import Context, push
from imwm_jax.core.trees import Node, PyTree, static


class Memory(Node):
    latents: jax.Array  # [span + 1, D] at each of the last steps
    actions: jax.Array  # [span, A] taken between them
    inner: PyTree


class Remembering(Node):
    """Passes `inner` a `Context` instead of the newest features alone."""

    inner: Controller
    space: ActionSpace
    history: int = static()
    block: int = static()

    @property
    def period(self) -> int:
        """Only the features of every so many steps are used, so a runner can skip the others."""
        return math.gcd(getattr(self.inner, "execute", 1), self.block)

    def init(self, features: jax.Array) -> Memory:
        span = (self.history - 1) * self.block
        latents = jnp.tile(features, (span + 1, 1))
        return Memory(latents, self.space.rest(span), self.inner.init(features))

    def step(
        self, key: jax.Array, state: Memory, features: jax.Array, goal: PyTree, clock: jax.Array
    ) -> tuple[Memory, jax.Array]:
        latents = push(state.latents, features)
        blocks = self.space.to_blocks(state.actions, self.block)
        context = Context(latents[:: self.block], blocks, clock)
        inner, action = self.inner.step(key, state.inner, context, goal, clock)
        return Memory(latents, push(state.actions, action), inner), action
