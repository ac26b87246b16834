"""Pytree helpers."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx, struct
from jax.tree_util import Partial

from imwm_jax.core.errors import InputError, check_shape

PyTree = Any
Rows = TypeVar("Rows", np.ndarray, jax.Array)


def static(**kwargs: Any) -> Any:
    """Marks a field as structure: changing it compiles again."""
    return struct.field(pytree_node=False, **kwargs)


class Node(struct.PyTreeNode):
    """An immutable dataclass that is a pytree: the base of all our parts."""

    # JAX finds two dataclasses with like fields equal, and could give one the other's program.
    node_type: type | None = struct.field(pytree_node=False, default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "node_type", type(self))


def as_pytree(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a callable passable through `jit`, with any weights that it holds as leaves."""
    if not callable(function):
        raise InputError(f"{name} must be callable, got {type(function).__name__}.")
    if isinstance(getattr(function, "__self__", function), linen.Module):
        return _from_linen(name, function)
    if inspect.ismethod(function) and not _is_leaf(function.__self__):
        function = Partial(function.__func__, function.__self__)
    if not _is_leaf(function):
        parts = jax.tree.map(_evaluating, function, is_leaf=lambda x: isinstance(x, nnx.Module))
        return copy_buffers(parts)
    if inspect.isfunction(function) or type(function).__module__.startswith("jax"):
        return Partial(function)
    # An object's attributes become constants of the trace, and may have changed since the last
    # one. A new `functools.partial` equals no earlier one, so JAX traces it again.
    return Partial(functools.partial(function))


def copy_buffers(tree: PyTree) -> PyTree:
    """Copies the mutable leaves, which the caller may overwrite while JAX still reads them."""
    return jax.tree.map(lambda x: x if isinstance(x, jax.Array) else copy.copy(x), tree)


def _evaluating(part: Any) -> Any:
    """In training mode, a rollout would repeat one dropout mask and normalise a lone candidate."""
    if isinstance(part, nnx.Module):
        part = nnx.clone(part)
        part.eval()
    return part


def _from_linen(name: str, function: Any) -> Callable[..., Any]:
    module = getattr(function, "__self__", function)
    if module.scope is None:
        raise InputError(f"{name} is a Linen module with no weights. Give model.bind(variables).")
    module, variables = module.unbind()
    return _Linen(copy_buffers(variables), module, getattr(function, "__name__", "__call__"))


class _Linen(Node):
    variables: PyTree
    module: linen.Module = static()
    method: str = static()

    def __call__(self, *arguments: Any) -> Any:
        return self.module.apply(self.variables, *arguments, method=self.method)


def mask_weights(tree: PyTree) -> list[bool]:
    """Returns, for each leaf, whether training should change it.

    Those are the floating-point leaves; of a Flax module, only its parameters.
    """

    def is_flax(node: PyTree) -> bool:
        is_linen_variables = isinstance(node, Mapping) and "batch_stats" in node
        return is_linen_variables or isinstance(node, nnx.Module | nnx.Variable | _Linen)

    def is_variable(node: PyTree) -> bool:
        return isinstance(node, nnx.Variable)

    parts: list[tuple[bool, PyTree]] = []
    for node in jax.tree.leaves(tree, is_leaf=is_flax):
        if isinstance(node, _Linen | Mapping):
            variables = node.variables if isinstance(node, _Linen) else node
            parts += [(name == "params", variables[name]) for name in sorted(variables)]
        elif is_flax(node):
            parts += [(isinstance(x, nnx.Param), x) for x in jax.tree.leaves(node, is_variable)]
        else:
            parts.append((True, node))
    return [
        is_parameter and jnp.issubdtype(jnp.result_type(leaf), jnp.inexact)
        for is_parameter, part in parts
        for leaf in jax.tree.leaves(part)
    ]


def _is_leaf(value: Any) -> bool:
    return jax.tree_util.all_leaves([value])


def as_vector(name: str, value: Any, size: int) -> jax.Array:
    """Returns `value` as float32 [size]."""
    vector = jnp.asarray(copy_buffers(value), jnp.float32)
    check_shape(name, vector.shape, (size,))
    return vector


def take(tree: PyTree, index: Any) -> PyTree:
    """Indexes the first axis of every leaf."""
    return jax.tree.map(lambda x: x[index], tree)


def concatenate(trees: Sequence[PyTree]) -> PyTree:
    """Joins the leaves along their first axis."""
    return jax.tree.map(lambda *xs: jnp.concatenate(xs), *trees)


def gather(trees: Sequence[PyTree]) -> PyTree:
    """Joins the leaves along their first axis, on the host."""
    return jax.tree.map(lambda *xs: np.concatenate(xs), *trees)


def pad(rows: Rows, count: int) -> Rows:
    """Repeats rows up to `count`, so that a short last batch needs no compilation of its own."""
    return rows[np.arange(count) % len(rows)]


def stepper(function: Callable[..., PyTree], *fixed: PyTree) -> Callable[..., PyTree]:
    """Compiles `function(*fixed, *args)` for many calls from the host.

    Walking a tree of NNX modules costs more than a small step does, so `fixed` is flattened once.
    """
    leaves, structure = jax.tree.flatten(fixed)
    compiled = jax.jit(
        lambda leaves, *args: function(*jax.tree.unflatten(structure, leaves), *args)
    )
    return lambda *args: compiled(leaves, *args)
