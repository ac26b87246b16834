"""The box of allowed actions and the Gaussian that a search starts from."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from imwm_jax.core.errors import InputError, check_count, check_shape
from imwm_jax.core.trees import Node, copy_buffers, static


class ActionSpace(Node):
    """Bounds and typical values in environment units, each [A].

    In a `circular` dimension, such as a heading, the two bounds are the same action.
    """

    low: jax.Array
    high: jax.Array
    mean: jax.Array
    deviation: jax.Array
    circular: tuple[int, ...] = static(default=())

    @property
    def size(self) -> int:
        return self.low.shape[-1]

    def clip(self, actions: jax.Array) -> jax.Array:
        return jnp.clip(self.near(actions, self.low / 2 + self.high / 2), self.low, self.high)

    def near(self, actions: jax.Array, centre: jax.Array) -> jax.Array:
        """Adds whole turns to circular dimensions, to bring `actions` [..., A] nearest `centre`."""
        if not self.circular:
            return actions
        circular = np.isin(np.arange(self.size), self.circular)
        period = jnp.where(circular, self.high - self.low, 1.0)
        return actions - jnp.where(circular, period * jnp.round((actions - centre) / period), 0.0)

    def spread(self, unit: jax.Array) -> jax.Array:
        """Maps [..., A] in (-1, 1) onto the box; to two deviations either way where it is open."""
        low = jnp.where(jnp.isfinite(self.low), self.low, self.mean - 2 * self.deviation)
        high = jnp.where(jnp.isfinite(self.high), self.high, self.mean + 2 * self.deviation)
        return low + (high - low) * (unit + 1) / 2

    def rest(self, steps: int) -> jax.Array:
        """Returns [steps, A] of the mean action: the filler where nothing better is known."""
        return jnp.broadcast_to(self.mean, (steps, self.size))

    def to_blocks(self, actions: jax.Array, block: int) -> jax.Array:
        """Turns [H * block, A] in environment units into z-scores [H, block * A]."""
        scores = jnp.where(self.high > self.low, (actions - self.mean) / self.deviation, 0.0)
        return scores.reshape(-1, block * self.size)

    def from_blocks(self, blocks: jax.Array) -> jax.Array:
        """Undoes `to_blocks`."""
        return blocks.reshape(-1, self.size) * self.deviation + self.mean


def action_space(
    low: ArrayLike,
    high: ArrayLike,
    mean: ArrayLike | None = None,
    deviation: ArrayLike | None = None,
    circular: Sequence[int] = (),
) -> ActionSpace:
    """Checks bounds and statistics. Those left out are the box's centre and half width."""
    given = copy_buffers({"low": low, "high": high, "mean": mean, "deviation": deviation})
    arrays = {k: jnp.asarray(v, jnp.float32) for k, v in given.items() if v is not None}
    check_shape("low", arrays["low"].shape, ("actions",))
    if arrays["low"].size == 0:
        raise InputError("low and high are empty: give one bound for each action dimension.")
    for name, array in arrays.items():
        check_shape(name, array.shape, arrays["low"].shape)
    if np.ndim(circular) != 1 or np.asarray(circular).dtype == bool:
        raise InputError(f"circular must list dimensions by number, such as [0], got {circular}.")
    last = arrays["low"].size - 1
    circular = tuple(check_count("A circular dimension", i, 0, last) for i in circular)
    _check_values({k: v for k, v in given.items() if v is not None}, circular)

    lower, upper = arrays["low"], arrays["high"]
    bounded = jnp.isfinite(upper - lower)
    centre = jnp.where(bounded, lower / 2 + upper / 2, jnp.clip(0.0, lower, upper))
    half_width = jnp.where(bounded, (upper - lower) / 2, 1.0)
    return ActionSpace(
        lower, upper, arrays.get("mean", centre), arrays.get("deviation", half_width), circular
    )


def _check_values(given: dict[str, ArrayLike], circular: tuple[int, ...]) -> None:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given)):
        return  # Values computed inside the caller's jit cannot be read.
    values = {name: np.asarray(value, np.float32) for name, value in given.items()}
    for name, value in values.items():
        open_end = {"low": -np.inf, "high": np.inf}.get(name, 0.0)
        if not (np.isfinite(value) | (value == open_end)).all():
            raise InputError(f"Action {name} holds NaN or a misplaced infinity: {value}.")
    if (values["low"] > values["high"]).any():
        raise InputError(
            f"The bounds are reversed: low {values['low']} exceeds high {values['high']}."
        )
    if not all(0 < values["high"][i] - values["low"][i] < np.inf for i in circular):
        raise InputError("A circular dimension needs finite bounds that are one turn apart.")
    if "deviation" in values and (values["deviation"] <= 0).any():
        raise InputError(f"Action deviation must be above 0, got {values['deviation']}.")
