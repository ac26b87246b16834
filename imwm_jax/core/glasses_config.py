"""Settings of the task `glasses`. Nothing here imports JAX, so that `imwm --help` is quick."""

import dataclasses

from imwm_jax.core.config import check_ranges, setting


@dataclasses.dataclass(frozen=True)
class GlassesConfig:
    """How the pushes are collected and their ensemble trained."""

    random_pushes: int = setting(60_000, "glasses: pushes of the first round", 10**7, least=100)
    planned_pushes: int = setting(30_000, "glasses: pushes of each later round", 10**7, least=10)
    rounds: int = setting(2, "glasses: rounds of collection and training", 10)
    members: int = setting(5, "glasses: networks in the ensemble", 32)
    member_width: int = setting(128, "glasses: hidden units in each of their 3 layers", 1024)
    ensemble_steps: int = setting(8000, "glasses: updates of the ensemble in each round")

    def check(self) -> None:
        check_ranges(self)
