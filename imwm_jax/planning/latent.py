"""A trained model's parts in the shapes that a planner takes."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.context import Context
from imwm_jax.core.errors import InputError, check_shape
from imwm_jax.core.trees import Node, as_vector, static
from imwm_jax.costs import Combine, Distance
from imwm_jax.models.bank import Bank
from imwm_jax.models.intuition import Intuition
from imwm_jax.models.model import Model
from imwm_jax.models.predictor import RolloutModel
from imwm_jax.models.proposal import Proposal
from imwm_jax.planning.planner import PathTerm, Planner, Seeder, Term
from imwm_jax.solvers.loop import FirstSeed, Solver


class LatentDynamics(Node):
    """A predictor that takes actions in environment units."""

    predictor: RolloutModel
    space: ActionSpace
    latent_size: int = static()
    history: int = static()
    block: int = static()

    @classmethod
    def of(cls, model: Model) -> "LatentDynamics":
        config, predictor = model.config, model.get_rollout_model()
        return cls(predictor, model.space, config.latent_size, config.history, config.block)

    def context(self, start: Context | jax.Array) -> Context:
        """Takes lone features [D] as an episode's first frame."""
        if isinstance(start, Context):
            return start
        features = as_vector("features", start, self.latent_size)
        return Context.begin(features, self.history, self.block * self.space.size)

    def prepare(
        self, key: jax.Array, start: Context | jax.Array, goal: jax.Array
    ) -> tuple[Context, jax.Array]:
        if goal is None:
            raise InputError("The planner needs goal features: encode the goal frame.")
        return self.context(start), as_vector("The goal features", goal, self.latent_size)

    def __call__(self, start: Context | jax.Array, actions: jax.Array) -> jax.Array:
        """Maps `actions` [H * block, A] to the latents [H, D] after each block."""
        check_shape("actions", actions.shape, ("steps", self.space.size))
        if not len(actions) or len(actions) % self.block:
            raise InputError(f"Got {len(actions)} actions; give a multiple of {self.block}.")
        blocks = self.space.to_blocks(actions, self.block)
        return self.predictor.rollout(self.context(start), blocks)

    def advance(self, start: Context, actions: jax.Array) -> Context:
        """Returns the context that one block of `actions` is predicted to lead to."""
        after = start.advance(self.space.to_blocks(actions, self.block)[0], self(start, actions)[0])
        return after.replace(age=start.age + self.block)


class Implausibility(Node):
    """The intuition score as a cost term."""

    intuition: Intuition
    space: ActionSpace

    def __call__(
        self, start: Context, path: jax.Array, actions: jax.Array, goal: jax.Array
    ) -> jax.Array:
        return -self.intuition(start.now, goal, self.space.to_blocks(actions, 1))


class Retrieval(Node):
    """A seed from the demonstration whose start and goal are most like these."""

    intuition: Intuition
    bank: Bank
    space: ActionSpace

    @classmethod
    def of(cls, model: Model) -> "Retrieval":
        return cls(model.guided().intuition, model.guided().bank, model.space)

    def __call__(self, start: Context, goal: jax.Array) -> jax.Array:
        return self.space.from_blocks(self.bank.nearest(self.intuition.pair(start.now, goal)))[None]


class Proposed(Node):
    """A seed from the proposal, played in the world model."""

    proposal: Proposal
    dynamics: LatentDynamics
    rollouts = 1

    @classmethod
    def of(cls, model: Model) -> "Proposed":
        return cls(model.guided().proposal, LatentDynamics.of(model))

    def __call__(self, start: Context, goal: jax.Array) -> jax.Array:
        space, horizon = self.dynamics.space, self.proposal.horizon

        def step(context: Context, due: jax.Array) -> tuple[Context, jax.Array]:
            actions = space.clip(space.from_blocks(self.proposal(context, goal, due)))
            block = space.to_blocks(actions, self.dynamics.block)[0]
            return context.advance(block, self.dynamics(context, actions)[0]), actions

        left = self.proposal.due(start, goal, self.dynamics.block) - jnp.arange(horizon)
        actions = jax.lax.scan(step, start, jnp.maximum(left, 1))[1]  # After arriving, it holds on.
        return actions.reshape(1, -1, space.size)


class Arrival(Node):
    """The squared distance at the block where the goal is due, after multiplying by `metric`.

    A cost at a fixed horizon lets replanning put off arriving for ever, and one along the path
    heads straight for the goal when the way leads round a wall or an object.
    """

    proposal: Proposal
    metric: jax.Array
    block: int = static()

    def __call__(
        self, start: Context, path: jax.Array, actions: jax.Array, goal: jax.Array
    ) -> jax.Array:
        arrived = path[jnp.minimum(self.proposal.due(start, goal, self.block), len(path)) - 1]
        return jnp.sum(((arrived - goal) @ self.metric) ** 2)


def latent_planner(
    model: Model,
    solver: Solver | FirstSeed,
    seeders: tuple[Seeder, ...] = (),
    intuition_weight: float = 0.0,
    distance: Term | None = None,
    horizon: int | None = None,
) -> Planner:
    """Plans to a goal latent, by default by the squared distance from the executed step on.

    With an `intuition_weight` (alpha; the distance's beta is 1), both terms are z-scored.
    """
    config, dynamics = model.config, LatentDynamics.of(model)
    terms: dict[str, Term] = {"distance": distance or PathTerm(Distance())}
    weights: Mapping[str, jax.Array] = {"distance": jnp.float32(1)}
    if intuition_weight:
        terms["intuition"] = Implausibility(model.guided().intuition, model.space)
        weights = {**weights, "intuition": jnp.float32(intuition_weight)}
    return Planner(
        rollout=dynamics,
        terms=terms,
        combine=Combine(weights, standardise=bool(intuition_weight)),
        solver=solver,
        space=model.space,
        steps=(horizon or config.horizon) * config.block,
        seeders=seeders,
        prepare=Partial(LatentDynamics.prepare, dynamics),
    )
