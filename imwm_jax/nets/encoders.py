"""Small image encoders. Each maps a normalised image [S, S, 3] to a latent [D]."""

import jax
import jax.numpy as jnp
from flax import nnx

from imwm_jax.nets.layers import INIT, Dense
from imwm_jax.nets.mlp import MLP


def patches(image: jax.Array, size: int) -> jax.Array:
    """Cuts [H, W, C] into [H / size, W / size, size * size * C].

    A strided convolution is then a matrix product, which trains several times faster on CPU.
    """
    height, width, _ = image.shape
    tiles = image.reshape(height // size, size, width // size, -1).swapaxes(1, 2)
    return tiles.reshape(height // size, width // size, -1)


def grid(cells: int) -> jax.Array:
    """Returns the centres [cells] of equal cells that cover -1 to 1."""
    return (jnp.arange(cells) + 0.5) * 2 / cells - 1


class KeypointEncoder(nnx.Module):
    """Finds D / 2 points by a spatial softmax. The latent is their x, then their y, in -1 to 1."""

    def __init__(self, latent_size: int, rngs: nnx.Rngs) -> None:
        self.patch = Dense(4 * 4 * 3, 16, rngs)
        self.near = nnx.Conv(16, 16, (3, 3), kernel_init=INIT, rngs=rngs)
        self.far = nnx.Conv(16, 32, (3, 3), kernel_init=INIT, rngs=rngs)
        self.heat = Dense(32, latent_size // 2, rngs, bias=False)
        # Each cell also says where in it the point lies, which a softmax over cells only blurs.
        self.offset = Dense(32, latent_size, rngs, zero=True)

    def __call__(self, image: jax.Array) -> jax.Array:
        x = jax.nn.relu(self.patch(patches(image, 4)))
        x = jax.nn.relu(self.far(jax.nn.relu(self.near(x))))
        cells = x.shape[0]
        x = x.reshape(cells * cells, -1)
        heat = jax.nn.softmax(4 * self.heat(x).T, axis=1)
        places = jnp.stack(jnp.meshgrid(grid(cells), grid(cells))).reshape(2, -1)
        offsets = jnp.einsum("kak->ak", self.offset(heat @ x).reshape(len(heat), 2, -1))
        return (places @ heat.T + 2 / cells * offsets).ravel()


class ConvEncoder(nnx.Module):
    """Three strided layers and a perceptron, with no assumption about what the scene holds."""

    def __init__(
        self, image_size: int, latent_size: int, rngs: nnx.Rngs, channels: int = 3
    ) -> None:
        sizes = [(4 * 4 * channels, 16), (2 * 2 * 16, 32), (2 * 2 * 32, 64)]
        self.layers = nnx.List([Dense(a, b, rngs) for a, b in sizes])
        self.head = MLP([(image_size // 16) ** 2 * 64, 128, latent_size], rngs)

    def __call__(self, image: jax.Array) -> jax.Array:
        for layer, stride in zip(self.layers, (4, 2, 2), strict=True):
            image = jax.nn.relu(layer(patches(image, stride)))
        return self.head(image.ravel())
