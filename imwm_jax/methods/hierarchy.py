"""ID-WM (arXiv 2610.42146): a search over diffusion noise gives subgoals to a flat planner."""

from jax.tree_util import Partial

from imwm_jax import solvers
from imwm_jax.control.mpc import MPC
from imwm_jax.control.subgoal import Subgoal
from imwm_jax.methods import fast, imwm
from imwm_jax.models.diffusion import Diffusion
from imwm_jax.models.model import Model
from imwm_jax.planning.leaps import Nearest, Terminal, noise_planner

SLACK = 0.1  # Of a typical leap.


def hierarchy(model: Model) -> Subgoal:
    """The one-step student, scored where its chain comes nearest to the goal, above `flat`."""
    diffusion, config = model.diffusing(), model.config
    cost, solver = Nearest(diffusion.leap, diffusion.weights), solvers.cem(256, 4, deviation=1.3)
    high = noise_planner(diffusion, cost, config.subgoals, config.latent_size, solver)
    return Subgoal(MPC(high, 1), fast.flat(model), SLACK * diffusion.leap, diffusion.weights)


def id_wm(model: Model) -> Subgoal:
    """The published design: DDIM, five subgoals, a terminal cost, and CEM 300x30 at both levels."""
    diffusion, low = model.diffusing(), imwm.world_model(model)
    step, solver = Partial(Diffusion.ddim, diffusion), solvers.cem(300, 30, elites=30)
    high = noise_planner(step, Terminal(diffusion.leap), 5, model.config.latent_size, solver)
    return Subgoal(MPC(high, 1), low, SLACK * diffusion.leap, diffusion.weights)
