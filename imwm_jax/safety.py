"""Uncertainty and hard vetoes for any planner: ensembles, risks, vetoes and rounds of data."""

from imwm_jax.api.predictors import fit_predictors
from imwm_jax.core.ensemble import Ensemble, make_ensemble
from imwm_jax.costs.risks import cvar, mean, worst
from imwm_jax.costs.vetoes import chance, disagreement, limit, novelty
from imwm_jax.planning.cautious import cautious
from imwm_jax.runtime.ensembles import fit_ensemble
from imwm_jax.runtime.rounds import learn_in_rounds
from imwm_jax.runtime.transitions import transitions

__all__ = [
    "Ensemble",
    "cautious",
    "chance",
    "cvar",
    "disagreement",
    "fit_ensemble",
    "fit_predictors",
    "learn_in_rounds",
    "limit",
    "make_ensemble",
    "mean",
    "novelty",
    "transitions",
    "worst",
]
