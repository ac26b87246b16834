"""The solver loop: sample, seed, project, score, weigh, refit, pick."""

from collections.abc import Mapping
from typing import Protocol

import jax
import jax.numpy as jnp
import optax

from imwm_jax.core import trees
from imwm_jax.core.actions import ActionSpace
from imwm_jax.core.errors import InputError, check_count
from imwm_jax.core.scores import Scores
from imwm_jax.core.trees import Node, static
from imwm_jax.solvers import noise

Terms = dict[str, jax.Array]
# From here on, an accelerator spends one more iteration (at most 10%) to halve its compilation.
MIN_ITERATIONS_FOR_ONE_ROLLOUT = 10


class Objective(Protocol):
    @property
    def space(self) -> ActionSpace:
        """The box that a wide round covers, and the dimensions that wrap round."""

    def project(self, candidates: jax.Array) -> jax.Array:
        """Moves candidates [..., T, A] into the allowed set."""

    def evaluate(self, candidates: jax.Array) -> Terms:
        """Returns terms [N] of candidates [T, A, N], each independent of the others."""

    def combine(self, terms: Terms) -> Scores:
        """Scores a whole population."""


class Plan(Node):
    """The best candidate that was scored.

    Attributes:
        actions: [T, A] in environment units. Always finite and inside the bounds.
        cost: its cost; infinite if no candidate had a finite one.
        feasible: false if it breaks the constraint or has no finite cost.
        vetoes: its value under each named veto, where above 0 forbids; None without any.
    """

    actions: jax.Array
    cost: jax.Array
    feasible: jax.Array
    vetoes: Mapping[str, jax.Array] | None = None

    @classmethod
    def of(cls, actions: jax.Array, score: Scores) -> "Plan":
        violation, cost = score.badness()
        return cls(actions, cost, violation == 0, score.vetoes)

    def why(self) -> list[str]:
        """Names, on the host, what forbids one plan. The list is empty if it is feasible."""
        if self.feasible:
            return []
        broken = [name for name, value in (self.vetoes or {}).items() if not value <= 0]
        return broken or ["constraint" if self.cost < jnp.inf else "no finite cost"]


