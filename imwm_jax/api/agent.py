"""A trained model, as users hold it."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from imwm_jax import methods
from imwm_jax.api.trained import Trained
from imwm_jax.control.host import HostController
from imwm_jax.control.realtime import Clock, Runner, SafeAction
from imwm_jax.control.senses import Encoded
from imwm_jax.core import keys
from imwm_jax.core.errors import InputError, check_count, lookup
from imwm_jax.core.manifest import GOALS, locate, read_manifest
from imwm_jax.core.trees import Node, static
from imwm_jax.methods.gate import routing
from imwm_jax.models.encoder import Encoder, Observation
from imwm_jax.models.model import KERNELS, Model
from imwm_jax.nets.layers import with_precision
from imwm_jax.planning.latent import LatentDynamics
from imwm_jax.planning.planner import Planner
from imwm_jax.runtime import checkpoint
from imwm_jax.solvers.loop import Solver, check_solver

_encode = jax.jit(Encoder.__call__)
_rollout = jax.jit(LatentDynamics.__call__)


class Agent(Node, Trained):
    """A world model with its intuition model, proposal and bank. It is a pytree."""

    kind = GOALS
    model: Model
    record_json: str = static(default="{}", repr=False)

    @property
    def image_size(self) -> int:
        return self.model.config.image_size

    def encode(self, observation: Observation) -> jax.Array:
        """Maps a frame, uint8 [height, width, 3] of any size, to features [D].

        A model of state takes its vector, and one of both {"pixels": frame, "state": vector}.
        """
        return _encode(self.model.encoder, self.model.encoder.checked(observation))

    def rollout(self, features: ArrayLike, actions: ArrayLike) -> jax.Array:
        """Maps actions [H * block, A], in environment units, to the latents [H, D] they lead to."""
        dynamics = LatentDynamics.of(self.model)
        return _rollout(dynamics, jnp.asarray(features), jnp.asarray(actions, jnp.float32))

    def with_precision(self, precision: str) -> "Agent":
        """Returns an agent whose predictor multiplies in "float32" or "bfloat16"."""
        predictor = with_precision(self.model.predictor, precision)
        return self.replace(model=self.model.replace(predictor=predictor))

    def planner(
        self,
        name: str = "fast",
        *,
        precision: str | None = None,
        solver: Solver | None = None,
        memory: int | None = None,
        kernels: str = "auto",
    ) -> Planner:
        """Returns `planner(key, features, goal_features) -> Plan`.

        Args:
            name: world_model, imwm, proposal, flat, fast, segments or waypoints.
            precision: of the predictor's matrix products: float32, or bfloat16.
            solver: replaces the planner's own.
            memory: bytes that rollouts may hold at a time, as in `make_planner`.
            kernels: xla; fused, for CUDA graphs and, with a transformer in bfloat16 on a Hopper
                GPU, our kernels; or auto, which is xla.
        """
        model = (self if precision is None else self.with_precision(precision)).model
        lookup("kernels", kernels, KERNELS)
        planner = methods.one_level(model.replace(kernels=kernels), name).planner
        return planner.replace(
            solver=planner.solver if solver is None else check_solver(solver),
            memory=None if memory is None else check_count("memory", memory),
            uses_cuda_graphs=kernels == "fused",
        )

    def controller(
        self, name: str = "fast", *, execute: int | None = None, seed: int = 0
    ) -> HostController:
        """Returns a controller for a host loop: `reset(goal_frame)`, then call it on each frame.

        `execute` replaces the planner's own number of steps between plans.
        """
        inner = methods.controller(self.model, name, execute)
        return HostController(self.model.encoder, inner, keys.stream(seed, "controller"))

    def runner(
        self,
        name: str = "fast",
        *,
        rate: float,
        safe_action: SafeAction,
        clock: Clock | None = None,
        seed: int = 0,
    ) -> Runner:
        """Returns a loop that acts `rate` times a second, which must be the rate of the data."""
        mpc = methods.one_level(self.model, name)
        senses = Encoded(self.model, self.record.get("data", {}).get("fps"))
        return Runner(
            mpc.planner,
            rate=rate,
            safe_action=safe_action,
            execute=mpc.execute,
            senses=senses,
            clock=clock,
            seed=seed,
        )

    def describe(self) -> dict[str, Any]:
        """Returns what `imwm inspect` prints."""
        model, space = self.model, self.model.space
        return self._outline(model.encoder.observed, model.config, space.low, space.high) | {
            "action_mean": space.mean.tolist(),
            "action_std": space.deviation.tolist(),
            "gate": model.guide and routing(model.guide.diagnostics),
            "held_out": self.record.get("held_out"),
        }

    def save(self, folder: str | Path) -> None:
        """Writes a checkpoint to a new folder."""
        model = self.with_precision("float32").model
        checkpoint.save(Path(folder).expanduser(), model, self._notes())


def load(name: str | Path) -> Agent:
    """Loads a checkpoint folder, a run folder, or a shipped checkpoint by its task's name."""
    folder = locate(name)
    _check_kind(read_manifest(folder).get("kind", GOALS))
    model, record = checkpoint.load(folder)
    return Agent(model, json.dumps(record))


def for_goals(agent: Any) -> Agent:
    """Refuses an agent of another kind."""
    _check_kind(getattr(agent, "kind", type(agent).__name__))
    return agent


def _check_kind(kind: str) -> None:
    if kind != GOALS:
        raise InputError(f"This needs a model that reaches goals, and got one for {kind}.")
