"""IMWM (arXiv 2606.01626), and the world model alone at the same budget."""

from imwm_jax import solvers
from imwm_jax.control.mpc import MPC
from imwm_jax.methods import gate
from imwm_jax.models.model import Model
from imwm_jax.planning.latent import Retrieval, latent_planner


def imwm(model: Model, recipe: gate.Recipe | None = None) -> MPC:
    """CEM from a retrieved mean under the hybrid cost. The whole plan is executed."""
    recipe = recipe or gate.gate(model.guided().diagnostics)
    seeders = (Retrieval.of(model),) if recipe.retrieve else ()
    execute = model.config.horizon * model.config.block
    solver = solvers.cem(samples=300, iterations=30, elites=30)
    return MPC(latent_planner(model, solver, seeders, recipe.intuition_weight), execute)


def world_model(model: Model) -> MPC:
    return imwm(model, gate.WORLD_MODEL_ONLY)
