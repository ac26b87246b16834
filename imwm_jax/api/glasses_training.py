"""The recipe of `glasses`: random pushes, an ensemble, and then pushes that its planner chooses."""

import json
from pathlib import Path
from typing import Any

from imwm_jax.api.glasses_agent import GlassesAgent
from imwm_jax.control.pushers import Random
from imwm_jax.core import keys
from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.envs.tableware import TOPPLE
from imwm_jax.methods.glasses import explorer
from imwm_jax.models.pushes import initial, push_loss
from imwm_jax.runtime import tables
from imwm_jax.runtime.ensembles import fit_ensemble
from imwm_jax.runtime.fit import Curves
from imwm_jax.runtime.rounds import Columns, Round, learn_in_rounds

BATCH, RATE = 256, 3e-3


def train(config: GlassesConfig, seed: int, folder: Path) -> tuple[GlassesAgent, list[Round]]:
    """Runs the rounds, or goes on with those in `folder`."""
    curves = {}

    def collect(ensemble: Ensemble | None, number: int) -> Columns:
        if ensemble is None:
            return tables.collect("round 1", Random(), seed, config.random_pushes)
        return tables.collect(f"round {number}", explorer(ensemble), seed, config.planned_pushes)

    def learn(rows: Columns, number: int) -> Ensemble:
        ensemble, curves[f"round {number}"] = fitted(config, rows, seed, folder / f"fit_{number}")
        return ensemble

    rounds = learn_in_rounds(collect, learn, config.rounds, folder)
    data = [
        {"pushes": len(x.data["tilt"]), "topples": int(sum(x.data["tilt"] > TOPPLE))}
        for x in rounds
    ]
    record: dict[str, Any] = {"task": "glasses", "seed": seed, "rounds": data, "curves": curves}
    return GlassesAgent(rounds[-1].model, config, json.dumps(record)), rounds


def fitted(
    config: GlassesConfig, rows: Columns, seed: int, folder: Path
) -> tuple[Ensemble, Curves]:
    """Trains from the first weights, so that rounds differ in their data alone."""
    settings = {"steps": config.ensemble_steps, "batch": BATCH, "learning_rate": RATE, "seed": seed}
    fresh = initial(config, keys.stream(seed, "weights"))
    return fit_ensemble(fresh, push_loss, dict(rows), folder=folder, **settings)  # type: ignore[arg-type]
