"""The recent past that a predictor starts from."""

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import Node


class Context(Node):
    """Latents one block apart, oldest first, and the actions between them.

    Before an episode's first frame, that frame is repeated and the actions are the mean action.

    Attributes:
        latents: [history, D].
        blocks: [history - 1, block * A], as z-scores.
        age: environment steps since the goal was set. Networks never see it.
    """

    latents: jax.Array
    blocks: jax.Array
    age: jax.Array | int = 0

    @classmethod
    def begin(cls, latent: jax.Array, history: int, block_size: int) -> "Context":
        """Returns the context of an episode's first frame."""
        return cls(jnp.tile(latent, (history, 1)), jnp.zeros((history - 1, block_size)))

    @property
    def now(self) -> jax.Array:
        return self.latents[-1]

    def advance(self, block: jax.Array, latent: jax.Array) -> "Context":
        """Returns the context after `block` has led to `latent`."""
        return self.replace(latents=push(self.latents, latent), blocks=push(self.blocks, block))

    def flat(self) -> jax.Array:
        """Returns the present, the changes that led to it and their actions, as one vector."""
        changes = jnp.diff(self.latents, axis=0)
        return jnp.concatenate([self.now, changes.ravel(), self.blocks.ravel()])


def flat_size(latent_size: int, block_size: int, history: int) -> int:
    """Returns the length of `Context.flat`."""
    return history * latent_size + (history - 1) * block_size


def push(queue: jax.Array, item: jax.Array) -> jax.Array:
    """Appends `item` and drops the oldest entry."""
    return jnp.concatenate([queue, item[None]])[1:]
