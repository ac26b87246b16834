"""Runs a CUDA kernel in place of the plain JAX function that defines it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from imwm_jax.core.trees import PyTree

Function = Callable[[PyTree, PyTree], PyTree]


@dataclasses.dataclass(frozen=True)
class Operation:
    """A function of (weights, inputs), written for one row, that has a kernel on CUDA.

    The axes of every enclosing `vmap` are folded into the kernel's rows. The reference serves other
    platforms, weights that differ between rows, and derivatives.

    Attributes:
        reference: maps weights and a pytree of vectors [D] to a tuple of vectors.
        kernel: the same for matrices [row_count, D].
    """

    reference: Function
    kernel: Function

    def __call__(self, weights: PyTree, inputs: PyTree) -> tuple[jax.Array, ...]:
        return _apply_to_row(self, weights, inputs)

    @functools.partial(jax.jit, static_argnums=0)
    def apply_reference(self, weights: PyTree, rows: PyTree) -> tuple[jax.Array, ...]:
        return jax.vmap(self.reference, (None, 0))(weights, rows)


# Unlike `custom_vmap`, a primitive traces a kernel only for the row count that is finally compiled.
_rows_primitive = Primitive("fused_operation")
_rows_primitive.multiple_results = True


def _apply_to_rows(operation: Operation, weights: PyTree, rows: PyTree) -> list[jax.Array]:
    leaves, structure = jax.tree.flatten((weights, rows))
    return _rows_primitive.bind(*leaves, operation=operation, structure=structure)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _apply_to_row(operation: Operation, weights: PyTree, inputs: PyTree) -> tuple[jax.Array, ...]:
    outputs = _apply_to_rows(operation, weights, jax.tree.map(lambda x: x[None], inputs))
    return tuple(output[0] for output in outputs)


@_apply_to_row.defjvp
def _differentiate(operation: Operation, primals: tuple, tangents: tuple) -> tuple:
    return jax.jvp(operation.reference, primals, tangents)


def _run(*leaves: jax.Array, operation: Operation, structure: Any) -> Sequence[jax.Array]:
    arguments = structure.unflatten(leaves)
    return jax.lax.platform_dependent(
        *arguments, cuda=operation.kernel, default=operation.apply_reference
    )


def _infer_shapes(*leaves: Any, operation: Operation, structure: Any) -> list[Any]:
    outputs = jax.eval_shape(operation.apply_reference, *structure.unflatten(leaves))
    return [jax.core.ShapedArray(output.shape, output.dtype) for output in outputs]


def _fold_batch_axis(
    leaves: Sequence[jax.Array], axes: Sequence[int | None], *, operation: Operation, structure: Any
) -> tuple[list[jax.Array], list[int]]:
    pairs = list(zip(leaves, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    weights, _ = structure.unflatten(leaves)
    batched_weights, rows = structure.unflatten(
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    )
    if any(axis is not None for axis in axes[: len(jax.tree.leaves(weights))]):
        outputs = list(jax.vmap(operation.apply_reference)(batched_weights, rows))
    else:
        rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), rows)
        outputs = [
            x.reshape(size, -1, x.shape[-1]) for x in _apply_to_rows(operation, weights, rows)
        ]
    return outputs, [0] * len(outputs)


_rows_primitive.def_impl(jax.jit(_run, static_argnames=("operation", "structure")))
_rows_primitive.def_abstract_eval(_infer_shapes)
batching.primitive_batchers[_rows_primitive] = _fold_batch_axis
mlir.register_lowering(_rows_primitive, mlir.lower_fun(_run))
