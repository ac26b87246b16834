"""Pytrees whose leaves share a first axis."""

import jax
import jax.numpy as jnp

from imwm_jax.core.errors import InputError
from imwm_jax.core.trees import Node, PyTree, take


def count_rows(name: str, tree: PyTree) -> int:
    counts = {jnp.shape(x)[:1] for x in jax.tree.leaves(tree)}
    if len(counts) != 1 or counts & {(), (0,)}:
        raise InputError(f"{name} must share a first axis, got sizes {counts}.")
    return counts.pop()[0]


class Rows(Node):
    """Independent examples to train on."""

    rows: PyTree

    def sample(self, key: jax.Array, count: int) -> PyTree:
        return take(self.rows, jax.random.randint(key, (count,), 0, count_rows("rows", self.rows)))
