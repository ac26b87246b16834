"""Cost terms for one candidate, and ways to combine them over a population."""

from imwm_jax.costs.combine import Combine
from imwm_jax.costs.terms import Distance, running

__all__ = ["Combine", "Distance", "running"]
