"""A model that was trained on rewards, as users hold it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from imwm_jax.api.trained import Trained
from imwm_jax.control.host import GoallessController
from imwm_jax.core import keys
from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import check_count, lookup
from imwm_jax.core.manifest import described
from imwm_jax.core.reward_config import RewardConfig
from imwm_jax.core.trees import Node, static
from imwm_jax.methods import tdmpc2
from imwm_jax.models.encoder import Observation
from imwm_jax.models.rewards import RewardModel, initial
from imwm_jax.planning.planner import Planner
from imwm_jax.runtime import store


class RewardAgent(Node, Trained):
    """TD-MPC2's model with its policy. It is a pytree."""

    kind = "rewards"
    model: RewardModel
    record_json: str = static(default="{}", repr=False)

    def encode(self, observation: Observation) -> jax.Array:
        """Maps an observation to a latent. A lone frame shows no motion: see `controller`."""
        return _encode(self.model, self.model.senses.checked(observation))

    def planner(self, name: str = "tdmpc2") -> Planner:
        """Returns `planner(key, latent) -> Plan`. Play only a plan's first action."""
        return lookup("planner", name, {"tdmpc2": tdmpc2.tdmpc2})(self.model).planner

    def controller(self, name: str = "tdmpc2", *, seed: int = 0) -> GoallessController:
        """Returns a controller to call on each observation, and to `reset()` between episodes."""
        inner = tdmpc2.controller(self.model, name)
        return GoallessController(self.model.senses, inner, keys.stream(seed, "controller"))

    def describe(self) -> dict[str, Any]:
        """Returns what `imwm inspect` prints."""
        model, space = self.model, self.model.space
        return self._outline(model.senses.observed, model.config, space.low, space.high)

    def save(self, folder: str | Path) -> None:
        """Writes a checkpoint to a new folder."""
        description = {
            "kind": self.kind,
            "config": dataclasses.asdict(self.model.config),
            "state_size": self.model.senses.state_size,
            "action_size": self.model.space.size,
        }
        store.save(Path(folder).expanduser(), self.model, description | self._notes())


def load(folder: Path) -> RewardAgent:
    with described(folder) as manifest:
        config, record = RewardConfig(**manifest["config"]), manifest["record"]
        config.check()
        state_size = check_count("state_size", manifest["state_size"], least=0)
        box = [1.0] * check_count("action_size", manifest["action_size"], most=2**16)
    template = jax.eval_shape(
        lambda: initial(config, state_size, action_space(box, box), 1, jax.random.key(0))
    )
    return RewardAgent(store.load(folder, template), json.dumps(record))


@jax.jit
def _encode(model: RewardModel, observation: Observation) -> jax.Array:
    return model.nets.encode(jnp.tile(model.senses(observation), (model.history, 1)))
