"""Rewrites the package's own functions into forms that XLA runs well on a CPU.

Never apply these to a user's function. Loops and branches are kept as they are.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from imwm_jax.core.trees import PyTree

SHORT = 32  # A sum of up to this many numbers is written out.
# Pi in parts of 8 bits, so that their products with a number of half turns are exact.
PI = (3.140625, 9.65118408203125e-4, 2.5331974029541016e-6, 1.984187258941006e-9)
SINE = (-0.16666657, 8.333017e-3, -1.9806615e-4, 2.600055e-6)  # Of x^3, x^5, ... up to pi / 2.


Rule = Callable[[core.JaxprEqn, list[Any]], Sequence[Any]]


def vectorisable(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Returns `function(*arguments)`, without XLA's slow sines, short sums and maxima."""
    return _rewritten(_vectorise, function, arguments)


def staged(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Returns `function(*arguments)`, with every vector that it assembles stored before its use.

    XLA would compute each number again for every use, which along a robot's chain of joints takes
    exponential time: 6 ms in place of 3 microseconds for the poses of a six-joint arm.
    """
    return _rewritten(_stage, function, arguments)


def _rewritten(rule: Rule, function: Callable[..., PyTree], arguments: tuple) -> PyTree:
    traced, shapes = jax.make_jaxpr(lambda: function(*arguments), return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _evaluate(rule, traced, []))


def _evaluate(rule: Rule, traced: core.ClosedJaxpr, inputs: Sequence[Any]) -> list[Any]:
    jaxpr = traced.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        given, nested = read(equation.invars), equation.primitive.name == "jit"
        made = _evaluate(rule, equation.params["jaxpr"], given) if nested else rule(equation, given)
        values.update(zip(equation.outvars, made, strict=True))
    return read(jaxpr.outvars)


def _unchanged(equation: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    primitive = equation.primitive
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return outputs if primitive.multiple_results else [outputs]


def _stage(equation: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    outputs, joins = _unchanged(equation, inputs), ("concatenate", "stack")
    return [*map(_materialize_on_cpu, outputs)] if equation.primitive.name in joins else outputs


@jax.jit  # One trace serves all arrays of a shape.
def _materialize_on_cpu(x: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


def _vectorise(equation: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in ("sin", "cos") and equation.outvars[0].aval.dtype == jnp.float32:  # type: ignore[attr-defined]
        return [_sine(jnp.float32(inputs[0]), 0.5 * (name == "cos"))]
    if name == "max" and jnp.issubdtype(jnp.result_type(*inputs), jnp.floating):
        return [_maximum(*inputs)]
    if name == "custom_jvp_call" and _calls(params["call_jaxpr"]) == ["relu"]:
        return _evaluate(_vectorise, params["call_jaxpr"], inputs)
    # Removing the highest axis first leaves the indices of the others valid.
    axes = tuple(sorted(params["axes"])) if name == "reduce_sum" else ()
    if axes and 0 < inputs[0].shape[axes[-1]] <= SHORT:
        total = functools.reduce(operator.add, jnp.unstack(inputs[0], axis=axes[-1]))
        return [vectorisable(lambda: total.sum(axes[:-1])) if axes[:-1] else total]
    return _unchanged(equation, inputs)


def _calls(traced: core.ClosedJaxpr) -> list[str | None]:
    return [equation.params.get("name") for equation in traced.eqns]


def _maximum(a: jax.Array, b: jax.Array) -> jax.Array:
    """In place, XLA's own keeps a NaN by a masked store, which is six times slower on AMD."""
    return jnp.where(jnp.isnan(a) | jnp.isnan(b), jnp.nan, jnp.where(a > b, a, b))


def _sine(x: jax.Array, shift: float) -> jax.Array:
    """Returns sin(x + shift * pi). XLA's own calls the C library once for each number."""
    turns = jnp.round(x / math.pi + shift)
    for part in PI:
        x -= (turns - shift) * part
    x = jnp.clip(x, -1.7, 1.7)  # Only an angle too large to mean anything is outside.
    odd = turns - 2 * jnp.floor(turns / 2)
    return (1 - 2 * odd) * (x + x**3 * jnp.polyval(jnp.float32(SINE[::-1]), x * x))
