"""Named random streams, so that training and evaluation never share an episode."""

import zlib

import jax
import numpy as np
from jax.typing import ArrayLike

from imwm_jax.core.errors import check_count


def stream(seed: int, purpose: str) -> jax.Array:
    """Returns a key that is independent of the same seed's keys for other purposes."""
    return jax.random.fold_in(jax.random.key(check_seed(seed)), zlib.crc32(purpose.encode()))


def generator(seed: int, purpose: str, number: int) -> np.random.Generator:
    """Like `stream`, for episode `number` of an environment on the host."""
    return np.random.default_rng([check_seed(seed), zlib.crc32(purpose.encode()), number])


def check_seed(seed: int) -> int:
    return check_count("seed", seed, least=0, most=2**32 - 1)


def numbered(key: jax.Array, indices: ArrayLike) -> jax.Array:
    """Returns one key an index, so that an episode does not depend on its batch."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
