"""TD-MPC2's model: a latent that predicts itself, rewards and values, with a policy prior."""

import math

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.ensemble import stack
from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.core.trees import Node, static, take
from imwm_jax.models.encoder import Encoder
from imwm_jax.nets.encoders import ConvEncoder
from imwm_jax.nets.normed import NormedMLP, expected, symlog

FRAMES = 3  # That a model of pixels sees at once, since one shows no speed.


class Networks(Node):
    """What is trained. Actions are scaled to -1 to 1 here, and inputs may have leading axes.

    Attributes:
        vision: for a model of pixels, maps a stack of frames to what `encoder` takes.
        encoder: gives the latent.
        dynamics: (latent, action) -> the next latent.
        outcome: (latent, action) -> a histogram of the reward, then the logit of termination.
        critics: (latent, action) -> a histogram of Q. Their weights are stacked.
        policy: latent -> the mean and spread of a Gaussian before its tanh.
    """

    vision: ConvEncoder | None
    encoder: NormedMLP
    dynamics: NormedMLP
    outcome: NormedMLP
    critics: NormedMLP
    policy: NormedMLP

    def encode(self, seen: jax.Array) -> jax.Array:
        """Maps the last observations [history, F] to a latent [D]."""
        if self.vision is None:
            return self.encoder(symlog(seen[-1]))  # Or large speeds would drown the angles.
        side = math.isqrt(seen.shape[1] // 3)
        return self.encoder(self.vision(seen.T.reshape(side, side, -1) / 255 - 0.5))

    def foresee(self, latent: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the reward of a step, and whether it terminates the episode."""
        logits = self.outcome(latent, action)
        return expected(logits[..., :-1]), logits[..., -1] > 0

    def act(self, latent: jax.Array, key: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
        """Returns an action and its entropy. Without a `key` it is the likeliest."""
        mean, spread = jnp.split(self.policy(latent), 2, axis=-1)
        log_deviation = 6 * jnp.tanh(spread) - 4
        noise = 0.0 if key is None else jax.random.normal(key, mean.shape)
        action = jnp.tanh(mean + noise * jnp.exp(log_deviation))
        entropy = noise**2 / 2 + log_deviation + jnp.log(1 - action**2 + 1e-6)
        return action, entropy.sum(axis=-1)


def two_of(critics: NormedMLP, key: jax.Array) -> list[NormedMLP]:
    """Draws two of the stacked `critics`."""
    count = len(jax.tree.leaves(critics)[0])
    chosen = range(2) if count == 2 else jax.random.permutation(key, count)[:2]
    return [take(critics, i) for i in chosen]


def values(critics: list[NormedMLP], latent: jax.Array, action: jax.Array) -> jax.Array:
    """Returns each critic's Q, along a new first axis."""
    return jnp.stack([expected(critic(latent, action)) for critic in critics])


class RewardModel(Node):
    """All that is needed to act.

    Attributes:
        nets: the weights.
        senses: checks an observation and flattens it to [F]. It learns nothing.
        space: the actions' box. Its mean and deviation are the centre and the half width.
        discount: of each later step's reward.
    """

    nets: Networks
    senses: Encoder
    space: ActionSpace
    discount: jax.Array
    config: RewardConfig = static()

    @property
    def history(self) -> int:
        return 1 if self.nets.vision is None else FRAMES


def initial(
    config: RewardConfig, state_size: int, space: ActionSpace, episode_steps: int, key: jax.Array
) -> RewardModel:
    """Returns an untrained model: of pixels if `state_size` is 0."""
    rngs, side = nnx.Rngs(key), 0 if state_size else config.image_size
    latent, hidden = config.latent_size, [config.width] * 2
    step = [latent + space.size, *hidden]
    critics = [NormedMLP([*step, config.bins], rngs) for _ in range(config.critics)]
    inputs = [state_size, config.encoder_width] if state_size else [config.encoder_width]
    nets = Networks(
        vision=ConvEncoder(side, config.encoder_width, rngs, 3 * FRAMES) if side else None,
        encoder=NormedMLP([*inputs, latent], rngs, latent=True),
        dynamics=NormedMLP([*step, latent], rngs, latent=True),
        outcome=NormedMLP([*step, config.bins + 1], rngs),
        critics=stack(critics),
        policy=NormedMLP([latent, *hidden, 2 * space.size], rngs),
    )
    zero, one = jnp.float32(0), jnp.float32(1)
    senses = Encoder(jax.tree_util.Partial(jnp.ravel), zero, one, zero, one, side, state_size)
    senses = senses.replace(aspect_ratios=(1.0,))
    discount = jnp.clip(jnp.float32(1 - 5 / episode_steps), 0.95, 0.995)
    return RewardModel(nets, senses, space, discount, config)
