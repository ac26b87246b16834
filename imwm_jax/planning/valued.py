"""Planning for predicted rewards and a final value."""

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import Node, as_vector
from imwm_jax.costs.combine import Combine
from imwm_jax.costs.terms import total
from imwm_jax.models.rewards import RewardModel, two_of, values
from imwm_jax.nets.normed import NormedMLP
from imwm_jax.planning.planner import Planner
from imwm_jax.solvers.loop import Solver


class _Start(Node):
    latent: jax.Array
    critics: list[NormedMLP]  # The same two judge all candidates of a search.
    key: jax.Array


def valued_planner(model: RewardModel, solver: Solver) -> Planner:
    """Builds `planner(key, latent)`, whose search is seeded by the policy."""
    return Planner(
        rollout=_Rollout(model),
        terms={"value": Partial(_value, model)},
        combine=Combine({"value": jnp.float32(-1)}),
        solver=solver,
        space=model.space,
        steps=model.config.horizon,
        seeders=(_Proposals(model),),
        prepare=Partial(_prepare, model),
    )


def worth(
    model: RewardModel, rewards: jax.Array, ends: jax.Array, critics: list, last: jax.Array
) -> jax.Array:
    """Discounts and adds `rewards` [T] and the `last` latent's value, up to the first end."""
    gains = jnp.append(rewards, values(critics, last, model.nets.act(last)[0]).mean())
    return total(model.discount ** jnp.arange(len(gains)) * gains, jnp.append(ends, False))


def _prepare(model: RewardModel, key: jax.Array, latent: jax.Array, goal: None) -> tuple:
    if goal is not None:
        raise InputError("This planner seeks its task's reward, and takes no goal.")
    critic_key, key = jax.random.split(key)
    latent = as_vector("features", latent, model.config.latent_size)
    return _Start(latent, two_of(model.nets.critics, critic_key), key), None


class _Rollout(Node):
    model: RewardModel
    block = 1

    def __call__(self, start: _Start, actions: jax.Array) -> tuple[jax.Array, ...]:
        return self._unroll(start.latent, actions)

    def advance(self, latent: jax.Array, actions: jax.Array) -> jax.Array:
        latent = as_vector("features", latent, self.model.config.latent_size)
        return self._unroll(latent, actions)[-1]

    def _unroll(self, latent: jax.Array, actions: jax.Array) -> tuple[jax.Array, ...]:
        nets, steps = self.model.nets, []
        for action in self.model.space.to_blocks(actions, 1):  # The first latent is shared.
            steps.append(nets.foresee(latent, action))
            latent = nets.dynamics(latent, action)
        return *map(jnp.stack, zip(*steps, strict=True)), latent


def _value(
    model: RewardModel, start: _Start, path: tuple, actions: jax.Array, _: None
) -> jax.Array:
    rewards, ends, last = path
    return worth(model, rewards, ends, start.critics, last)


class _Proposals(Node):
    model: RewardModel

    @property
    def rollouts(self) -> int:
        return self.model.config.policy_samples

    @jax.enable_x64(False)  # The policy's noise would be float64.
    def __call__(self, start: _Start, goal: None) -> jax.Array:
        def step(latents: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            actions = self.model.nets.act(latents, key)[0]
            return self.model.nets.dynamics(latents, actions), actions

        keys = jax.random.split(start.key, self.model.config.horizon)
        actions = jax.lax.scan(step, jnp.tile(start.latent, (self.rollouts, 1)), keys)[1]
        return jax.vmap(self.model.space.from_blocks, 1)(actions)
