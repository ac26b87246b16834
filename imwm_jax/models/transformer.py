"""LeWM's predictor: a causal transformer over a sliding window of latents."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.tree_util import Partial

from imwm_jax.core.config import ModelConfig
from imwm_jax.core.context import Context
from imwm_jax.core.trees import Node
from imwm_jax.nets.causal import Cache, CausalLayerParameters
from imwm_jax.nets.layers import Dense, LayerNorm, LayerStack, Projector
from imwm_jax.ops import fused, mlp, packing

ACTION_CHANNELS = 10

# For each layer, the cache of each window that a later prediction will read, oldest first.
Caches = list[list[Cache]]


def _apply_fused_head(weights: tuple, x: jax.Array) -> jax.Array:
    return fused.apply_mlp(weights, x)[0]


class TransformerPredictor(nnx.Module):
    """The trained parameters. `WindowDecoder` computes with them."""

    def __init__(self, config: ModelConfig, block_size: int, rngs: nnx.Rngs) -> None:
        size = config.latent_size
        self.action_squeeze = Dense(block_size, ACTION_CHANNELS, rngs)
        self.action_up = Dense(ACTION_CHANNELS, 4 * size, rngs)
        self.action_down = Dense(4 * size, size, rngs)
        self.positions = nnx.Param(jax.random.normal(rngs.params(), (config.window, size)))
        self.layers = nnx.List([CausalLayerParameters(config, rngs) for _ in range(config.depth)])
        self.norm = LayerNorm(size)
        self.head = Projector(size, config.projector_size, size, rngs)

    def rollout(self, context: Context, blocks: jax.Array) -> jax.Array:
        return self._decode(WindowDecoder.rollout, context, blocks)

    def one_step(self, latents: jax.Array, blocks: jax.Array) -> jax.Array:
        return self.head(self.summarise(latents, blocks))

    def summarise(self, latents: jax.Array, blocks: jax.Array) -> jax.Array:
        """Returns what `one_step` gives to the head, [T, D]."""
        return self._decode(WindowDecoder.compute_features, latents, blocks)

    def to_decoder(self) -> "WindowDecoder":
        return WindowDecoder(
            action_layers=(self.action_squeeze, self.action_up, self.action_down),
            positions=self.positions[...],
            layers=[layer.to_layer() for layer in self.layers],
            norm=self.norm,
            head=Partial(mlp.apply_mlp, self.head.get_weights()),
        )

    @jax.jit
    def to_fused_decoder(self) -> "WindowDecoder":
        """Packs the weights for the fused kernels, once for all later rollouts."""
        decoder, head = self.to_decoder(), self.head.get_weights()
        return decoder.replace(
            layers=[layer.to_fused() for layer in decoder.layers],
            head=Partial(_apply_fused_head, (head, packing.pack_mlp(head))),
        )

    def _decode(self, method: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
        def decode_with_scan(decoder: WindowDecoder, *arguments: Any) -> jax.Array:
            return method(
                decoder.replace(layers=[LayerStack.from_layers(decoder.layers)]), *arguments
            )

        decoder = self.to_decoder()
        return jax.lax.platform_dependent(decoder, *arguments, cpu=method, default=decode_with_scan)


class WindowDecoder(Node):
    """Positions restart in each window, so a latent is one token in each window that holds it.

    Every such token is computed once, when its latent arrives.

    Attributes:
        action_layers: embed a block of actions.
        positions: [window, D].
        layers: each a `CausalLayer`, or a `LayerStack` of them.
        norm: of the last layer's output.
        head: maps that to the next latent.
    """

    action_layers: tuple[Dense, Dense, Dense]
    positions: jax.Array
    layers: list[Any]
    norm: LayerNorm
    head: Callable[[jax.Array], jax.Array]

    def rollout(self, context: Context, blocks: jax.Array) -> jax.Array:
        """Returns the latents [H, D] after each of the z-scored `blocks` [H, block * A]."""
        conditions = self._embed_actions(jnp.concatenate([context.blocks, blocks]))
        known_count, step_count, window = len(context.blocks), len(conditions), len(self.positions)
        caches: Caches = [[] for _ in self.layers]
        for t in range(known_count):
            positions = self._get_positions(t, step_count)
            caches, _ = self._step(caches, context.latents[t], conditions[t], positions)

        def advance(positions: tuple[int, ...], carry: tuple, condition: jax.Array) -> tuple:
            caches, latent = carry
            caches, features = self._step(caches, latent, condition, positions)
            latent = self.head(features)
            return (caches, latent), latent

        # Steps differ only while the windows fill up and run out. Those between share one loop.
        carry, latents, t = (caches, context.now), [], known_count
        while t < step_count:
            step = functools.partial(advance, self._get_positions(t, step_count))
            repeat_count = step_count - window + 1 - t if t >= window - 1 else 0
            if repeat_count > 1:
                carry, part = jax.lax.scan(step, carry, conditions[t : t + repeat_count])
            else:
                carry, latent = step(carry, conditions[t])
                part = latent[None]
            latents.append(part)
            t += len(part)
        # XLA would fuse the last matmuls into the cost's sum, and run them several times slower.
        return jax.lax.optimization_barrier(jnp.concatenate(latents))

    def compute_features(self, latents: jax.Array, blocks: jax.Array) -> jax.Array:
        """Returns the head's inputs [T, D], for the true `latents` [T, D] of a clip."""
        caches: Caches = [[] for _ in self.layers]
        outputs = []
        for t, condition in enumerate(self._embed_actions(blocks)):
            positions = self._get_positions(t, len(blocks))
            caches, features = self._step(caches, latents[t], condition, positions)
            outputs.append(features)
        return jnp.stack(outputs)

    def _embed_actions(self, blocks: jax.Array) -> jax.Array:
        squeeze, up, down = self.action_layers
        return jax.nn.silu(down(jax.nn.silu(up(squeeze(blocks)))))

    def _get_positions(self, step: int, step_count: int) -> tuple[int, ...]:
        """Returns the position of latent `step` in each window that a prediction reads."""
        window = len(self.positions)
        last_start = min(step, max(step_count - window, 0))
        return tuple(step - start for start in range(max(step - window + 1, 0), last_start + 1))

    def _step(
        self, caches: Caches, latent: jax.Array, condition: jax.Array, positions: tuple[int, ...]
    ) -> tuple[Caches, jax.Array]:
        """Appends `latent` to the open windows. Returns their caches, and the oldest's output."""
        tokens = [latent + self.positions[position] for position in positions]
        full_count = positions.count(len(self.positions) - 1)
        new_caches = []
        for layer, layer_caches in zip(self.layers, caches, strict=True):
            is_last = layer is self.layers[-1] and not isinstance(layer, LayerStack)
            output_count = 1 if is_last else len(tokens)
            layer_caches = [*layer_caches, *[None] * positions.count(0)]
            tokens, layer_caches = layer(tokens, layer_caches, condition, output_count)
            new_caches.append(layer_caches[full_count:])
        return new_caches, self.norm(tokens[0])
