"""What agents of every kind have in common."""

import json
from collections.abc import Sequence
from typing import Any

import jax

from imwm_jax.core.config import serialize_config


class Trained:
    record_json: str  # As text, since a pytree's structure must hash.

    @property
    def record(self) -> dict[str, Any]:
        """How the model was made: task, seed, data, curves and held-out measures."""
        return json.loads(self.record_json)

    def describe(self) -> dict[str, Any]:
        raise NotImplementedError

    def _notes(self) -> dict[str, Any]:
        """Returns what every manifest holds. The summary spares `imwm inspect` loading JAX."""
        return {"summary": self.describe(), "record": self.record}

    def _outline(self, observes: Sequence[str], config: Any, low: Any, high: Any) -> dict[str, Any]:
        return {
            "kind": "checkpoint",
            "task": self.record.get("task"),
            "observes": observes,
            "config": serialize_config(config),
            "stored_values": sum(leaf.size for leaf in jax.tree.leaves(self)),
            "action_low": low.tolist(),
            "action_high": high.tolist(),
        }