class FirstSeed(Node):
    """Stands in for a solver where there is no search: the first seed is the plan."""

    samples = rollouts = 1

    def __call__(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> Plan:
        candidates = objective.project(seeds[:1])
        scores = objective.combine(objective.evaluate(_population(candidates)))
        return Plan.of(candidates[0], trees.take(scores, 0))


class Search(Node):
    mean: jax.Array  # [T, A]
    deviation: jax.Array  # [T, A]
    kept: jax.Array  # [K, T, A]: seeds at first, then the last round's best, winner first
    kept_ranks: jax.Array  # [K]: where those stood in the last round
    terms: Terms  # [N] of the last round


class Solver(Node):
    """Settings of the loop. Build one with `cem`, `mppi`, `icem` or `predictive_sampling`.

    Deviations are multiples of the one that the planner supplies.

    Attributes:
        samples: candidates a round, seeds and kept ones included.
        iterations: rounds.
        elites: how many of the best are weighed.
        keep: how many of the best enter the next round.
        deviation: of the first round.
        min_deviation: its floor.
        momentum: share of the old mean and deviation that survives a refit.
        shrink: if set, multiplies the deviation after each round instead of a refit.
        temperature: if set, elites weigh exp(-cost / temperature) instead of equally.
        relative: the temperature is in units of the cost spread of the best tenth.
        beta: if set, the exponent of coloured noise.
        refine_steps: gradient steps after the last round.
        refine_rate: their size, as a multiple of the planner's deviation.
        opening: if set, the settings of one more round, which comes first.
        uniform: candidates are drawn from the whole box.
    """

    deviation: jax.Array
    min_deviation: jax.Array
    momentum: jax.Array
    samples: int = static()
    iterations: int = static()
    elites: int = static()
    keep: int = static(default=1)
    shrink: jax.Array | None = None
    temperature: jax.Array | None = None
    relative: bool = static(default=False)
    beta: jax.Array | None = None
    refine_steps: int = static(default=0)
    refine_rate: jax.Array | float = 0.0
    opening: "Solver | None" = None
    uniform: bool = static(default=False)

    @property
    def rollouts(self) -> int:
        """Candidates that one solve evaluates."""
        opening = self.opening.samples if self.opening else 0
        return opening + self.samples * self.iterations + 1 + self.refine_steps

    def __call__(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> Plan:
        """Searches around the first of `seeds` [S, T, A], with the deviation `scale` [A]."""
        return self.survey(key, objective, seeds, scale)[0]

    def survey(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> tuple[Plan, Terms]:
        """Also returns the terms [iterations, samples] of every candidate after the opening."""
        key, search = self._initialize(key, objective, seeds, scale)
        keys = jax.random.split(key, self.iterations)
        search, terms, mean_terms = self._iterate(keys, objective, search, scale)
        return self._pick(key, objective, search, scale, mean_terms), terms

    def sample_candidates(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> jax.Array:
        """Returns [2 * iterations, T, A]: each iteration's best candidate, and a random one."""
        key, search = self._initialize(key, objective, seeds, scale)

        def advance(search: Search, key: jax.Array) -> tuple[Search, jax.Array]:
            search, candidates = self._round(key, objective, search, scale)
            return search, jnp.stack([search.kept[0], candidates[..., -1]])

        visited = jax.lax.scan(advance, search, jax.random.split(key, self.iterations))[1]
        return visited.reshape(-1, *seeds.shape[1:])

    def _initialize(
        self, key: jax.Array, objective: Objective, seeds: jax.Array, scale: jax.Array
    ) -> tuple[jax.Array, Search]:
        """Returns the key of the iterations, and the state after any opening."""
        check_count("With this planner's seeds, samples", self.samples, least=len(seeds) + 1)
        seeds = objective.project(seeds)
        kept = seeds[jnp.arange(max(self.keep, len(seeds))) % len(seeds)]
        names = jax.eval_shape(objective.evaluate, _population(kept))
        search = Search(
            mean=seeds[0],
            deviation=jnp.broadcast_to(self.deviation * scale, seeds[0].shape),
            kept=kept,
            kept_ranks=jnp.arange(len(kept), dtype=jnp.int32),
            terms={name: jnp.zeros(self.samples, jnp.float32) for name in names},
        )
        if self.opening is not None:
            key, first = jax.random.split(key)
            search = self.opening._round(first, objective, search, scale)[0].replace(
                terms=search.terms
            )

        return key, search

    def _iterate(
        self, keys: jax.Array, objective: Objective, search: Search, scale: jax.Array
    ) -> tuple[Search, Terms, Terms]:
        """Returns the final state, the terms [iterations, samples], and the final mean's [1]."""

        def advance(search: Search, key: jax.Array) -> tuple[Search, Terms]:
            search, _ = self._round(key, objective, search, scale)
            return search, search.terms

        def score_mean_separately() -> tuple[Search, Terms, Terms]:
            final, terms = jax.lax.scan(advance, search, keys)
            return final, terms, objective.evaluate(objective.project(final.mean)[..., None])

        # Every iteration scores the mean, so one more does it without a second copy of the rollout.
        def score_mean_in_loop() -> tuple[Search, Terms, Terms]:
            def advance_and_lag(states: tuple, key: jax.Array) -> tuple[tuple, Terms]:
                newest, terms = advance(states[1], key)
                return (states[1], newest), terms

            all_keys = jnp.concatenate([keys, keys[:1]])
            (final, extra), terms = jax.lax.scan(advance_and_lag, (search, search), all_keys)
            mean_terms = trees.take(extra.terms, slice(len(search.kept), len(search.kept) + 1))
            return final, trees.take(terms, slice(-1)), mean_terms

        if self.iterations < MIN_ITERATIONS_FOR_ONE_ROLLOUT:
            return score_mean_separately()
        return jax.lax.platform_dependent(cpu=score_mean_separately, default=score_mean_in_loop)

    def _round(
        self, key: jax.Array, objective: Objective, search: Search, scale: jax.Array
    ) -> tuple[Search, jax.Array]:
        """Returns the next state, and the candidates [T, A, N] that were scored."""
        # The last winner is scored again, because z-scored costs of two rounds do not compare.
        fixed = _population(objective.project(jnp.concatenate([search.kept, search.mean[None]])))
        if self.uniform:
            draws = noise.uniform(key, self.samples, search.mean.shape)
            draws = jax.vmap(objective.space.spread, -1, -1)(draws)
        else:
            draws = noise.sample(key, self.samples, search.mean.shape, self.beta)
            draws = search.mean[..., None] + search.deviation[..., None] * draws
        # Writing over the first draws is several times quicker than a concatenation.
        candidates = jax.vmap(objective.project, -1, -1)(draws)
        candidates = jax.lax.dynamic_update_slice_in_dim(candidates, fixed, 0, axis=-1)
        terms = objective.evaluate(candidates)
        scores = objective.combine(terms)

        # Where every candidate is weighed, only the leaders need ranking, and often only the best.
        ranked = self.relative or scores.violation is not None
        leaders = min(self.samples // 10 + 2 if ranked else 1, self.elites)
        everyone = self.elites == self.samples
        ranks = scores.best(max(leaders if everyone else self.elites, len(search.kept)))
        chosen = slice(None) if everyone else ranks[: self.elites]
        # Headings either side of the seam are neighbours, so each is taken near the winner's.
        near = jax.vmap(objective.space.near, (-1, None), -1)
        elites = near(candidates[..., chosen], candidates[..., ranks[0]])
        weights = self._weigh(trees.take(scores, chosen), trees.take(scores, ranks[:leaders]))
        mean = jnp.matmul(elites, weights, precision="highest")
        if self.shrink is None:
            deviation = jnp.sqrt((elites - mean[..., None]) ** 2 @ weights)
        else:
            deviation = self.shrink * search.deviation

        # A round in which all candidates tie teaches nothing, so the search stays as wide.
        violation, cost = scores.badness()
        tied = (violation.min() == violation.max()) & (cost.min() == cost.max())
        rate = jnp.where(tied, 0.0, 1 - self.momentum)
        deviation = search.deviation + rate * (deviation - search.deviation)
        kept, kept_ranks = self._keep(key, search, candidates, ranks.astype(jnp.int32), weights)
        return Search(
            mean=search.mean + rate * (objective.space.near(mean, search.mean) - search.mean),
            deviation=jnp.maximum(deviation, self.min_deviation * scale),
            kept=kept,
            kept_ranks=kept_ranks,
            terms=terms,
        ), candidates

    def _keep(
        self,
        key: jax.Array,
        search: Search,
        candidates: jax.Array,
        ranks: jax.Array,
        weights: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the candidates [K, T, A] that enter the next round, and where they stood."""
        best = ranks[: len(search.kept)]
        return jnp.moveaxis(candidates[..., best], -1, 0), best

    def _weigh(self, elites: Scores, leaders: Scores) -> jax.Array:
        """Returns weights that sum to 1. `leaders` are the best tenth, in rank order."""
        (violation, cost), (violations, costs) = elites.badness(), leaders.badness()
        allowed, logits = violation == 0, jnp.zeros_like(cost)
        if self.temperature is not None:
            spread = jnp.where(violations == 0, costs - costs[0], 0.0).max() if self.relative else 1
            logits = jnp.where(allowed, costs[0] - cost, 0.0) / (self.temperature * spread + 1e-30)
        # Forbidden candidates count only while nothing is allowed, to lead towards what is.
        leading = jnp.where(
            violation == violations[-1], cost <= costs[-1], violation < violations[-1]
        )
        counted = jnp.where(violations[0] == 0, allowed, leading & jnp.isfinite(cost))
        return jax.nn.softmax(logits, where=counted)

    def _pick(
        self,
        key: jax.Array,
        objective: Objective,
        search: Search,
        scale: jax.Array,
        mean_terms: Terms,
    ) -> Plan:
        """Scores the final mean beside the last round: a mean of good plans need not be good."""
        extras = objective.project(search.mean)[None]
        terms = [search.terms, mean_terms]
        if self.refine_steps:
            iterates = self._refine(objective, search, scale)
            extras = jnp.concatenate([extras, iterates])
            terms.append(objective.evaluate(_population(iterates)))
        scores = objective.combine(trees.concatenate(terms))
        finalists = jnp.append(search.kept_ranks[0], self.samples + jnp.arange(len(extras)))
        scores = trees.take(scores, finalists)
        best = scores.best(1)[0]
        return Plan.of(jnp.concatenate([search.kept[:1], extras])[best], trees.take(scores, best))

    def _refine(self, objective: Objective, search: Search, scale: jax.Array) -> jax.Array:
        """Returns the iterates [refine_steps, T, A] of projected Adam from the winner."""
        adam = optax.scale_by_adam()

        def cost(candidate: jax.Array) -> jax.Array:
            terms = trees.concatenate([objective.evaluate(candidate[..., None]), search.terms])
            return objective.combine(terms).cost[0]

        def step(carry: tuple, decay: jax.Array) -> tuple:
            candidate, moments = carry
            direction, moments = adam.update(jax.grad(cost)(candidate), moments)
            move = decay * self.refine_rate * scale * jnp.nan_to_num(direction)
            candidate = objective.project(candidate - move)
            return (candidate, moments), candidate

        decays = jnp.linspace(1.0, 0.0, self.refine_steps, endpoint=False, dtype=jnp.float32)
        return jax.lax.scan(step, (search.kept[0], adam.init(search.kept[0])), decays)[1]


def _population(plans: jax.Array) -> jax.Array:
    """Turns [N, T, A] into [T, A, N]. Work on candidates vectorises only along a last axis."""
    return jnp.moveaxis(plans, 0, -1)


def check_solver(solver: object) -> Solver:
    if not isinstance(solver, Solver):
        raise InputError(f"solver must be built as by imwm_jax.solvers.cem(), got {solver!r}.")
    return solver
