"""Reductions of one candidate's values [S] in S scenarios to a scalar. NaN in one gives NaN."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from imwm_jax.core.errors import check_number

Risk = Callable[[jax.Array], jax.Array]


def mean(values: jax.Array) -> jax.Array:
    return values.mean()


def worst(values: jax.Array) -> jax.Array:
    # On a CPU, a vectorised maximum can pass over NaN.
    return jnp.where(jnp.isnan(values).any(), jnp.nan, values.max())


def cvar(share: float = 0.2) -> Risk:
    """The mean of the worst `share` of scenarios: `mean` at 1, and `worst` when small."""
    return Partial(_tail, jnp.float32(check_number("share", share, least=1e-6, most=1.0)))


def _tail(share: jax.Array, values: jax.Array) -> jax.Array:
    weights = jnp.clip(share * len(values) - jnp.arange(len(values))[::-1], 0, 1)
    return jnp.sum(weights * jnp.sort(values), where=weights > 0) / weights.sum()
