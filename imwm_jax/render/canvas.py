"""Antialiased drawing of flat shapes.

Edges are filtered as if a large frame had been shrunk bilinearly, which is how the benchmarks make
their small frames. That keeps a shape's position readable to a fraction of a pixel.
"""

import jax
import jax.numpy as jnp

from imwm_jax.core.errors import check_count
from imwm_jax.core.trees import Node

Colour = tuple[float, float, float]
MAX_SIZE = 2048


class Canvas(Node):
    """A square picture of the plane, with x to the right and y up.

    Attributes:
        x: [1, size] world coordinate of each column.
        y: [size, 1] world coordinate of each row.
        pixel: the width of a pixel in world units.
        channels: red, green and blue, each [size, size] from 0 to 255. They stay apart until the
            end, because a last axis of 3 defeats vectorisation.
    """

    x: jax.Array
    y: jax.Array
    pixel: float
    channels: tuple[jax.Array, ...]

    @classmethod
    def blank(cls, half_width: float, size: int) -> "Canvas":
        pixel = 2 * half_width / check_size(size)
        centres = (jnp.arange(size) + 0.5) * pixel - half_width
        return cls(centres[None], -centres[:, None], pixel, (jnp.zeros((size, size)),) * 3)

    def paint(self, alpha: jax.Array | float, colour: Colour) -> "Canvas":
        """Blends `colour` in with the opacity `alpha` [size, size]."""
        pairs = zip(self.channels, colour, strict=True)
        return self.replace(channels=tuple(old + alpha * (new - old) for old, new in pairs))

    def inside(self, distance: jax.Array) -> jax.Array:
        """Returns each pixel's share of a shape, given its signed distance from the edge."""
        return _tent_area(-distance / self.pixel)

    def band(self, distance: jax.Array, radius: float) -> jax.Array:
        """Returns each pixel's share of the points within `radius` of a line."""
        return band(distance, radius, self.pixel)


def band(distance: jax.Array, radius: jax.Array | float, pixel: jax.Array | float) -> jax.Array:
    """Returns the share of a pixel at `distance` from a line that lies within `radius` of it."""
    return _tent_area((radius - distance) / pixel) - _tent_area((-radius - distance) / pixel)


def check_size(size: int) -> int:
    return check_count("size", size, most=MAX_SIZE)


def shrink(profile: jax.Array, size: int) -> jax.Array:
    """Resizes a row or column [n] to [size]. A frame made of outer products resizes by these."""
    return jax.image.resize(profile, (check_size(size),), "bilinear")


def to_frame(channels: tuple[jax.Array, ...]) -> jax.Array:
    """Returns uint8 [size, size, 3]."""
    return jnp.stack([jnp.clip(c + 0.5, 0, 255).astype(jnp.uint8) for c in channels], axis=-1)


def _tent_area(t: jax.Array) -> jax.Array:
    """The share of the bilinear filter that lies below `t` pixels."""
    t = jnp.clip(t, -1.0, 1.0)
    return 0.5 + t - 0.5 * t * jnp.abs(t)
