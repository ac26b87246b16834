"""A causal transformer layer with AdaLN conditioning, which takes a sequence token by token."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.trees import Node
from imwm_jax.nets.layers import Dense, FeedForward, LayerNorm
from imwm_jax.ops import attention, fused, mlp, packing
from imwm_jax.ops.attention import AttentionWeights
from imwm_jax.ops.mlp import MlpWeights
from imwm_jax.ops.normalization import ModulationWeights, modulate
from imwm_jax.ops.packing import PackedWeights

Cache = Any  # What a layer keeps of one window; None before its first token.


class Attention(nnx.Module):
    def __init__(self, size: int, heads: int, head_size: int, rngs: nnx.Rngs) -> None:
        inner = heads * head_size
        self.query, self.key, self.value = (Dense(size, inner, rngs, bias=False) for _ in range(3))
        self.out = Dense(inner, size, rngs)
        self.heads = heads

    def get_weights(self) -> AttentionWeights:
        query, key, value = (
            dense.kernel[...].reshape(len(dense.kernel), self.heads, -1)
            for dense in (self.query, self.key, self.value)
        )
        return AttentionWeights(query, key, value, self.out.kernel[...], self.out.bias[...])  # type: ignore[index]


class CausalLayerParameters(nnx.Module):
    """What is trained and stored of one layer."""

    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        size = config.latent_size
        self.modulation = Dense(size, 6 * size, rngs, zero=True)
        self.attention_norm, self.mlp_norm = LayerNorm(size), LayerNorm(size)
        self.attention = Attention(size, config.heads, config.head_size, rngs)
        self.mlp = FeedForward(size, config.mlp_size, size, rngs)

    def to_layer(self) -> "CausalLayer":
        kernels = jnp.split(self.modulation.kernel[...], 2, axis=1)
        biases = jnp.split(self.modulation.bias[...], 2)  # type: ignore[index]
        first, second = (
            ModulationWeights(kernel, bias, norm.scale[...], norm.bias[...])
            for kernel, bias, norm in zip(
                kernels, biases, (self.attention_norm, self.mlp_norm), strict=True
            )
        )
        return CausalLayer(first, self.attention.get_weights(), second, self.mlp.get_weights())


class CausalLayer(Node):
    """The layer in plain JAX. Its cache of a window holds keys and values."""

    attention_modulation: ModulationWeights
    attention: AttentionWeights
    mlp_modulation: ModulationWeights
    mlp: MlpWeights

    @jax.jit(static_argnums=4)  # So that the layers share a trace.
    def __call__(
        self, tokens: list[jax.Array], caches: list[Cache], condition: jax.Array, output_count: int
    ) -> tuple[list[jax.Array], list[Cache]]:
        """Appends one of `tokens` [D] to each window, all under the same `condition` [D].

        Returns the outputs of the first `output_count` windows, and the caches of all.
        """
        outputs, new_caches = [], []
        for x, cache in zip(tokens, caches, strict=True):
            if len(outputs) < output_count:
                x, cache = self.apply(x, condition, cache)
                outputs.append(x)
            else:
                cache = self.update_cache(
                    cache, modulate(self.attention_modulation, x, condition)[0]
                )
            new_caches.append(cache)
        return outputs, new_caches

    def apply(self, x: jax.Array, condition: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
        x, cache = attention.apply_attention_branch(
            self.attention_modulation, self.attention, x, condition, cache
        )
        return mlp.apply_mlp_branch(self.mlp_modulation, self.mlp, x, condition), cache

    def update_cache(self, cache: Cache, normalized: jax.Array) -> Cache:
        return attention.update_cache(self.attention, cache, normalized)

    def to_fused(self) -> "FusedCausalLayer":
        branches = (self.attention_modulation, self.attention), (self.mlp_modulation, self.mlp)
        packed = packing.pack_attention_branch(*branches[0]), packing.pack_mlp_branch(*branches[1])
        return FusedCausalLayer(*branches[0], *branches[1], *packed)


class FusedCausalLayer(CausalLayer):
    """The layer as two fused operations. Its cache of a window holds the normalized tokens."""

    packed_attention: PackedWeights
    packed_mlp: PackedWeights

    def apply(self, x: jax.Array, condition: jax.Array, cache: Cache) -> tuple[jax.Array, Cache]:
        condition = condition.astype(jnp.bfloat16)
        branch = self.attention_modulation, self.attention, self.packed_attention
        x, normalized = fused.apply_attention_branch(branch, (x, condition, cache or ()))
        mlp_branch = self.mlp_modulation, self.mlp, self.packed_mlp
        (x,) = fused.apply_mlp_branch(mlp_branch, (x, condition))
        return x, self.update_cache(cache, normalized)

    def update_cache(self, cache: Cache, normalized: jax.Array) -> Cache:
        return (*(cache or ()), normalized.astype(jnp.bfloat16))
