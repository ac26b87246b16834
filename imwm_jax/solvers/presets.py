"""The named algorithms. Deviations are in half widths of the box, or an agent's action deviations.

Real-valued settings are arrays: change them with `solver.replace` without compiling again.
"""

import jax
import jax.numpy as jnp

from imwm_jax.core.errors import check_count, check_number
from imwm_jax.solvers.loop import Solver

MAX_SAMPLES = 2**24


def cem(
    samples: int = 300,
    iterations: int = 30,
    elites: int | None = None,
    *,
    deviation: float = 1.0,
    min_deviation: float = 1e-3,
    momentum: float = 0.0,
) -> Solver:
    """The cross-entropy method: refit a Gaussian to the elites, by default the best tenth."""
    samples = check_count("samples", samples, least=2, most=MAX_SAMPLES)
    elites = max(samples // 10, 2) if elites is None else elites
    return Solver(
        samples=samples,
        iterations=check_count("iterations", iterations),
        elites=check_count(f"With {samples} samples, elites", elites, most=samples),
        deviation=_setting("deviation", deviation),
        min_deviation=_setting("min_deviation", min_deviation),
        momentum=_setting("momentum", momentum, most=1.0),
    )


def icem(
    samples: int = 300,
    iterations: int = 10,
    elites: int | None = None,
    *,
    beta: float = 2.0,
    keep: float = 0.3,
    deviation: float = 1.0,
    min_deviation: float = 1e-3,
    momentum: float = 0.1,
) -> Solver:
    """CEM with noise of power 1 / frequency ** `beta`, keeping the share `keep` of its elites."""
    solver = cem(
        samples,
        iterations,
        elites,
        deviation=deviation,
        min_deviation=min_deviation,
        momentum=momentum,
    )
    kept = round(check_number("keep", keep, most=1.0) * solver.elites)
    return solver.replace(beta=_setting("beta", beta), keep=max(1, min(kept, samples - 2)))


def mppi(
    samples: int = 300,
    iterations: int = 10,
    *,
    temperature: float | None = None,
    deviation: float = 0.5,
    shrink: float = 0.9,
) -> Solver:
    """Model-predictive path integral control: weigh all candidates by exp(-cost / temperature).

    Without a `temperature`, each round takes one from the spread of its best costs, which suits a
    cost of any scale. `shrink` narrows the search after each round; 1 is the textbook method.
    """
    return cem(samples, iterations, samples, deviation=deviation).replace(
        temperature=_setting("temperature", 0.5 if temperature is None else temperature),
        relative=temperature is None,
        shrink=_setting("shrink", shrink, most=1.0),
    )


def predictive_sampling(
    samples: int = 300, iterations: int = 1, *, deviation: float = 0.3
) -> Solver:
    """Perturb the best plan so far, and keep the best result."""
    return cem(samples, iterations, 1, deviation=deviation).replace(shrink=jnp.float32(1))


def staged(
    wide: int = 600, samples: int = 300, iterations: int = 3, elites: int | None = None
) -> Solver:
    """One round of `wide` uniform draws over the box, then CEM from its elites.

    It finds small allowed regions wherever they lie, which a Gaussian about the centre can miss.
    """
    narrow = cem(samples, iterations, elites)
    wide = check_count(f"With {samples} samples, wide", wide, least=samples, most=MAX_SAMPLES)
    return narrow.replace(opening=cem(wide, 1, narrow.elites).replace(uniform=True))


def refined(solver: Solver, steps: int = 20, learning_rate: float = 0.05) -> Solver:
    """Adds gradient steps on the winner. A step that scores worse, or is forbidden, is not used."""
    return solver.replace(
        refine_steps=check_count("steps", steps),
        refine_rate=_setting("learning_rate", learning_rate),
    )


def _setting(name: str, value: float, most: float = float("inf")) -> jax.Array:
    # Always float32, so that 1 and 1.0 share one compilation.
    return jnp.float32(check_number(name, value, most=most))
