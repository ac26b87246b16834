"""One update of TD-MPC2."""

import math

import jax
import jax.numpy as jnp
import optax
from jax.lax import stop_gradient

from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.core.trees import Node, take
from imwm_jax.data.replay import Clip
from imwm_jax.models.rewards import Networks, RewardModel, two_of, values
from imwm_jax.nets.normed import NormedMLP, two_hot_loss

DECAY = 0.5  # Of the weight of each later step of a clip.
SCALE_RATE = 0.01
ENTROPY = 1e-4
ENCODER_RATE = 0.3
SHIFT = 3  # Pixels by which a clip's frames are moved at random.
LOSSES = ["consistency", "reward", "termination", "value", "policy"]


class Learner(Node):
    """A model in training.

    Attributes:
        targets: the critics' slow copy.
        scale: the running range of Q, from its 5th to its 95th percentile.
    """

    model: RewardModel
    targets: NormedMLP
    moments: optax.OptState
    scale: jax.Array

    @classmethod
    def of(cls, model: RewardModel) -> "Learner":
        moments = _optimiser(model.config).init(_parts(model.nets))
        return cls(model, model.nets.critics, moments, jnp.float32(1))

    def update(self, key: jax.Array, clips: Clip) -> tuple["Learner", dict[str, jax.Array]]:
        """Learns from a batch of `clips`. Returns itself with its losses."""
        nets = self.model.nets
        grads, (losses, scale) = jax.grad(self._loss, has_aux=True)(nets, key, clips)
        (rest, policy), moments = _optimiser(self.model.config).update(_parts(grads), self.moments)
        slow = jax.tree.map(lambda x: ENCODER_RATE * x, (rest.vision, rest.encoder))
        nets = optax.apply_updates(
            nets, rest.replace(vision=slow[0], encoder=slow[1], policy=policy)
        )
        return self.replace(
            model=self.model.replace(nets=nets),
            targets=optax.incremental_update(nets.critics, self.targets, self.model.config.polyak),
            moments=moments,
            scale=scale,
        ), losses

    def _loss(self, nets: Networks, key: jax.Array, clips: Clip) -> tuple[jax.Array, tuple]:
        shift_key, *keys = jax.random.split(key, 5)
        if nets.vision is not None:
            seen = jax.vmap(_shifted)(jax.random.split(shift_key, len(clips.seen)), clips.seen)
            clips = clips.replace(seen=seen)
        clips = jax.tree.map(lambda x: x.swapaxes(0, 1), clips)  # [steps, batch, ...]
        actions = (clips.actions - self.model.space.mean) / self.model.space.deviation
        frozen = stop_gradient(nets)

        after = jax.vmap(jax.vmap(frozen.encode))(clips.seen[1:])
        later = values(two_of(self.targets, keys[0]), after, frozen.act(after, keys[1])[0]).min(0)
        returns = self._returns(clips, later)

        path = [jax.vmap(nets.encode)(clips.seen[0])]
        for action in actions:
            path.append(nets.dynamics(path[-1], action))
        before, predicted = jnp.stack(path[:-1]), jnp.stack(path[1:])
        outcome = nets.outcome(before, actions)
        critics = [take(nets.critics, i) for i in range(self.model.config.critics)]

        chosen, entropy = nets.act(stop_gradient(before), keys[2])
        worth = values(two_of(frozen.critics, keys[3]), stop_gradient(before), chosen).mean(0)
        scale = self.scale + SCALE_RATE * (
            jnp.maximum(_range(stop_gradient(worth[0])), 1) - self.scale
        )

        each = {
            "consistency": jnp.mean((predicted - after) ** 2, axis=-1),
            "reward": two_hot_loss(outcome[..., :-1], clips.rewards),
            "termination": optax.sigmoid_binary_cross_entropy(outcome[..., -1], clips.terminated),
            "value": sum(two_hot_loss(q(before, actions), returns) for q in critics) / len(critics),
            "policy": -worth / scale - ENTROPY * actions.shape[-1] * entropy,
        }
        weights = DECAY ** jnp.arange(len(actions))[:, None] * clips.real
        losses = {name: jnp.mean(weights * loss) for name, loss in each.items()}
        total = self.model.config.consistency * losses["consistency"] + losses["policy"]
        total += 0.1 * (losses["reward"] + losses["termination"] + losses["value"])
        return total, (losses, scale)

    def _returns(self, clips: Clip, later: jax.Array) -> jax.Array:
        """Returns the critics' targets [steps, batch], given the value after each step."""
        returns: list[jax.Array] = []
        for t in reversed(range(len(later))):
            value = later[t]
            if returns:
                value += self.model.config.trace * clips.real[t + 1] * (returns[0] - value)
            # A time-out is no end for the value: only termination stops it.
            value = jnp.where(clips.terminated[t], 0, value)
            returns.insert(0, clips.rewards[t] + self.model.discount * value)
        return jnp.stack(returns)


def _parts(nets: Networks) -> tuple[Networks, NormedMLP]:
    return nets.replace(policy=None), nets.policy


def _optimiser(config: RewardConfig) -> optax.GradientTransformation:
    def adam(epsilon: float) -> optax.GradientTransformation:
        rule = optax.adam(config.learning_rate, eps=epsilon)
        return optax.chain(optax.clip_by_global_norm(20.0), rule)

    return optax.partition({"model": adam(1e-8), "policy": adam(1e-5)}, ("model", "policy"))


def _range(values: jax.Array) -> jax.Array:
    """Returns the gap between the 5th and the 95th percentile of [N], without a sort."""
    count = len(values) // 20 + 1
    return jax.lax.top_k(values, count)[0].min() + jax.lax.top_k(-values, count)[0].min()


def _shifted(key: jax.Array, seen: jax.Array) -> jax.Array:
    """Moves all frames [..., F] of a clip alike, repeating their edges."""
    side = math.isqrt(seen.shape[-1] // 3)
    moves = jax.random.randint(key, (2, 1), -SHIFT, SHIFT + 1)
    rows, columns = jnp.clip(jnp.arange(side) + moves, 0, side - 1)
    return seen.reshape(-1, side, side, 3)[:, rows][:, :, columns].reshape(seen.shape)
