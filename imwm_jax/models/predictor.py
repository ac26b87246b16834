"""The small latent predictor, and the loss that trains any predictor on frozen latents."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.context import Context, flat_size
from imwm_jax.data.windows import Window
from imwm_jax.nets.mlp import head, waves

Metrics = dict[str, jax.Array]


class RolloutModel(Protocol):
    def rollout(self, context: Context, blocks: jax.Array) -> jax.Array:
        """Returns the latents [H, D] after each of the z-scored `blocks` [H, block * A]."""


class Predictor(RolloutModel, Protocol):
    def one_step(self, latents: jax.Array, blocks: jax.Array) -> jax.Array:
        """Predicts the successor of each of the true `latents` [T, D] of a clip."""


class MLPPredictor(nnx.Module):
    """Predicts the change of the latent over one block."""

    def __init__(self, config: ModelConfig, block_size: int, rngs: nnx.Rngs) -> None:
        size, width, self.history = config.latent_size, config.width, config.history
        inputs = flat_size(size, block_size, config.history) + block_size
        self.waves, inputs = config.waves, inputs + 2 * size * config.waves
        self.net = head([inputs, width, width, size], config.predictor == "gated", rngs)

    def _step(self, context: Context, block: jax.Array) -> jax.Array:
        fine = waves(context.now, self.waves)[len(context.now) :]
        return context.now + self.net(jnp.concatenate([context.flat(), block, fine]))

    def rollout(self, context: Context, blocks: jax.Array) -> jax.Array:
        def step(context: Context, block: jax.Array) -> tuple[Context, jax.Array]:
            latent = self._step(context, block)
            return context.advance(block, latent), latent

        return jax.lax.scan(step, context, blocks)[1]

    def one_step(self, latents: jax.Array, blocks: jax.Array) -> jax.Array:
        def step(latent: jax.Array, block: jax.Array) -> jax.Array:
            return self._step(Context.begin(latent, self.history, len(block)), block)

        return jax.vmap(step)(latents, blocks)


def error_metric(predictor: Predictor, batch: Window) -> jax.Array:
    """Returns [D, D] that shrinks the directions in which one step is predicted badly.

    An encoder can jump, as when two keypoints swap places. Plain distance would chase the jump.
    """
    predicted = jax.vmap(predictor.rollout)(batch.context, batch.blocks[:, :1])
    errors = predicted[:, 0] - batch.future[:, 0]
    variances, axes = jnp.linalg.eigh(errors.T @ errors / len(errors))
    typical = variances.mean() / 4 + 1e-12
    return axes * jnp.sqrt(typical / (jnp.maximum(variances, 0) + typical))


def rollout_loss(
    predictor: RolloutModel, batch: Window, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    """Scores whole open-loop rollouts, because those are what a planner asks for."""
    del key
    predicted = jax.vmap(predictor.rollout)(batch.context, batch.blocks)
    errors = jnp.mean((predicted - batch.future) ** 2, axis=-1)
    # A distance, not its square: the first steps, which get executed, then count as much as the
    # last, and motion that one frame cannot show does not dominate.
    is_real = jnp.arange(errors.shape[1]) < batch.length[:, None]
    return jnp.sqrt(errors + 1e-6).mean(where=is_real), {"error": errors.mean(where=is_real)}
