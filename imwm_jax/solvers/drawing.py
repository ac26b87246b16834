"""TD-MPC2's variant of the loop, which draws its plan where the others take the best."""

import jax
import jax.numpy as jnp

from imwm_jax.core.trees import take
from imwm_jax.solvers.loop import Objective, Plan, Search, Solver, Terms


class Drawing(Solver):
    """Every round holds the seeds, and one elite of the round before, drawn by its weight.

    The search centres on the last seed, which is the warm start. Only a plan's first action is
    meant to be played: it is the drawn elite's, and the others are the mean, for the next search.

    Attributes:
        exploration: noise on that action, as a multiple of the final deviation.
    """

    exploration: jax.Array | float = 0.0

    @property
    def rollouts(self) -> int:
        return self.samples * self.iterations

    def __call__(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> Plan:
        return super().__call__(key, objective, jnp.roll(seeds, 1, axis=0), scale)

    def _keep(
        self,
        key: jax.Array,
        search: Search,
        candidates: jax.Array,
        ranks: jax.Array,
        weights: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        drawn = ranks[jax.random.choice(jax.random.fold_in(key, 1), len(weights), p=weights)]
        return search.kept.at[0].set(candidates[..., drawn]), search.kept_ranks.at[0].set(drawn)

    def _pick(
        self,
        key: jax.Array,
        objective: Objective,
        search: Search,
        scale: jax.Array,
        mean_terms: Terms,
    ) -> Plan:
        noise = jax.random.normal(jax.random.fold_in(key, self.iterations), scale.shape)
        first = search.kept[0, 0] + self.exploration * search.deviation[0] * noise
        score = take(objective.combine(search.terms), search.kept_ranks[0])
        return Plan.of(objective.project(search.mean.at[0].set(first)), score)
