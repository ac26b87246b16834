"""Several versions of one model, held as one."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from imwm_jax.core.errors import InputError
from imwm_jax.core.rows import count_rows
from imwm_jax.core.trees import Node, PyTree, as_pytree, take


class Ensemble(Node):
    """M members, whose leaves are stacked along a first axis. Called, it gives their mean."""

    members: PyTree

    @property
    def size(self) -> int:
        return count_rows("The members", self.members)

    def member(self, number: int) -> PyTree:
        return take(self.members, number)

    def each(self, *arguments: PyTree) -> PyTree:
        """Returns what every member makes of the same `arguments`, as leaves [M, ...]."""
        return jax.vmap(lambda member: member(*arguments))(self.members)

    def __call__(self, *arguments: PyTree) -> PyTree:
        return average(self.each(*arguments))


def make_ensemble(members: Sequence[PyTree]) -> Ensemble:
    """Stacks models that differ only in their weights: modules, `Partial`s or any pytrees."""
    if not isinstance(members, Sequence) or not members:
        raise InputError("Give make_ensemble a list of one member or more.")
    members = [as_pytree("A member", x) if callable(x) else x for x in members]
    forms = [(jax.tree.structure(x), [*map(jnp.shape, jax.tree.leaves(x))]) for x in members]
    if not forms[0][1] or any(form != forms[0] for form in forms):
        raise InputError(
            "Members must hold weights of the same shapes, and be alike in all else. Give modules "
            "of one class, or jax.tree_util.Partial(function, weights) with one function."
        )
    return Ensemble(stack(members))


def stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *xs: jnp.stack(xs), *trees)


def average(stacked: PyTree) -> PyTree:
    """Returns the mean along the first axis. Counts and flags are those of the first row."""
    return jax.tree.map(lambda x: x.mean(0) if is_real(x) else x[0], stacked)


def is_real(leaf: jax.Array) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def over_members(function: Callable[[PyTree], PyTree], holder: PyTree) -> PyTree:
    """Stacks `function(holder)` [M, ...], with each member in turn in its ensemble's place."""
    parts, structure = jax.tree.flatten(holder, is_leaf=is_ensemble)

    def run(members: list) -> PyTree:
        chosen = iter(members)
        leaves = [next(chosen) if is_ensemble(part) else part for part in parts]
        return function(jax.tree.unflatten(structure, leaves))

    members = [part.members for part in parts if is_ensemble(part)]
    return jax.vmap(run, axis_size=None if members else 1)(members)


def is_ensemble(part: PyTree) -> bool:
    return isinstance(part, Ensemble)
