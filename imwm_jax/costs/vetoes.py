"""Reasons to forbid a candidate, given its paths in every scenario. Above 0 forbids it.

Each is made from a function with the arguments of a cost: (states [H], actions [H, A], goal).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from imwm_jax.core.ensemble import is_real
from imwm_jax.core.errors import InputError, check_count, check_number, check_shape
from imwm_jax.core.trees import Node, PyTree, as_pytree, take
from imwm_jax.costs.risks import Risk, worst
from imwm_jax.costs.terms import Cost


class Veto(Node):
    """Forbids a candidate whose `measure` is above `most`."""

    function: Cost
    most: jax.Array

    def __call__(
        self, starts: PyTree, paths: PyTree, actions: jax.Array, goal: PyTree
    ) -> jax.Array:
        """Takes `paths` [J, M, ...], for J copies of the start and M members."""
        each = jax.vmap(jax.vmap(lambda path: _to_array(self.function(path, actions, goal))))
        return self.measure(each(paths)) - self.most

    def measure(self, values: jax.Array) -> jax.Array:
        """Reduces what `function` gave [J, M, ...] to a scalar."""
        raise NotImplementedError


class _Limit(Veto):
    risk: Risk

    def measure(self, values: jax.Array) -> jax.Array:
        scenarios = jnp.float32(values).reshape(values.shape[0] * values.shape[1], -1)
        return self.risk(jax.vmap(worst)(scenarios))


class _Disagreement(Veto):
    def measure(self, values: jax.Array) -> jax.Array:
        if values.shape[1] < 2:
            raise InputError("A veto on disagreement needs an ensemble of 2 members or more.")
        return worst(values.std(axis=1).ravel())


class Novelty(Veto):
    """The distance to the nearest of `known` [K, D], after dividing by `scale` [D]."""

    known: jax.Array
    scale: jax.Array

    def measure(self, values: jax.Array) -> jax.Array:
        check_shape("A row of features", values.shape[2:][-1:], self.scale.shape)
        rows = take(values, 0).mean(axis=0).reshape(-1, len(self.scale))
        return worst(_nearest(rows, self.known, self.scale))


def limit(function: Cost, risk: Risk = worst) -> Veto:
    """A written limit: `function` returns one number or several, and above 0 is beyond it."""
    return _Limit(as_pytree("A limit", function), jnp.float32(0), as_pytree("risk", risk))


def chance(probability: Cost, most: float = 0.01, risk: Risk = worst) -> Veto:
    """Forbids where a learned `probability` of an event is above `most`, by default anywhere."""
    return limit(probability, risk).replace(most=jnp.float32(check_number("most", most, most=1.0)))


def disagreement(most: float, features: Cost | None = None) -> Veto:
    """Forbids where the members' deviation in any of `features`, or the states, exceeds `most`."""
    function = Partial(_numbers) if features is None else as_pytree("features", features)
    return _Disagreement(function, jnp.float32(check_number("most", most)))


def novelty(features: Cost, data: ArrayLike, share: float = 0.99, keep: int = 512) -> Novelty:
    """Forbids what is far from the training data, where members may all agree and be wrong.

    Args:
        features: returns one row [D] or several [..., D]. They are averaged over the members.
        data: [N, D] such rows of the training data.
        share: of the data that passes. It sets the distance.
        keep: rows to measure from: half of the data at most, since the rest sets the distance.
    """
    rows = np.asarray(data, np.float32)
    check_shape("data", rows.shape, ("N", "D"))
    if len(rows) < 10 or not np.isfinite(rows).all():
        raise InputError("novelty needs 10 rows of data or more, all of them finite.")
    rows = np.random.default_rng(0).permutation(rows)
    known, rest = np.split(rows, [min(check_count("keep", keep), len(rows) // 2)])
    scale = np.maximum(rows.std(axis=0), 1e-6)  # What never varied is new as soon as it does.
    most = np.quantile(_nearest(rest[:20_000], known, scale), check_number("share", share, most=1))
    return Novelty(as_pytree("features", features), *map(jnp.float32, (most, known, scale)))


@jax.jit
def _nearest(rows: jax.Array, known: jax.Array, scale: jax.Array) -> jax.Array:
    rows, known = ((x - known[0]) / scale for x in (rows, known))  # Small numbers keep precision.
    products = jnp.matmul(rows, known.T, precision="highest")
    squares = (rows**2).sum(-1) + ((known**2).sum(-1) - 2 * products).min(-1)
    return jnp.sqrt(jnp.maximum(squares, 0))


def _to_array(values: PyTree) -> jax.Array:
    """Returns an array as it is, and the leaves of any other pytree as one vector."""
    leaves = jax.tree.leaves(values)
    return jnp.asarray(leaves[0]) if len(leaves) == 1 else jnp.hstack([*map(jnp.ravel, leaves)])


def _numbers(states: PyTree, actions: jax.Array, goal: PyTree) -> jax.Array:
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(states) if is_real(x)])
