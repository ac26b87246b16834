"""TD-MPC2's cases in imwm_jax."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import inputs
from benchmarks.cases import CRITICS, Case, Contender, Setting
from benchmarks.with_imwm import count_flops
from imwm_jax.core import devices
from imwm_jax.core.actions import action_space
from imwm_jax.core.reward_config import GROUP, recipe
from imwm_jax.core.trees import stepper
from imwm_jax.data.replay import Clip
from imwm_jax.methods.tdmpc2 import tdmpc2
from imwm_jax.models.rewards import RewardModel, initial
from imwm_jax.models.td_learning import Learner
from imwm_jax.planning.planner import Planner


def build(case: Case, setting: Setting, folder: Path) -> Contender:
    model, key = _model(case), jax.random.key(0)
    if case.solver == "train":
        return _training(case, model, key)
    planner = tdmpc2(model).planner
    planner = planner.sharded() if setting.sharded else planner
    nets, key, state = devices.copied((model.nets, key, inputs.problems(case)[0]))

    def plan(planner: Planner, nets: object, key: jax.Array, state: jax.Array) -> jax.Array:
        return planner(key, nets.encode(state)).actions[None]

    solve = stepper(plan, planner, nets, key, state)
    return Contender(
        run=lambda: np.asarray(solve()),
        costs=lambda candidates: np.asarray(
            planner.score(nets.encode(state), None, candidates).cost
        ),
        flops=lambda: count_flops(jax.make_jaxpr(solve)().jaxpr),
    )


def _model(case: Case) -> RewardModel:
    config, high = recipe(None, "5m", {"critics": CRITICS[case.model]}), np.ones(inputs.ACTIONS)
    model = initial(config, 24, action_space(-high, high), 500, jax.random.key(0))
    order = np.arange(512).reshape(-1, GROUP).T.ravel()  # Our groups of SimNorm are interleaved.
    for name, kernels in inputs.tdmpc2_kernels().items():
        if name != "encoder":
            kernels[0][:512] = kernels[0][order]
        if name in ("encoder", "dynamics"):
            kernels[-1] = kernels[-1][:, order]
        if name == "outcome":  # The peer predicts no termination.
            kernels[-1] = np.pad(kernels[-1], [(0, 0), (0, 1)])
        for layer, kernel in zip(getattr(model.nets, name).layers, kernels, strict=True):
            layer.kernel[...] = jnp.broadcast_to(kernel, layer.kernel.shape)
    return model


def _training(case: Case, model: RewardModel, key: jax.Array) -> Contender:
    states, actions, rewards = inputs.transitions(case)
    real = np.ones_like(rewards[:, :-1], bool)
    clips = Clip(states[:, :, None], actions[:, :-1], rewards[:, :-1], ~real, real)
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.copy, Learner.of(model)))

    @jax.jit(donate_argnums=0)
    def update(leaves: list, clips: Clip) -> tuple[list, jax.Array]:
        learner, losses = jax.tree.unflatten(structure, leaves).update(key, clips)
        return jax.tree.leaves(learner), losses["reward"][None]

    def run() -> np.ndarray:
        leaves[:], loss = update(leaves, clips)
        return np.asarray(loss)

    first = run()
    return Contender(
        run, lambda _: first, lambda: count_flops(jax.make_jaxpr(update)(leaves, clips).jaxpr)
    )
