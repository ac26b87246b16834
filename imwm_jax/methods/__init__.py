"""Each method as a short recipe over the shared parts."""

from collections.abc import Callable

from imwm_jax.control import floors
from imwm_jax.control.base import Controller
from imwm_jax.control.memory import Remembering
from imwm_jax.control.mpc import MPC, make_mpc
from imwm_jax.control.subgoal import Subgoal
from imwm_jax.core.errors import InputError, lookup
from imwm_jax.envs.base import Env
from imwm_jax.methods import distilled, fast, hierarchy, imwm, privileged, waypoints
from imwm_jax.models.model import Model

FLOORS = {"noop": floors.noop, "random": floors.random}
PLANNERS: dict[str, Callable[[Model], MPC | Subgoal]] = {
    "world_model": imwm.world_model,
    "imwm": imwm.imwm,
    "distilled": distilled.make_distilled,
    "proposal": fast.proposal,
    "flat": fast.flat,
    "fast": fast.fast,
    "segments": waypoints.segments,
    "waypoints": waypoints.waypoints,
    "id_wm": hierarchy.id_wm,
    "hierarchy": hierarchy.hierarchy,
}
ORACLE, SHORTCUT = "oracle", "pusher_only"  # These need a simulator, and are given its state.
NAMES, RESERVED = [*FLOORS, *PLANNERS, ORACLE], [*FLOORS, ORACLE, SHORTCUT]
# The setting that trains what a planner needs.
NEEDS = {"segments": "landmarks", "waypoints": "landmarks"}
NEEDS |= {"id_wm": "subgoals", "hierarchy": "subgoals"}


def with_state(model: Model, env: Env) -> dict[str, Controller]:
    shortcut = {SHORTCUT: floors.Shortcut(env)} if env.shortcut else {}
    return {**shortcut, ORACLE: privileged.oracle(model, env)}


def defaults(model: Model, protocol: str) -> list[str]:
    """Returns the planners that an evaluation compares unless it is told otherwise."""
    if model.guide is None:
        return ["world_model"]
    if protocol != "long":
        return ["world_model", "imwm", "fast"]
    return [*["flat"] * bool(model.library), *["hierarchy"] * bool(model.diffusion), "fast"]


def one_level(model: Model, name: str, execute: int | None = None) -> MPC:
    mpc = lookup("planner", name, PLANNERS)(model)
    if not isinstance(mpc, MPC):
        raise InputError(f"{name} has two levels. Use it as agent.controller({name!r}).")
    return mpc if execute is None else make_mpc(mpc.planner, execute)


def controller(model: Model, name: str, execute: int | None = None) -> Controller:
    lookup("planner", name, FLOORS | PLANNERS)
    if name in FLOORS:
        return FLOORS[name](model.space)
    inner = PLANNERS[name](model) if execute is None else one_level(model, name, execute)
    return remembering(model, inner)


def remembering(model: Model, mpc: MPC | Subgoal) -> Remembering:
    return Remembering(mpc, model.space, model.config.history, model.config.block)
