"""From an observation to a latent. Every image encoder stands behind this interface."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.core import frames
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.errors import InputError, check_shape
from imwm_jax.core.trees import Node, static

# A frame, a state vector, or a mapping with either or both under "pixels" and "state".
Observation = Any


class Encoder(Node):
    """A network with the preprocessing and the latent scaling that it was trained with.

    Attributes:
        net: maps a normalised image [S, S, 3] to a latent [D].
        background: [S, S, 3] or [3] grey levels taken off each frame.
        contrast: [3] grey levels that become 1.
        centre: [D] taken off the latent.
        scale: divides the latent. One number serves all of a frame's dimensions, so that distances
            keep their meaning and a dimension that holds only noise stays small. With state, whose
            numbers have units of their own, it is [D].
        image_size: S, or 0 if no frames are observed.
        state_size: the numbers of state that follow the frame's latent.
        angles: those among them that become cosines. Their sines come last.
        padding: zeros that end the latent, for a predictor that is wider than it.
        angle_periods: the period of each of `angles`, or () if all are 2 pi.
        aspect_ratios: width / height of the training frames, or () to accept any.
        pixel_range: black and white in frames that are not uint8, or None to infer them.
    """

    net: Callable[[jax.Array], jax.Array]
    background: jax.Array
    contrast: jax.Array
    centre: jax.Array
    scale: jax.Array
    image_size: int = static()
    state_size: int = static(default=0)
    angles: tuple[int, ...] = static(default=())
    padding: int = static(default=0)
    angle_periods: tuple[float, ...] = static(default=())
    aspect_ratios: tuple[float, ...] = static(default=())
    pixel_range: tuple[float, float] | None = static(default=None)

    @property
    def observed(self) -> list[str]:
        return ["pixels"] * (self.image_size > 0) + ["state"] * (self.state_size > 0)

    def normalise(self, frame: jax.Array) -> jax.Array:
        return (resize(frame, self.image_size) - self.background) / self.contrast

    def __call__(self, observation: Observation) -> jax.Array:
        """Maps uint8 [height, width, 3], a state vector, or both to [D]."""
        parts = self.checked(observation)
        if "pixels" in parts:
            parts["pixels"] = self.net(self.normalise(parts["pixels"]))
        if self.angles:
            state, angles = jnp.asarray(parts["state"]), np.array(self.angles)
            radians = state[angles] * (2 * np.pi / np.array(self.angle_periods or 2 * np.pi))
            parts["state"] = state.at[angles].set(jnp.cos(radians))
            parts["sines"] = jnp.sin(radians)
        latent = jnp.pad(jnp.concatenate(list(parts.values())), (0, self.padding))
        return (latent - self.centre) / self.scale

    def checked(self, observation: Observation) -> dict[str, Any]:
        """Returns the arrays that this encoder observes, by name. NumPy arrays are copied."""
        names = self.observed
        given = observation if isinstance(observation, Mapping) else {names[0]: observation}
        if not given.keys() >= set(names):
            wanted = ", ".join(f'"{name}": ...' for name in names)
            raise InputError(f"This model observes {' and '.join(names)}. Give {{{wanted}}}.")
        parts = {name: _array(given[name]) for name in names}
        if "pixels" in parts:
            parts["pixels"] = self._convert_frame(parts["pixels"])
        if "state" in parts:
            check_shape("This model's state vector", parts["state"].shape, (self.state_size,))
            parts["state"] = parts["state"].astype(np.float32)
        return parts

    def _convert_frame(self, frame: Any) -> Any:
        """Returns uint8 [height, width, 3], provided that it has the training frames' shape."""
        frames.infer_channel_axis("The frame", frame.shape, None, frames.CONVERT_USAGE)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
            if isinstance(frame, jax.core.Tracer):
                raise InputError(
                    f"Inside jit, a frame must be uint8 [height, width, 3], got {frame.dtype} "
                    f"{list(frame.shape)}. Call iw.convert_frame(frame) outside it."
                )
            frame = frames.convert_frame(frame, pixel_range=self.pixel_range)
        if self.aspect_ratios and not frames.has_aspect_ratio(frame.shape, self.aspect_ratios):
            expected = " or ".join(f"{ratio:.3g}" for ratio in self.aspect_ratios)
            raise InputError(
                f"The frame has height {frame.shape[0]} and width {frame.shape[1]}, but the "
                f"model was trained on frames with width / height = {expected}, and resizing "
                "would distort the scene. Crop it to the view and proportions of the training data."
            )
        return frame


def imagenet(net: Callable[[jax.Array], jax.Array], config: ModelConfig) -> Encoder:
    """Wraps `net` in LeWM's preprocessing, and leaves its latent as it is."""
    mean, deviation = 255 * jnp.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], jnp.float32)
    return Encoder(
        net,
        mean,
        deviation,
        jnp.zeros(config.latent_size),
        jnp.ones(()),
        config.image_size,
        padding=config.padding,
    )


def _array(value: Any) -> Any:
    # JAX reads a NumPy array asynchronously, by when a camera may have refilled it.
    return value if isinstance(value, jax.Array) else np.array(value)


def resize(frame: jax.Array, size: int) -> jax.Array:
    """Returns float32 [size, size, 3], filtered as Pillow's bilinear resize does."""
    return jax.image.resize(frame.astype(jnp.float32), (size, size, 3), "bilinear")
