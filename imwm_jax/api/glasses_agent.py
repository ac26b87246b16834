"""A trained model of pushes at glasses, as users hold it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax

from imwm_jax.api.trained import Trained
from imwm_jax.core.ensemble import Ensemble
from imwm_jax.core.glasses_config import GlassesConfig
from imwm_jax.core.manifest import described
from imwm_jax.core.trees import Node, static
from imwm_jax.envs.tableware import HIGH, LOW
from imwm_jax.methods import glasses
from imwm_jax.models.pushes import initial
from imwm_jax.runtime import store
from imwm_jax.runtime.tables import Policy


class GlassesAgent(Node, Trained):
    """An ensemble that predicts what a push does. It is a pytree."""

    kind = "glasses"
    ensemble: Ensemble
    config: GlassesConfig = static()
    record_json: str = static(default="{}", repr=False)

    def planner(self, name: str = "veto") -> Policy:
        """Returns `planner(key, table, allowed [6]) -> glass, Plan`: veto, no_veto or nudge.

        The plan's one action is a heading, an offset and a travel. Make it only if it is feasible.
        """
        return glasses.policy(self.ensemble, name)

    def describe(self) -> dict[str, Any]:
        """Returns what `imwm inspect` prints."""
        return self._outline(["state"], self.config, LOW, HIGH)

    def save(self, folder: str | Path) -> None:
        """Writes a checkpoint to a new folder."""
        made = {"kind": self.kind, "config": dataclasses.asdict(self.config)} | self._notes()
        store.save(Path(folder).expanduser(), self.ensemble, made)


def load(folder: Path) -> GlassesAgent:
    with described(folder) as manifest:
        config, record = GlassesConfig(**manifest["config"]), manifest["record"]
        config.check()
    template = jax.eval_shape(lambda: initial(config, jax.random.key(0)))
    return GlassesAgent(store.load(folder, template), config, json.dumps(record))
