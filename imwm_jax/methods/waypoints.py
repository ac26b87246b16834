"""A local search that heads for a waypoint from the demonstrations, chosen anew at each block."""

from collections.abc import Callable

import jax
from jax.tree_util import Partial

from imwm_jax import solvers
from imwm_jax.control.mpc import MPC
from imwm_jax.core.context import Context
from imwm_jax.models.library import LOOKAHEAD, Library
from imwm_jax.models.model import Model
from imwm_jax.planning.latent import latent_planner


def waypoints(model: Model) -> MPC:
    """Follows the shortest path, which may join pieces of different episodes."""
    return _actuator(model, Partial(Library.along_path, model.mapped()))


def segments(model: Model) -> MPC:
    """Follows the nearest demonstrated segment, as LeWMRO does."""
    return _actuator(model, Partial(Library.along_segment, model.mapped()))


def _actuator(model: Model, waypoint: Callable) -> MPC:
    planner = latent_planner(model, solvers.icem(48, 3, elites=6), horizon=LOOKAHEAD)
    prepare = Partial(_towards, planner.prepare, waypoint)
    return MPC(planner.replace(prepare=prepare), model.config.block)


def _towards(
    prepare: Callable,
    waypoint: Callable,
    key: jax.Array,
    start: Context | jax.Array,
    goal: jax.Array,
) -> tuple[Context, jax.Array]:
    context, goal = prepare(key, start, goal)
    return context, waypoint(context.now, goal)
