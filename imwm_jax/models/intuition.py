"""The intuition model: how much an action chunk looks like the way from a start to a goal."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from imwm_jax.data.windows import Window
from imwm_jax.models.predictor import Metrics
from imwm_jax.nets.mlp import MLP

EMBEDDING = 16
MATCH = 32
TEMPERATURE = 0.07


class Intuition(nnx.Module):
    """Scores a chunk by q(start, goal) . k(chunk) / temperature, with unit-length q and k."""

    def __init__(self, latent_size: int, chunk_size: int, width: int, rngs: nnx.Rngs) -> None:
        self.embed = MLP([latent_size, width, EMBEDDING], rngs)
        self.query_net = MLP([2 * EMBEDDING, width, width, MATCH], rngs)
        self.key_net = MLP([chunk_size, width, MATCH], rngs)

    def pair(self, start: jax.Array, goal: jax.Array) -> jax.Array:
        """Returns [z_start; z_goal] in the model's own embedding of latents [D]."""
        return self.embed(jnp.stack([start, goal])).ravel()

    def query(self, start: jax.Array, goal: jax.Array) -> jax.Array:
        return unit(self.query_net(self.pair(start, goal))) / TEMPERATURE

    def key(self, blocks: jax.Array) -> jax.Array:
        return unit(self.key_net(blocks.ravel()))

    def __call__(self, start: jax.Array, goal: jax.Array, blocks: jax.Array) -> jax.Array:
        """Returns the score of z-scored `blocks` [H, block * A]. Higher is more plausible."""
        return self.query(start, goal) @ self.key(blocks)


def unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.sum(x**2) + 1e-8)


def contrastive_loss(model: Intuition, batch: Window, key: jax.Array) -> tuple[jax.Array, Metrics]:
    """InfoNCE in both directions: each window's own chunk against the others in the batch."""
    del key
    queries = jax.vmap(model.query)(batch.context.latents[:, -1], batch.future[:, -1])
    logits = queries @ jax.vmap(model.key)(batch.blocks).T
    own = jnp.arange(len(logits))
    losses = [optax.softmax_cross_entropy_with_integer_labels(x, own) for x in (logits, logits.T)]
    # 0 for a model that guesses, and 1 for one that always singles out the true chunk.
    information = 1 - losses[0].mean() / jnp.log(len(logits))
    return (losses[0] + losses[1]).mean() / 2, {"information": information}
