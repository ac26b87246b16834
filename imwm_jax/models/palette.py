"""An encoder that splits what moves by colour, and says where each colour lies and in what shape.

Keypoints that share an object can swap places, and then the latent jumps. Here an object is a
single mask, whose description changes smoothly as it moves and turns.
"""

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core.devices import exact
from imwm_jax.core.trees import Node
from imwm_jax.nets.encoders import grid

HEADINGS = np.pi * np.arange(3) / 3  # Of the waves that measure a mask's shape.
FAINT = 0.1  # A pixel less covered than this is noise.
UNEXPLAINED = 0.15  # As a share of a pixel's squared change.
SOFTNESS = 0.04
SAMPLES, CANDIDATES = 16_384, 512


class Palette(Node):
    """Maps a normalised image [S, S, 3] to 9 lengths for each of K colours.

    They are the mask's centre (2), the root of its area (1), and three of its Fourier coefficients
    about that centre (6).

    Attributes:
        colours: [K, 3] normalised like the image, but with no background taken off.
        background: [S, S, 3] likewise.
        radii: [K] how far each mask typically spreads, which sets the length of its waves.
    """

    colours: jax.Array
    background: jax.Array
    radii: jax.Array

    def masks(self, image: jax.Array) -> jax.Array:
        """Returns [K, S, S] the share of each pixel that each colour covers."""
        change, behind = jnp.moveaxis(image, -1, 0), jnp.moveaxis(self.background, -1, 0)
        cover, error = _unmix(change, behind, self.colours.T[..., None, None])
        # A pixel that no colour explains goes to none, or it would drag a small object's centre.
        odds = jnp.exp(jnp.maximum(UNEXPLAINED - error / (sum(change**2) + 1e-3), -0.5) / SOFTNESS)
        return jax.nn.relu(cover * odds / (1 + sum(odds)) - FAINT)

    @exact
    def __call__(self, image: jax.Array) -> jax.Array:
        masks, places = self.masks(image), grid(len(image))
        area, centre, _ = _moments(masks)
        waves = 2 / self.radii[:, None] * jnp.stack([np.cos(HEADINGS), np.sin(HEADINGS)])[:, None]
        across, down = jnp.exp(1j * waves[..., None] * places)
        rows = jnp.hstack([across.real, across.imag]) @ masks.mT  # Quicker than in complex numbers.
        spectrum = (jax.lax.complex(*jnp.split(rows, 2, axis=1)) * down).sum(axis=2) / area
        spectrum *= 2 * self.radii[:, None] * jnp.exp(-1j * sum(waves * centre.T[..., None]))
        return jnp.hstack(
            [centre, jnp.sqrt(area) * 2 / len(image), spectrum.real, spectrum.imag]
        ).ravel()


@jax.jit(static_argnames="count")
@exact
def fit_palette(images: jax.Array, background: jax.Array, count: int, key: jax.Array) -> Palette:
    """Chooses `count` colours of normalised `images` [B, S, S, 3] that best repaint them."""
    changes, behind = (x.reshape(-1, 3) for x in jnp.broadcast_arrays(images, background))
    picks = jax.random.choice(key, len(changes), (SAMPLES,), p=jnp.linalg.norm(changes, axis=1))
    change, behind = changes[picks].T, behind[picks].T
    candidates = (change + behind)[:, :CANDIDATES]
    errors = _unmix(change, behind, candidates[..., None])[1]

    # Each colour in turn becomes the candidate that best explains what the others leave.
    def choose(turn: int, chosen: jax.Array) -> jax.Array:
        others = (jnp.arange(count) < turn) & (jnp.arange(count) != turn % count)
        left = errors[chosen].min(axis=0, where=others[:, None], initial=jnp.inf)
        return chosen.at[turn % count].set(jnp.minimum(errors, left).sum(axis=1).argmin())

    chosen = jax.lax.fori_loop(0, 4 * count, choose, jnp.zeros(count, int))
    palette = Palette(candidates.T[chosen], background, jnp.ones(count))
    spreads = jax.lax.map(lambda image: _moments(palette.masks(image))[2], images)
    return palette.replace(radii=jnp.maximum(jnp.median(spreads, axis=0), 2 / len(background)))


def _unmix(change: jax.Array, behind: jax.Array, colour: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Explains a pixel's `change` [3, ...] as a share of `colour`. Returns that and the error."""
    full = [c - b for c, b in zip(colour, behind, strict=True)]
    overlap, length = (
        sum(c * f for c, f in zip(change, full, strict=True)),
        sum(f * f for f in full),
    )
    cover = jnp.clip(overlap / (length + 1e-3), 0.0, 1.0)
    return cover, sum(change**2) - 2 * cover * overlap + cover**2 * length


def _moments(masks: jax.Array) -> tuple[jax.Array, ...]:
    """Returns the area [K, 1] in pixels, the centre [K, 2] and the radius of gyration [K]."""
    places, profiles = grid(masks.shape[1]), jnp.stack([masks.sum(axis=1), masks.sum(axis=2)], 1)
    area = profiles[:, :1].sum(axis=2) + 0.01  # A colour can be out of sight.
    centre = profiles @ places / area
    variance = (profiles @ places**2 / area - centre**2).sum(axis=1)
    return area, centre, jnp.sqrt(jnp.maximum(variance, 0.0))
