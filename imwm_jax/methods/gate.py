"""IMWM's reliability gate: two diagnostics of the data pick one of three recipes."""

import dataclasses

from imwm_jax.models.model import Diagnostics

MIN_INFORMATION = 0.05
MIN_LAG = 0.02
SMOOTH_LAG = 0.3


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How far to trust the demonstrations.

    Attributes:
        name: what reports call it.
        intuition_weight: of the z-scored intuition term, against 1 for the z-scored distance.
        retrieve: whether the search starts from a retrieved chunk.
    """

    name: str
    intuition_weight: float
    retrieve: bool


INTUITION_DOMINANT = Recipe("intuition_dominant", 1.5, retrieve=True)
BALANCED = Recipe("balanced", 0.5, retrieve=True)
WORLD_MODEL_ONLY = Recipe("world_model_only", 0.0, retrieve=False)


def gate(diagnostics: Diagnostics) -> Recipe:
    # Either the score tells nothing, or the actions are white noise with no purpose to imitate.
    if diagnostics.r_inv < MIN_INFORMATION or diagnostics.r_lag < MIN_LAG:
        return WORLD_MODEL_ONLY
    return INTUITION_DOMINANT if diagnostics.r_lag < SMOOTH_LAG else BALANCED


def routing(diagnostics: Diagnostics) -> dict[str, str | float]:
    """Returns the diagnostics with the recipe that they choose."""
    return {"recipe": gate(diagnostics).name, **dataclasses.asdict(diagnostics)}
