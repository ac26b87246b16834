"""The student: a small network that imitates a predictor's rollouts, for search."""

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.context import Context, flat_size
from imwm_jax.nets.layers import Dense
from imwm_jax.nets.mlp import GatedBlocks


class Student(nnx.Module):
    """Predicts every latent of a plan in one pass over its action blocks.

    A hidden state takes in one block at a time, so each latent depends only on its action prefix.
    Predicted latents are never fed back, and there is no attention or cache.
    """

    def __init__(self, config: ModelConfig, block_size: int, rngs: nnx.Rngs) -> None:
        width = config.student_width
        self.context = Dense(flat_size(config.latent_size, block_size, config.history), width, rngs)
        self.action = Dense(block_size, width, rngs)
        self.blocks = GatedBlocks(width, rngs)
        self.output = Dense(width, config.latent_size, rngs, zero=True)

    def rollout(self, context: Context, blocks: jax.Array) -> jax.Array:
        """Returns the latents [H, D] after each of the z-scored `blocks` [H, block * A]."""
        hidden, latents = self.context(context.flat()), []
        for block in blocks:
            hidden = self.blocks(hidden + self.action(block))
            latents.append(context.now + self.output(hidden))
        return jnp.stack(latents)
