"""The oracle, which is given the simulator's true state. It explains scores, and sets none."""

from imwm_jax.control.mpc import MPC
from imwm_jax.envs.base import Env
from imwm_jax.methods import imwm
from imwm_jax.models.model import Model
from imwm_jax.planning.simulated import simulated


def oracle(model: Model, env: Env) -> MPC:
    """`world_model`, with the simulator in place of the predictor."""
    mpc = imwm.world_model(model)
    return mpc.replace(planner=simulated(mpc.planner, env, model.encoder))
