"""Layers that compute in the precision of their weights, and keep activations in float32."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.errors import lookup
from imwm_jax.core.trees import Node, PyTree
from imwm_jax.ops.matmul import matmul
from imwm_jax.ops.mlp import MlpWeights, apply_mlp
from imwm_jax.ops.normalization import standardize

T = TypeVar("T")

# A plain normal: the default truncated one takes seconds to compile.
INIT = nnx.initializers.variance_scaling(1.0, "fan_in", "normal")
PRECISIONS = {"float32": jnp.float32, "bfloat16": jnp.bfloat16}


class Dense(nnx.Module):
    def __init__(
        self, inputs: int, outputs: int, rngs: nnx.Rngs, *, bias: bool = True, zero: bool = False
    ) -> None:
        shape = (inputs, outputs)
        self.kernel = nnx.Param(jnp.zeros(shape) if zero else INIT(rngs.params(), shape))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        return matmul(x, self.kernel[...], None if self.bias is None else self.bias[...])


def with_precision(tree: T, precision: str) -> T:
    """Returns `tree` with the kernel of every `Dense` in `precision`."""
    dtype = lookup("precision", precision, PRECISIONS)

    def cast(node: object) -> object:
        if not isinstance(node, Dense):
            return node
        return jax.tree.map(lambda x: x.astype(dtype) if x.ndim == 2 else x, node)

    return jax.tree.map(cast, tree, is_leaf=lambda node: isinstance(node, Dense))


def precision_of(tree: object) -> str:
    return "bfloat16" if any(x.dtype == jnp.bfloat16 for x in jax.tree.leaves(tree)) else "float32"


class LayerNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float = 1e-5) -> None:
        self.scale, self.bias = nnx.Param(jnp.ones(size)), nnx.Param(jnp.zeros(size))
        self.epsilon = epsilon

    def __call__(self, x: jax.Array) -> jax.Array:
        return standardize(x, self.epsilon) * self.scale[...] + self.bias[...]

    def fold_into(self, kernel: jax.Array, bias: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the next layer's `kernel` [I, O] and `bias` [O] for a standardized input.

        Over many rows that is cheaper than scaling and shifting each, above all in a gradient.
        """
        scaled = (self.scale[...][:, None] * kernel).astype(kernel.dtype)
        return scaled, bias + jnp.sum(self.bias[...][:, None] * kernel, axis=0)


class BatchNorm(nnx.Module):
    """Normalises by stored statistics. Nothing updates them but `Projector.calibrated`."""

    def __init__(self, size: int) -> None:
        self.scale, self.bias = nnx.Param(jnp.ones(size)), nnx.Param(jnp.zeros(size))
        self.mean, self.variance = nnx.Param(jnp.zeros(size)), nnx.Param(jnp.ones(size))

    @property
    def gain(self) -> jax.Array:
        # The floor holds while a later stage trains the statistics like any other weight.
        return self.scale[...] * jax.lax.rsqrt(jnp.maximum(self.variance[...], 0) + 1e-5)

    def __call__(self, x: jax.Array) -> jax.Array:
        return (x - self.mean[...]) * self.gain + self.bias[...]


class FeedForward(nnx.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs) -> None:
        self.up, self.down = Dense(inputs, hidden, rngs), Dense(hidden, outputs, rngs)

    def get_weights(self) -> MlpWeights:
        parameters: list[Any] = [self.up.kernel, self.up.bias, self.down.kernel, self.down.bias]
        return MlpWeights(*(parameter[...] for parameter in parameters))

    def __call__(self, x: jax.Array) -> jax.Array:
        return apply_mlp(self.get_weights(), x)


class Projector(FeedForward):
    """LeWM's head: a feed-forward layer with batch normalisation before its activation."""

    def __init__(self, inputs: int, hidden: int, outputs: int, rngs: nnx.Rngs) -> None:
        super().__init__(inputs, hidden, outputs, rngs)
        self.norm = BatchNorm(hidden)

    def get_weights(self) -> MlpWeights:
        """Returns an equivalent MLP, with the normalization folded into its first layer."""
        weights = super().get_weights()
        up = (weights.up * self.norm.gain).astype(weights.up.dtype)
        return weights._replace(up=up, up_bias=self.norm(weights.up_bias))

    def calibrated(self, batch: jax.Array) -> "Projector":
        """Returns a copy with the statistics of `batch` [..., inputs]. Gradients pass through."""
        hidden = self.up(batch.reshape(-1, batch.shape[-1]))
        copy = jax.tree.map(lambda x: x, self)
        copy.norm.mean, copy.norm.variance = nnx.Param(hidden.mean(0)), nnx.Param(hidden.var(0))
        return copy


class LayerStack(Node):
    """Layers of one shape, applied in a loop that compiles to a single copy of the layer.

    It is called like each of them: `layer(x, state, *arguments) -> (x, state)`. Its state has a
    leading layer axis. A CPU is faster without it, since the loop copies each layer's weights.
    """

    layers: PyTree

    @classmethod
    def from_layers(cls, layers: Sequence[PyTree]) -> "LayerStack":
        return cls(jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers))

    def __call__(self, x: PyTree, state: PyTree, *arguments: Any) -> tuple[PyTree, PyTree]:
        def apply_layer(x: PyTree, inputs: tuple) -> tuple[PyTree, PyTree]:
            layer, state = inputs
            return layer(x, state, *arguments)

        return jax.lax.scan(apply_layer, x, (self.layers, state))
