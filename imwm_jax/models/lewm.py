"""LeWM's training: the vision transformer and its predictor learn together, from frames."""

import functools
import math

import jax
import jax.numpy as jnp

from imwm_jax.core import devices
from imwm_jax.core.batching import mapped
from imwm_jax.core.trees import Node, static
from imwm_jax.data.windows import Window
from imwm_jax.models.encoder import Encoder
from imwm_jax.models.predictor import Metrics
from imwm_jax.models.sigreg import sigreg
from imwm_jax.models.transformer import TransformerPredictor
from imwm_jax.nets.layers import with_precision
from imwm_jax.nets.vit import ViT

SIGREG_WEIGHT = 0.09
DIRECTIONS = 1024
CPU_CHUNK_FRAMES = 2  # Their activations stay in a CPU's cache.
# The memory for each value of a layer's output, with a margin: 100 MB for a frame at the published
# size, whose activations take 60 MB.
BYTES_PER_VALUE = 170
CPU_ACTIVATION_BYTES = 2**32
CPU_STEPS_PER_CALL = 8  # Each call maps that memory afresh, which takes a third as long as a step.


class Joint(Node):
    net: ViT
    predictor: TransformerPredictor
    precision: str | None = static(default=None)  # Of the ViT; by default float32 only on a CPU.


def encode_frames(encoder: Encoder, model: Joint, frames: jax.Array) -> jax.Array:
    """Returns the class tokens [devices, N, width] of `frames` [devices, N, S, S, 3]."""
    frame_bytes = BYTES_PER_VALUE * len(model.net.layers) * model.net.positions.size

    def encode(precision: str, memory: int, max_chunk_size: int, net: ViT) -> jax.Array:
        net = with_precision(net, model.precision or precision)
        capacity = max(memory // frame_bytes, 1)

        def summarise(frame: jax.Array) -> jax.Array:
            return net.summarise(encoder.normalise(frame))

        if frames.shape[1] <= capacity:
            return jax.vmap(jax.vmap(summarise))(frames)
        # Only the class tokens are kept, and each chunk is encoded again for its gradient.
        chunk_size = min(capacity, max_chunk_size)
        return jax.vmap(lambda x: mapped(jax.checkpoint(summarise), x, chunk_size))(frames)

    on_cpu = functools.partial(encode, "float32", CPU_ACTIVATION_BYTES, CPU_CHUNK_FRAMES)
    memory = devices.get_accelerator_memory()
    on_accelerator = functools.partial(encode, "bfloat16", memory, frames.shape[1])
    return jax.lax.platform_dependent(model.net, cpu=on_cpu, default=on_accelerator)


def calibrated(encoder: Encoder, model: Joint, batch: Window) -> tuple[Joint, jax.Array, jax.Array]:
    """Runs clips of T + 1 frames through `model`, with the statistics of this batch in its heads.

    Returns the model with those statistics, the latents [B, T + 1, D] and the predictions of all
    but the first [B, T, D]. `encoder` supplies the preprocessing alone.
    """
    clips = jax.vmap(lambda window: window.observations)(batch)
    parts = math.gcd(len(clips), jax.device_count())
    shares = devices.split(clips.reshape(parts, -1, *clips.shape[2:]))
    tokens = encode_frames(encoder, model, shares)

    copy = jax.tree.map(lambda x: x, model)
    copy.net.head = model.net.head.calibrated(tokens)
    latents = copy.net.head(tokens).reshape(*clips.shape[:2], -1)
    hidden = jax.vmap(model.predictor.summarise)(latents[:, :-1], batch.blocks)
    copy.predictor.head = model.predictor.head.calibrated(hidden)
    return copy, latents, copy.predictor.head(hidden)


def lewm_loss(
    encoder: Encoder, model: Joint, batch: Window, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    """The next latent's squared error and SIGReg, with no stop-gradient and no moving average."""
    _, latents, predicted = calibrated(encoder, model, batch)
    error, spread = jnp.mean((predicted - latents[:, 1:]) ** 2), sigreg(key, latents, DIRECTIONS)
    return error + SIGREG_WEIGHT * spread, {"prediction": error, "sigreg": spread}
