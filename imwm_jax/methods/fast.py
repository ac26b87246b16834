"""Our planner, and its proposal alone."""

from imwm_jax import solvers
from imwm_jax.control.mpc import MPC
from imwm_jax.methods.gate import gate
from imwm_jax.methods.waypoints import waypoints
from imwm_jax.models.model import Model
from imwm_jax.planning.latent import Arrival, Proposed, latent_planner
from imwm_jax.solvers.loop import FirstSeed

INTUITION = 0.3  # Of the gate's weight. The seed is already close to the demonstrations.


def fast(model: Model) -> MPC:
    """Our best: `waypoints` where the model was trained for far goals, and otherwise `flat`."""
    return flat(model) if model.library is None else waypoints(model)


def flat(model: Model) -> MPC:
    """A small search around the proposal's plan, repeated after every block."""
    if not model.config.search:
        return proposal(model)
    solver = solvers.icem(39, 2, elites=4, beta=0.5, deviation=model.config.search / 100)
    weight = INTUITION * gate(model.guided().diagnostics).intuition_weight
    distance = Arrival(model.guided().proposal, model.guided().metric, model.config.block)
    planner = latent_planner(model, solver, (Proposed.of(model),), weight, distance)
    return MPC(planner, model.config.block)


def proposal(model: Model) -> MPC:
    """Goal-conditioned cloning: the proposal's next block, with no search."""
    return MPC(latent_planner(model, FirstSeed(), (Proposed.of(model),)), model.config.block)
