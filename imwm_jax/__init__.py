"""Latent world models, intuition models and compiled sampling planners in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from imwm_jax import costs as costs
    from imwm_jax import envs as envs
    from imwm_jax import safety as safety
    from imwm_jax import solvers as solvers
    from imwm_jax.api.agent import Agent as Agent
    from imwm_jax.api.diagnosis import diagnose as diagnose
    from imwm_jax.api.distillation import distill as distill
    from imwm_jax.api.export import export as export
    from imwm_jax.api.jobs import evaluate as evaluate
    from imwm_jax.api.jobs import load as load
    from imwm_jax.api.jobs import run as run
    from imwm_jax.api.lewm import load_lewm as load_lewm
    from imwm_jax.api.reward_training import train_online as train_online
    from imwm_jax.api.training import train as train
    from imwm_jax.control.loop import play as play
    from imwm_jax.control.mpc import make_mpc as make_mpc
    from imwm_jax.control.realtime import Runner as Runner
    from imwm_jax.core.errors import InputError as InputError
    from imwm_jax.core.frames import convert_frame as convert_frame
    from imwm_jax.data.arrays import make_dataset as make_dataset
    from imwm_jax.data.dataset import Dataset as Dataset
    from imwm_jax.data.formats import load_dataset as load_dataset
    from imwm_jax.planning.custom import make_planner as make_planner
    from imwm_jax.planning.planner import Planner as Planner
    from imwm_jax.planning.rewards import make_sim_planner as make_sim_planner
    from imwm_jax.render.reading import make_scene as make_scene
    from imwm_jax.runtime.collect import collect as collect
    from imwm_jax.solvers.loop import Plan as Plan

# Names load on first use, so that nobody waits for a library that they do not need.
_PACKAGES = ["costs", "envs", "safety", "solvers"]
_HOMES = {
    "Agent": "api.agent",
    "Dataset": "data.dataset",
    "InputError": "core.errors",
    "Plan": "solvers.loop",
    "Planner": "planning.planner",
    "Runner": "control.realtime",
    "collect": "runtime.collect",
    "convert_frame": "core.frames",
    "diagnose": "api.diagnosis",
    "distill": "api.distillation",
    "evaluate": "api.jobs",
    "export": "api.export",
    "load": "api.jobs",
    "load_dataset": "data.formats",
    "load_lewm": "api.lewm",
    "make_dataset": "data.arrays",
    "make_mpc": "control.mpc",
    "make_planner": "planning.custom",
    "make_scene": "render.reading",
    "make_sim_planner": "planning.rewards",
    "play": "control.loop",
    "run": "api.jobs",
    "train": "api.training",
    "train_online": "api.reward_training",
}
__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
