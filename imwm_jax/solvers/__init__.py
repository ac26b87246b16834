"""One sampling loop, and the named algorithms that are settings of it."""

from imwm_jax.solvers.loop import Solver
from imwm_jax.solvers.presets import cem, icem, mppi, predictive_sampling, refined, staged

__all__ = ["Solver", "cem", "icem", "mppi", "predictive_sampling", "refined", "staged"]
