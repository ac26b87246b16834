"""LeWM's encoder: a vision transformer whose class token is projected to the latent."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.config import HEAD_SIZE, ModelConfig
from imwm_jax.nets.encoders import patches
from imwm_jax.nets.layers import Dense, FeedForward, LayerNorm, LayerStack, Projector
from imwm_jax.ops.attention import attend_to_all
from imwm_jax.ops.matmul import matmul
from imwm_jax.ops.mlp import apply_mlp
from imwm_jax.ops.normalization import standardize

EPSILON = 1e-12


class Layer(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.attention_norm, self.mlp_norm = (LayerNorm(width, EPSILON) for _ in range(2))
        self.query, self.key, self.value, self.out = (Dense(width, width, rngs) for _ in range(4))
        self.mlp = FeedForward(width, 4 * width, width, rngs)

    @jax.jit(static_argnums=3)  # So that all layers but the last share one trace.
    def __call__(self, tokens: jax.Array, state: None, output_count: int) -> tuple[jax.Array, None]:
        """Maps `tokens` [T, width] to the outputs of the first `output_count`. It has no state."""
        standardized = standardize(tokens, EPSILON)

        def project(x: jax.Array, *layers: Dense) -> list[jax.Array]:
            kernel = jnp.concatenate([layer.kernel[...] for layer in layers], axis=1)
            bias = jnp.concatenate([layer.bias[...] for layer in layers])  # type: ignore[index]
            outputs = matmul(x, *self.attention_norm.fold_into(kernel, bias)).astype(kernel.dtype)
            return jnp.split(outputs.reshape(len(x), -1, HEAD_SIZE), len(layers), axis=1)

        if output_count == len(tokens):
            query, key, value = project(standardized, self.query, self.key, self.value)
        else:
            (query,) = project(standardized[:output_count], self.query)
            key, value = project(standardized, self.key, self.value)
        mixed = attend_to_all(query, key, value).reshape(output_count, -1)
        tokens = tokens[:output_count] + self.out(mixed)
        weights = self.mlp.get_weights()
        up, up_bias = self.mlp_norm.fold_into(weights.up, weights.up_bias)
        weights = weights._replace(up=up, up_bias=up_bias)
        return tokens + apply_mlp(weights, standardize(tokens, EPSILON)), state


class ViT(nnx.Module):
    def __init__(self, config: ModelConfig, rngs: nnx.Rngs) -> None:
        width, tokens = config.vit_width, (config.image_size // config.patch) ** 2 + 1
        self.patch_size = config.patch
        self.patch = Dense(3 * config.patch**2, width, rngs)
        self.first = nnx.Param(0.02 * jax.random.normal(rngs.params(), (1, width)))
        self.positions = nnx.Param(0.02 * jax.random.normal(rngs.params(), (tokens, width)))
        self.layers = nnx.List([Layer(width, rngs) for _ in range(config.vit_depth)])
        self.norm = LayerNorm(width, EPSILON)
        self.head = Projector(width, config.projector_size, config.latent_size, rngs)

    def summarise(self, image: jax.Array) -> jax.Array:
        """Maps a normalised image [S, S, 3] to the class token [width]."""
        tokens = self.patch(patches(image, self.patch_size).reshape(-1, 3 * self.patch_size**2))
        tokens = jnp.concatenate([self.first[...], tokens]) + self.positions[...]
        *inner, last = self.layers

        def apply_layers(layers: list) -> jax.Array:
            return functools.reduce(lambda x, layer: layer(x, None, len(x))[0], layers, tokens)

        if inner:
            tokens = jax.lax.platform_dependent(
                inner, cpu=apply_layers, default=lambda x: apply_layers([LayerStack.from_layers(x)])
            )
        return self.norm(last(tokens, None, 1)[0][0])  # Only the class token is read.

    def __call__(self, image: jax.Array) -> jax.Array:
        return self.head(self.summarise(image))
