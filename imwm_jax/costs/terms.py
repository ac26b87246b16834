"""Costs of one candidate."""

import functools
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.errors import InputError, check_shape, lookup
from imwm_jax.core.rows import count_rows
from imwm_jax.core.trees import Node, PyTree, as_pytree, static

Cost = Callable[[PyTree, jax.Array, PyTree], jax.Array]
# Set while a controller's terms are traced. JAX includes it in the keys of its trace caches.
EXECUTED_STEPS = jax.make_user_context(default_value=None)


# The weight of each step's distance, from the steps' numbers and that of the last executed one.
OBJECTIVES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    # With equal weights, the straight way into a wall would beat the way round it.
    "onward": lambda steps, executed: steps * (steps >= executed),
    "terminal": lambda steps, executed: steps == steps[-1],
    "prefix": lambda steps, executed: steps == executed,
    "running": lambda steps, executed: steps > 0,
}


class Distance(Node):
    """Squared distance to the goal, weighted over the steps of the path.

    A terminal cost with a shorter execution scores a state that is never reached, and lets the
    planner put off arriving for ever. The default scores from the last executed step on.

    Attributes:
        objective: onward, terminal, prefix or running.
        executed: actions that are played of each plan; None for all. A controller sets it.
    """

    objective: str = static(default="onward")
    executed: int | None = static(default=None)

    def __call__(self, states: PyTree, actions: jax.Array, goal: PyTree) -> jax.Array:
        """Scores `states` [H, ...] against a `goal` shaped like one state.

        Both may be pytrees. A None in `goal` excludes that part of the state.
        """
        errors = jax.tree.leaves(_compute_squared_errors(states, goal))
        if not errors:
            raise InputError(f"Distance needs a goal shaped like the state, got goal={goal!r}.")
        horizon = len(errors[0])
        executed = min(EXECUTED_STEPS.value or self.executed or len(actions), len(actions))
        weigh = lookup("objective", self.objective, OBJECTIVES)
        last = -(-executed * horizon // len(actions))
        weights = weigh(np.arange(1, horizon + 1), last).astype(np.float32)
        first = weights.astype(bool).argmax()
        weights = (weights / weights.sum())[first:, None]
        return functools.reduce(operator.add, [jnp.sum(weights * x[first:]) for x in errors])


def _compute_squared_errors(states: PyTree, goal: PyTree) -> PyTree:
    """Returns [H, size] for each leaf of `states` that has a goal."""

    def compare_leaf(path: jax.Array, target: PyTree) -> jax.Array:
        target = jnp.asarray(target)
        path = path[:, None] if path.ndim == 1 and target.shape == (1,) else path
        sizes = zip(target.shape[::-1], path.shape[::-1], strict=False)
        if target.ndim > path.ndim or any(size not in (1, expected) for size, expected in sizes):
            raise InputError(
                f"Distance got a goal of shape {list(target.shape)} for a state of shape "
                f"{list(path.shape[1:])}. Give a goal shaped like the state."
            )
        error = path.astype(jnp.promote_types(path.dtype, jnp.float32)) - target
        return (error * error.conj()).real.reshape(len(path), -1)

    def compare_subtree(target: PyTree, subtree: PyTree) -> PyTree:
        return None if target is None else jax.tree.map(lambda x: compare_leaf(x, target), subtree)

    if jax.tree_util.all_leaves([states]):
        return compare_subtree(goal, states)
    try:
        return jax.tree.map(compare_subtree, goal, states, is_leaf=lambda x: x is None)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"Distance got a goal with structure {jax.tree.structure(goal)} for a state with "
            f"{jax.tree.structure(states)}. Give the state's structure, with arrays for its "
            "leaves and None for the parts that have no goal."
        ) from error


class _Running(Node):
    stage: Cost
    terminated: Callable[[PyTree, PyTree], jax.Array] | None

    def __call__(self, states: PyTree, actions: jax.Array, goal: PyTree) -> jax.Array:
        horizon = count_rows("states", states)
        if len(actions) != horizon:  # Each state follows a block of actions.
            actions = actions.reshape(horizon, -1, actions.shape[-1])
        costs = jax.vmap(lambda x, action: jnp.sum(self.stage(x, action, goal)))(states, actions)
        if self.terminated is None:
            return costs.sum()
        ends = jax.vmap(lambda state: jnp.squeeze(self.terminated(state, goal)))(states)  # type: ignore[misc]
        check_shape("What terminated returns", ends.shape[1:], ())
        return total(costs, ends)


def total(values: jax.Array, ends: jax.Array) -> jax.Array:
    """Adds up `values` [T] until the first of `ends` [T], whose step still counts."""
    ended = jnp.int32(ends)
    return values.sum(where=jnp.cumsum(ended) - ended == 0)


def running(stage: Cost, terminated: Callable[[PyTree, PyTree], jax.Array] | None = None) -> Cost:
    """Builds a cost that adds up one step's cost over the path.

    Args:
        stage: (state, action, goal) -> scalar, with the state after the action. With blocks,
            `action` is [block, A].
        terminated: (state, goal) -> bool. The step that terminates counts, and later ones do not.
    """
    ends = None if terminated is None else as_pytree("terminated", terminated)
    return _Running(as_pytree("stage", stage), ends)
