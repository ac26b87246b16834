"""Search with a student of the predictor. The predictor itself rescores the finalists."""

from imwm_jax import solvers
from imwm_jax.control.mpc import MPC
from imwm_jax.models.model import Model
from imwm_jax.planning.latent import latent_planner
from imwm_jax.planning.planner import Planner, Surrogate

SEARCH_COUNT = 16


def make_student_planner(model: Model) -> Planner:
    """Returns one search, which rolls out only the student."""
    planner = latent_planner(model, solvers.cem(samples=32, iterations=16, elites=4))
    return planner.replace(rollout=planner.rollout.replace(predictor=model.get_student()))  # type: ignore[attr-defined]


def make_distilled(model: Model) -> MPC:
    """Has the cost of `world_model`, and like it executes the whole plan."""
    search = make_student_planner(model)
    planner = latent_planner(model, search.solver)
    return MPC(planner.replace(surrogate=Surrogate(search.rollout, SEARCH_COUNT)), planner.steps)
