"""Turns the terms of a whole population into scores."""

from collections.abc import Mapping
from typing import TypeVar

import jax
import jax.numpy as jnp

from imwm_jax.core.scores import Scores
from imwm_jax.core.trees import Node, static

CONSTRAINT, VETO = "constraint", "veto/"
T = TypeVar("T")


class Combine(Node):
    """A weighted sum of terms. Those named "constraint" or "veto/..." forbid, and have no weight.

    Attributes:
        weights: a scalar for each term.
        standardise: z-score each term over the population first. Costs of different populations
            then do not compare.
    """

    weights: Mapping[str, jax.Array]
    standardise: bool = static(default=False)

    def __call__(self, terms: Mapping[str, jax.Array]) -> Scores:
        scale = zscore if self.standardise else lambda values: values
        parts = [weight * scale(terms[name]) for name, weight in self.weights.items()]
        cost, vetoes = sum(parts[1:], parts[0]), vetoes_of(terms)
        if vetoes is None:
            return Scores(cost, terms.get(CONSTRAINT))
        # Room to spare under one veto must not pay for breaking another.
        return Scores(cost, jnp.maximum(jnp.stack(list(vetoes.values())), 0.0).sum(0), vetoes)


def vetoes_of(terms: Mapping[str, T]) -> dict[str, T] | None:
    """Returns the terms that forbid, by their short names, if any of them is a named veto."""
    if not any(name.startswith(VETO) for name in terms):
        return None
    forbidding = [name for name in terms if name.startswith(VETO) or name == CONSTRAINT]
    return {name.removeprefix(VETO): terms[name] for name in forbidding}


def zscore(values: jax.Array) -> jax.Array:
    """Standardises [N] by the statistics of its finite entries."""
    sample = jax.lax.stop_gradient(values)
    finite = jnp.isfinite(sample)
    mean, deviation = sample.mean(where=finite), sample.std(where=finite)
    # The floor keeps rounding noise in an almost constant term from deciding the ranking.
    return (values - mean) / jnp.maximum(deviation, 1e-5 * jnp.abs(mean) + 1e-12)
