"""Demonstrated action chunks, found by the start and goal that they joined."""

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import Node
from imwm_jax.data.windows import Window
from imwm_jax.models.intuition import Intuition, unit

ENTRIES = 3000


class Bank(Node):
    """Entries from training episodes.

    Attributes:
        keys: [M, K] of unit length.
        blocks: [M, H, block * A] z-scored actions, in float16 to keep checkpoints small.
    """

    keys: jax.Array
    blocks: jax.Array

    def nearest(self, query: jax.Array) -> jax.Array:
        """Returns the chunk whose key has the highest cosine with `query` [K]."""
        return self.blocks[most_alike(self.keys, query)].astype("float32")


def most_alike(keys: jax.Array, query: jax.Array) -> jax.Array:
    """The one retrieval routine: the row of `keys` [M, K] with the highest product with it."""
    return jnp.matmul(keys, query, precision="highest").argmax()


def closest(points: jax.Array, query: jax.Array) -> jax.Array:
    """Returns the row of `points` [M, K] at the least distance from `query`."""
    keys = jnp.hstack([points, -jnp.sum(points**2, axis=1, keepdims=True) / 2])
    return most_alike(keys, jnp.append(query, 1.0))


def bank(intuition: Intuition, entries: Window) -> Bank:
    pairs = jax.vmap(intuition.pair)(entries.context.latents[:, -1], entries.future[:, -1])
    return Bank(jax.vmap(unit)(pairs), entries.blocks.astype("float16"))
