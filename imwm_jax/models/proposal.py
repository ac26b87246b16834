"""The proposal: the block that demonstrations play when a goal is so many blocks away."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.context import Context, flat_size
from imwm_jax.data.windows import Window
from imwm_jax.models.predictor import Metrics
from imwm_jax.nets.mlp import head

# Chances of a time of arrival, as shares of the likeliest one's.
HOPELESS, PLAUSIBLE = 0.03, 0.5
TIMING_WEIGHT = 0.1


class Proposal(nnx.Module):
    """With `overtime` beyond the horizon, it also learns how long demonstrations take to a goal."""

    def __init__(self, config: ModelConfig, block_size: int, rngs: nnx.Rngs) -> None:
        size, width, gated = config.latent_size, config.width, config.predictor == "gated"
        self.horizon, self.reach = config.horizon, config.horizon + config.overtime
        inputs = flat_size(size, block_size, config.history) + size
        self.net = head([inputs + self.reach, width, width, width, block_size], gated, rngs)
        sizes = [inputs, width // 2 + 1, self.reach]
        self.timing = head(sizes, gated, rngs) if config.overtime else None

    def __call__(self, context: Context, goal: jax.Array, due: jax.Array) -> jax.Array:
        """Returns the next z-scored block towards a `goal` [D] that is `due` in so many blocks."""
        return self.net(jnp.append(_inputs(context, goal), jax.nn.one_hot(due - 1, self.reach)))

    def due(self, context: Context, goal: jax.Array, block: int) -> jax.Array:
        """Counts the blocks down from a whole horizon since the goal was set, and then again.

        After a mishap, such as a dropped object, no demonstration would arrive by then, and a clone
        would only strike the goal's pose. It then takes the earliest time that is plausible.
        """
        planned = jnp.asarray(self.horizon - context.age // block % self.horizon)
        if self.timing is None:
            return planned
        logits = self.timing(_inputs(context, goal))
        chances = jnp.exp(logits - logits.max())
        earliest = 1 + jnp.argmax(chances >= PLAUSIBLE)
        return jnp.where(chances[planned - 1] < HOPELESS, earliest, planned)


def _inputs(context: Context, goal: jax.Array) -> jax.Array:
    return jnp.concatenate([context.flat(), goal - context.now])


def cloning_loss(model: Proposal, batch: Window, key: jax.Array) -> tuple[jax.Array, Metrics]:
    """Takes a random later latent of each window as the goal."""
    count = len(batch.future)
    due = jax.random.randint(key, (count,), 1, batch.length + 1)
    goals = batch.future[jnp.arange(count), due - 1]
    if model.timing is not None:  # A third of the goals lie in overtime.
        late = jnp.arange(count) % 3 == 0
        due, goals = jnp.where(late, batch.wait, due), jnp.where(late[:, None], batch.later, goals)
    error = jnp.mean((jax.vmap(model)(batch.context, goals, due) - batch.blocks[:, 0]) ** 2)
    if model.timing is None:
        return error, {"error": error}
    logits = model.timing(jax.vmap(_inputs)(batch.context, goals))
    surprise = optax.softmax_cross_entropy_with_integer_labels(logits, due - 1).mean()
    return error + TIMING_WEIGHT * surprise, {"error": error}
