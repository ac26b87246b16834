"""Planners for a user's own model."""

from collections.abc import Sequence

import jax.numpy as jnp
from numpy.typing import ArrayLike

from imwm_jax.core.actions import action_space
from imwm_jax.core.errors import check_count
from imwm_jax.core.trees import as_pytree
from imwm_jax.costs.combine import CONSTRAINT, Combine
from imwm_jax.costs.terms import Cost
from imwm_jax.planning.planner import PathTerm, Planner
from imwm_jax.planning.stepping import Step, StepRollout
from imwm_jax.solvers import Solver, cem
from imwm_jax.solvers.loop import check_solver


def make_planner(
    step: Step,
    cost: Cost,
    *,
    horizon: int,
    low: ArrayLike,
    high: ArrayLike,
    solver: Solver | None = None,
    constraint: Cost | None = None,
    circular: Sequence[int] = (),
    block: int = 1,
    memory: int | None = None,
    chunk: int | None = None,
) -> Planner:
    """Builds a planner from functions written for one problem and one candidate.

    Each function may be a callable pytree, such as a Flax NNX module or a
    `jax.tree_util.Partial`. Its weights then change without a new compilation.

    Args:
        step: (state, action [A]) -> state, where a state is any pytree.
        cost: (states [H], actions [H, A], goal) -> scalar, with the states after each action.
        horizon: H, the number of model steps in a plan.
        low: [A] lower bounds. Actions are continuous.
        high: [A] upper bounds.
        solver: from `imwm_jax.solvers`; by default CEM with 300 samples and 30 iterations.
        constraint: takes the arguments of `cost`. A value above 0 forbids the candidate.
        circular: the dimensions that wrap round from `high` to `low`, such as a heading.
        block: actions in one model step. Above 1, `step` takes [block, A], and plans and the
            actions given to `cost` are [H * block, A].
        memory: bytes that rollouts may hold at a time: by default 1 GiB on a CPU, and a quarter
            of an accelerator's. Candidates beyond that go in chunks, which changes no result.
        chunk: the candidates in a chunk, to be used instead of an estimate from `memory`.
    """
    terms = {"cost": PathTerm(as_pytree("cost", cost))}
    if constraint is not None:
        terms[CONSTRAINT] = PathTerm(as_pytree("constraint", constraint))
    block = check_count("block", block)
    return Planner(
        rollout=StepRollout(as_pytree("step", step), block),
        terms=terms,
        combine=Combine({"cost": jnp.float32(1)}),
        solver=cem() if solver is None else check_solver(solver),
        space=action_space(low, high, circular=circular),
        steps=check_count("horizon", horizon) * block,
        memory=None if memory is None else check_count("memory", memory),
        chunk=None if chunk is None else check_count("chunk", chunk),
    )
