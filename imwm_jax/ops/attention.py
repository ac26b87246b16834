"""Causal attention over a short window, one token at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from imwm_jax.ops.matmul import matmul
from imwm_jax.ops.normalization import ModulationWeights, modulate


class AttentionWeights(NamedTuple):
    query: jax.Array  # [D, heads, head_size]
    key: jax.Array  # [D, heads, head_size]
    value: jax.Array  # [D, heads, head_size]
    out: jax.Array  # [heads * head_size, D]
    out_bias: jax.Array  # [D]

    @property
    def value_out(self) -> jax.Array:
        """[D, D], from a window's only token to its attention output."""
        return matmul(self.value.reshape(len(self.value), -1), self.out).astype(self.out.dtype)


class KVCache(NamedTuple):
    """What one layer keeps of one window.

    Keys and values are stored as differences from the first token's. That leaves the softmax
    unchanged, and the first token then needs no query, key or value: a seventh of the arithmetic.

    Attributes:
        first_token: [D], normalized.
        first_token_output: [D], the attention output if all weight is on the first token.
        keys: [heads, head_size] for each later token.
        values: likewise.
    """

    first_token: jax.Array
    first_token_output: jax.Array
    keys: tuple[jax.Array, ...] = ()
    values: tuple[jax.Array, ...] = ()


def update_cache(weights: AttentionWeights, cache: KVCache | None, x: jax.Array) -> KVCache:
    """Appends the normalized token `x` [D] to `cache`. None begins a window."""
    if cache is None:
        return KVCache(x, matmul(x, weights.value_out))
    difference = x - cache.first_token
    key = _project(difference, weights.key).astype(weights.key.dtype)
    value = _project(difference, weights.value).astype(weights.value.dtype)
    return cache._replace(keys=(*cache.keys, key), values=(*cache.values, value))


def attend(weights: AttentionWeights, cache: KVCache, x: jax.Array) -> jax.Array:
    """Returns the output [D] for the normalized `x` [D], the newest token of `cache`."""
    if not cache.keys:
        return cache.first_token_output + weights.out_bias
    query = _project(x, weights.query)
    head_count, head_size = query.shape
    logits = [jnp.sum(query * key, axis=1) * head_size**-0.5 for key in cache.keys]
    probabilities = jax.nn.softmax(jnp.stack([jnp.zeros(head_count), *logits]), axis=0)
    mixed = sum(p[:, None] * v for p, v in zip(probabilities[1:], cache.values, strict=True))
    return cache.first_token_output + matmul(jnp.ravel(mixed), weights.out, weights.out_bias)


def apply_attention_branch(
    modulation: ModulationWeights,
    weights: AttentionWeights,
    x: jax.Array,
    condition: jax.Array,
    cache: KVCache | None,
) -> tuple[jax.Array, KVCache]:
    """Returns the token `x` [D] plus its gated attention output, and the cache that includes it."""
    normalized, gate = modulate(modulation, x, condition)
    cache = update_cache(weights, cache, normalized)
    return x + gate * attend(weights, cache, normalized), cache


def attend_to_all(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Returns unmasked attention of `query` [Q, heads, head_size] to `key` and `value` [T, ...]."""
    return jax.lax.platform_dependent(
        query, key, value, cpu=_attend_on_cpu, default=jax.nn.dot_product_attention
    )


def _attend_on_cpu(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Normalizes the output and not the [Q, T] weights, which saves passes over them."""
    query, key, value = (x.swapaxes(0, 1) for x in (query, key, value))
    logits = matmul(query * query.shape[-1] ** -0.5, key.swapaxes(1, 2))
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits).max(axis=-1, keepdims=True))
    output = matmul(weights, value) / weights.sum(axis=-1, keepdims=True)
    return output.swapaxes(0, 1).astype(value.dtype)


def _project(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return matmul(x, kernel.reshape(len(kernel), -1)).reshape(kernel.shape[1:])
