"""The error that bad input raises, and the checks that several packages share."""

import difflib
import importlib
import math
import numbers
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class InputError(ValueError):
    """Something that the user can mend. The message names the cause and the remedy."""


def lookup(kind: str, name: str, table: Mapping[str, T]) -> T:
    """Returns `table[name]`, or says which names exist."""
    if name not in table:
        close = difflib.get_close_matches(str(name), list(table))
        close.sort(key=lambda known: sorted(known) != sorted(str(name)))  # Swapped letters first.
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(table)}.")
    return table[name]


def optional(module: str, extra: str) -> Any:
    """Imports a package that only one feature needs, or names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs the package {error.name}. Install imwm-jax with its [{extra}] extra."
        ) from error


def check_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Returns `value` as an int, provided that it is a whole number in range."""
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {limit}, got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, least: float = 0.0, most: float = math.inf) -> float:
    """Returns `value` as a float, provided that it is finite and in range."""
    try:
        is_valid = math.isfinite(value) and least <= value <= most
    except TypeError:  # A string, None, or an array of several values.
        is_valid = False
    if not is_valid:
        limit = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a finite number {limit}, got {value!r}.")
    return float(value)


def check_shape(name: str, shape: tuple[int, ...], expected: tuple[int | str, ...]) -> None:
    """Compares shapes. A string in `expected` names an axis of any size."""
    if len(shape) != len(expected) or any(
        not isinstance(want, str) and want != got for want, got in zip(expected, shape, strict=True)
    ):
        wanted = ", ".join(map(str, expected))
        raise InputError(f"{name} must have shape [{wanted}], got {list(shape)}.")
