"""Training a keypoint encoder: its points alone must repaint what moves in the frame."""

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.nets.encoders import grid

CELLS = 32
BLUR = 0.045


class BlobDecoder(nnx.Module):
    """Paints one Gaussian blob for each point. It has no other way to explain a frame."""

    def __init__(self, latent_size: int, rngs: nnx.Rngs) -> None:
        points = latent_size // 2
        self.colours = nnx.Param(0.01 * jax.random.normal(rngs.params(), (3, points)))
        self.log_widths = nnx.Param(jnp.full((points, 1), jnp.log(0.1), jnp.float32))

    def __call__(self, latent: jax.Array) -> jax.Array:
        """Returns [3, CELLS, CELLS]."""
        offsets = (grid(CELLS) - latent.reshape(2, -1, 1)) * jnp.exp(-self.log_widths[...])
        rows, columns = jnp.exp(-0.5 * offsets**2)
        return jnp.einsum("cky,kx->cyx", 10 * self.colours[...][..., None] * columns, rows)


def targets(images: jax.Array) -> jax.Array:
    """Turns background-free images [B, S, S, 3] into what the blobs should paint [B, 3, C, C].

    Blurring lets a point feel an object from afar. Whitening the colours keeps a faint or small
    object from being ignored beside a bright or large one.
    """
    size = images.shape[1]
    blur = jax.nn.softmax(-0.5 * ((grid(CELLS)[:, None] - grid(size)) / BLUR) ** 2, axis=1)
    blurred = jnp.einsum("bijc,yi,xj->cbyx", images, blur, blur)
    colours = blurred.reshape(3, -1)
    variances, axes = jnp.linalg.eigh(colours @ colours.T / colours.shape[1])
    variances = jnp.maximum(variances, 0) + 0.01 * variances.max() + 1e-12
    whiten = (axes * jax.lax.rsqrt(variances)) @ axes.T
    return (whiten @ colours).reshape(blurred.shape).swapaxes(0, 1)


def reconstruction(decoder: BlobDecoder, latents: jax.Array, images: jax.Array) -> jax.Array:
    """Returns the share of the targets' energy that the blobs of `latents` [B, D] miss."""
    wanted = targets(images)
    return jnp.mean((jax.vmap(decoder)(latents) - wanted) ** 2) / (jnp.mean(wanted**2) + 1e-12)
