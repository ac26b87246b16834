"""The first training stage: an encoder learns from frames, beside the heads that shape it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.core.config import PER_COLOUR, ModelConfig
from imwm_jax.core.trees import Node
from imwm_jax.data.windows import Window
from imwm_jax.models import keypoints
from imwm_jax.models.encoder import Encoder
from imwm_jax.models.palette import Palette
from imwm_jax.models.predictor import Metrics, MLPPredictor, Predictor
from imwm_jax.models.sigreg import sigreg
from imwm_jax.nets.encoders import ConvEncoder, KeypointEncoder
from imwm_jax.nets.mlp import MLP
from imwm_jax.nets.vit import ViT

WEIGHTS = {
    "keypoints": {"reconstruction": 1.0, "prediction": 0.3, "inverse": 0.1},
    "conv": {"prediction": 1.0, "sigreg": 0.02, "inverse": 1.0},
}


class Pretraining(Node):
    """What the stage trains. Only `net` is kept."""

    net: Callable[[jax.Array], jax.Array]
    predictor: Predictor
    inverse: MLP
    decoder: keypoints.BlobDecoder | None


def encoder_net(config: ModelConfig, rngs: nnx.Rngs) -> Any:
    if config.encoder == "state":
        return None
    if config.encoder == "keypoints":
        return KeypointEncoder(config.frame_latents, rngs)
    if config.encoder == "palette":
        count, side = config.frame_latents // PER_COLOUR, config.image_size
        return Palette(jnp.zeros((count, 3)), jnp.zeros((side, side, 3)), jnp.ones(count))
    if config.encoder == "vit":
        return ViT(config, rngs)
    return ConvEncoder(config.image_size, config.frame_latents, rngs)


def pretraining(config: ModelConfig, block_size: int, rngs: nnx.Rngs) -> Pretraining:
    size = config.frame_latents
    return Pretraining(
        net=encoder_net(config, rngs),
        predictor=MLPPredictor(ModelConfig(latent_size=size, history=1), block_size, rngs),
        inverse=MLP([2 * size, 128, block_size], rngs),
        decoder=keypoints.BlobDecoder(size, rngs) if config.encoder == "keypoints" else None,
    )


def pretraining_loss(
    encoder: Encoder, model: Pretraining, batch: Window, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    """Scores clips of frames. `encoder` supplies the preprocessing alone."""
    clips = jax.vmap(lambda window: window.observations)(batch)
    images = jax.vmap(encoder.normalise)(clips.reshape(-1, *clips.shape[2:]))
    key, focus_key = jax.random.split(key)
    flat = jax.vmap(model.net)(_refocused(focus_key, images, encoder))
    latents = flat.reshape(*clips.shape[:2], -1)
    before, after = latents[:, :-1], latents[:, 1:]

    predicted = jax.vmap(model.predictor.one_step)(before, batch.blocks)
    inferred = model.inverse(jnp.concatenate([before, 5 * (after - before)], axis=-1))
    terms = {
        "prediction": jnp.mean((predicted - after) ** 2),
        "inverse": jnp.mean((inferred - batch.blocks) ** 2),
    }
    if model.decoder is not None:
        terms["reconstruction"] = keypoints.reconstruction(model.decoder, flat, images)
    else:
        terms["sigreg"] = sigreg(key, latents, directions=128)
    weights = WEIGHTS["conv" if model.decoder is None else "keypoints"]
    return jnp.stack([weights[name] * value for name, value in terms.items()]).sum(), terms


def _refocused(key: jax.Array, images: jax.Array, encoder: Encoder) -> jax.Array:
    """Blurs or sharpens each of the normalised `images` [B, S, S, 3] by its own amount.

    Frames that arrive at another size differ so. An encoder that had never seen that would take
    the background's edges for objects.
    """
    whole = images + encoder.background / encoder.contrast
    x = jnp.pad(whole, [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    around = (x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] + x[:, 1:-1, 2:]) / 4
    amounts = jax.random.uniform(key, (len(images), 1, 1, 1), minval=-0.3, maxval=0.6)
    return images + amounts * (around - whole)
