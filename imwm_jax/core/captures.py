"""Digests of a function's code and of the values that it captures, equal across processes."""

import contextlib
import functools
import hashlib
import inspect
import numbers
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

MAX_DEPTH = 8


def digest_captures(name: str, function: Callable[..., Any]) -> dict[str, str]:
    """Maps the paths of `function` and of what it reads, such as "collect.episodes", to digests.

    It follows closures, globals, defaults, public attributes and the functions of the same module.
    Anything else, such as a path or an open device, counts by its type alone.
    """
    inner = function.func if isinstance(function, functools.partial) else function
    module = getattr(inner, "__module__", None)
    digests: dict[str, str] = {}

    def visit(path: str, value: Any, parents: tuple[int, ...]) -> None:
        is_expanded = id(value) not in parents and len(parents) < MAX_DEPTH
        children = _get_children(value, module) if is_expanded else {}
        description = _describe_value(value, module), sorted(children)
        digests[path] = hashlib.sha256(repr(description).encode()).hexdigest()[:16]
        for key, child in children.items():
            visit(f"{path}.{key}", child, (*parents, id(value)))

    visit(name, function, ())
    return digests


def _get_children(value: Any, module: str | None) -> dict[str, Any]:
    if inspect.ismethod(value):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, **value.keywords}
    if inspect.isfunction(value):
        return _get_variables(value) if value.__module__ == module else {}
    if isinstance(value, Mapping):
        return {str(key): x for key, x in value.items() if isinstance(key, str | int)}
    if isinstance(value, list | tuple):
        return {str(index): x for index, x in enumerate(value)}
    if inspect.ismodule(value) or inspect.isclass(value) or isinstance(value, jax.Array):
        return {}
    if type(value).__module__ == module or isinstance(value, types.SimpleNamespace):
        attributes = dict(inspect.getmembers_static(value))
        return {k: x for k, x in attributes.items() if k == "__call__" or not k.startswith("_")}
    if jax.tree_util.all_leaves([value]):
        return {k: x for k, x in getattr(value, "__dict__", {}).items() if _is_setting(k, x)}
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(value)}


def _is_setting(name: str, value: Any) -> bool:
    return isinstance(value, numbers.Number | str) and not name.startswith("_")


def _get_variables(function: types.FunctionType) -> dict[str, Any]:
    names = {name for code in _walk_code(function.__code__) for name in code.co_names}
    variables = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            variables[name] = cell.cell_contents
    return variables | {"defaults": (function.__defaults__, function.__kwdefaults__)}


def _walk_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _walk_code(constant)


def _describe_value(value: Any, module: str | None) -> Any:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if isinstance(value, jax.Array | np.ndarray) and value.dtype != object:
        return value.shape, str(value.dtype), hashlib.sha256(np.asarray(value).tobytes()).digest()
    if isinstance(value, numbers.Number | str | bytes | range):
        return value
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe_value(x, module)) for x in value)
    if inspect.isfunction(value) and value.__module__ == module:
        return [
            (code.co_code, code.co_names, [_describe_constant(x) for x in code.co_consts])
            for code in _walk_code(value.__code__)
        ]
    return value.__qualname__ if inspect.isfunction(value) else type(value).__qualname__


def _describe_constant(constant: Any) -> Any:
    return constant if isinstance(constant, tuple) else _describe_value(constant, None)
