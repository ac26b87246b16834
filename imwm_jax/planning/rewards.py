"""Sampling MPC on a simulator's true dynamics and its own reward."""

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import InputError, check_count
from imwm_jax.core.trees import Node, PyTree
from imwm_jax.costs.combine import Combine
from imwm_jax.costs.terms import total
from imwm_jax.envs.base import Env, Simulator, Timestep
from imwm_jax.planning.planner import PathTerm, Planner
from imwm_jax.solvers import Solver, icem
from imwm_jax.solvers.loop import check_solver


class RewardRollout(Node):
    """Its path is the timesteps alone, because a simulator's state is large."""

    env: Simulator
    block = 1

    def __call__(self, start: PyTree, actions: jax.Array) -> Timestep:
        return self._scan(start, actions)[1]

    def advance(self, start: PyTree, actions: jax.Array) -> PyTree:
        return self._scan(start, actions)[0]

    def _scan(self, start: PyTree, actions: jax.Array) -> tuple[PyTree, Timestep]:
        # All candidates meet the same noise, which is new at each step and for each start.
        seed = jax.lax.stop_gradient(self.env.to_vector(start)).astype(jnp.float32).view(jnp.uint32)
        key = jax.random.key(seed.sum())
        keys = jax.random.split(key, len(actions))
        start = _replace_keys(jax.random.fold_in(key, 2**31), start)
        return jax.lax.scan(lambda x, u: self.env.step(u[0], x, u[1]), start, (keys, actions))


def _replace_keys(key: jax.Array, state: PyTree) -> PyTree:
    """Redraws the PRNG keys in `state`, from which a rollout would know the coming noise."""
    leaves, structure = jax.tree.flatten_with_path(state)

    def replace_key(index: int, path: tuple, leaf: PyTree) -> PyTree:
        dtype, name = jnp.result_type(leaf), jax.tree_util.keystr(path).lower()
        is_typed = jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
        is_raw = dtype == jnp.uint32 and ("rng" in name or "key" in name)
        if not (is_typed or is_raw):
            return leaf
        shape = (jax.random.key_data(leaf) if is_typed else leaf).shape
        bits = jax.random.bits(jax.random.fold_in(key, index), shape, jnp.uint32)
        return jax.random.wrap_key_data(bits, impl=jax.random.key_impl(leaf)) if is_typed else bits

    return jax.tree.unflatten(structure, [replace_key(i, *x) for i, x in enumerate(leaves)])


def _loss(timesteps: Timestep, actions: jax.Array, goal: PyTree) -> jax.Array:
    if goal is not None:
        raise InputError("This planner's goal is in its state: give state.replace(goal=...).")
    return -total(timesteps.reward, timesteps.terminated)


def make_sim_planner(
    env: Simulator, *, horizon: int, solver: Solver | None = None, memory: int | None = None
) -> Planner:
    """Builds `planner(key, state)`, which seeks the most reward until termination.

    Args:
        env: from `from_mjcf`, `from_brax` or `from_playground`, or one's own `Simulator`.
        horizon: steps in a plan.
        solver: by default iCEM with 64 samples and 3 iterations, whose noise is smooth in time.
        memory: as in `make_planner`.
    """
    if not isinstance(env, Simulator) or isinstance(env, Env):
        raise InputError(
            f"{type(env).__name__} is not a simulator with a reward. Use envs.from_mjcf, "
            "from_brax or from_playground, or give a step and a cost to make_planner."
        )
    space = action_space(env.low, env.high, mean=env.default_action)
    if not isinstance(space.low, jax.core.Tracer):
        _check_bounded(env)
    return Planner(
        rollout=RewardRollout(env),
        terms={"cost": PathTerm(jax.tree_util.Partial(_loss))},
        combine=Combine({"cost": jnp.float32(1)}),
        solver=icem(64, 3, elites=8) if solver is None else check_solver(solver),
        space=space,
        steps=check_count("horizon", horizon),
        memory=None if memory is None else check_count("memory", memory),
    )


def _check_bounded(env: Simulator) -> None:
    """The search takes its scale from the bounds, and a force has no natural one."""
    if unbounded := np.flatnonzero(~np.isfinite([env.low, env.high]).all(axis=0)).tolist():
        raise InputError(
            f"Action dimensions {unbounded} are unbounded (low={env.low}, high={env.high}), so "
            "the search has no scale for them. Give those actuators a ctrlrange, or your own "
            "simulator finite bounds."
        )
