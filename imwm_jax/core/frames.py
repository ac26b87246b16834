"""Converts frames from readers, Gymnasium and controllers to uint8 RGB with channels last."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imwm_jax.core.errors import InputError

CHANNEL_COUNTS = (1, 3, 4)  # Grey, RGB and RGBA.
MAX_FRAME_SIDE = 4096
MIN_UNNAMED_SIDE = 16  # A smaller matrix, such as keypoints [9, 2], is state.
RANGE_TOLERANCE = 0.1  # The fraction of the range by which bicubic resizing may overshoot it.
ASPECT_TOLERANCE = 0.02
FRAME_NAME = re.compile(r"pixels|image|img|rgb|depth", re.IGNORECASE)
CONVERT_USAGE = "iw.convert_frame(frame, {})"

PixelRange = tuple[float, float]


def convert_frame(
    frame: ArrayLike, *, pixel_range: Sequence[float] | None = None, channel_axis: int | None = None
) -> np.ndarray:
    """Returns a grey, RGB or RGBA frame as a new uint8 array [height, width, 3].

    Args:
        frame: [height, width], [height, width, channels] or [channels, height, width].
        pixel_range: the values (low, high) that become 0 and 255. By default (0, 1) or (0, 255),
            inferred from the values. A uint8 frame is never rescaled.
        channel_axis: 0 for channels first, -1 for channels last. By default inferred.
    """
    frames = np.asarray(frame)[None]
    axis, value_range = infer_format("The frame", frames, pixel_range, channel_axis, CONVERT_USAGE)
    return np.array(convert_frames(frames, axis, value_range)[0])


def is_frame(name: str, shape: Sequence[int], dtype: Any) -> bool:
    """Says whether an observation entry with `shape` per step holds frames rather than state."""
    if name.startswith("pixels"):
        return True
    if len(shape) < 2:
        return False
    second_longest_side = sorted(shape)[-2]
    is_hinted = np.dtype(dtype) == np.uint8 or FRAME_NAME.search(name) is not None
    if len(shape) == 2:
        return second_longest_side >= (8 if is_hinted else MIN_UNNAMED_SIDE)
    return is_hinted or second_longest_side >= 8


def sort_cameras(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """Returns the names of frames with `shapes`, the best default first: color before depth."""

    def get_priority(name: str) -> tuple[bool, ...]:
        is_grey = len(shapes[name]) == 2 or 1 in shapes[name]
        is_unknown = not shapes[name] and not FRAME_NAME.search(name)  # It could not be opened.
        is_depth = "depth" in name.lower()
        return name != "pixels", is_depth, is_unknown, is_grey, not name.startswith("pixels")

    return sorted(shapes, key=get_priority)


def infer_format(
    subject: str,
    frames: np.ndarray,
    pixel_range: Sequence[float] | None,
    channel_axis: int | None,
    usage: str = "{}",
) -> tuple[int | None, PixelRange]:
    """Returns the channel axis (None if there is none) and the pixel range of `frames`.

    Args:
        subject: what error messages call the frames.
        frames: [N, ...] a sample.
        pixel_range: overrides the inferred range.
        channel_axis: overrides the inferred axis.
        usage: a format string that shows where the caller passes those two arguments.
    """
    axis = infer_channel_axis(subject, frames.shape[1:], channel_axis, usage)
    if frames.dtype.kind not in "biuf":
        raise InputError(f"{subject} has dtype {frames.dtype}. Give integer or float pixel values.")
    if channel_axis is None and axis == 0 and frames.shape[1] == 4 and np.ptp(frames[:, 3] + 0):
        raise InputError(
            f"{subject} has shape {list(frames.shape[1:])} and a fourth channel that varies, so it "
            f"may be a stack of 4 grey frames. Give one frame, or {usage.format('channel_axis=0')} "
            "if it is RGBA."
        )
    if pixel_range is not None:
        return axis, check_pixel_range(pixel_range)
    return axis, _infer_pixel_range(subject, select_colors(frames, axis), usage)


def infer_channel_axis(
    subject: str, shape: Sequence[int], channel_axis: int | None, usage: str = "{}"
) -> int | None:
    """Returns 0 or -1 for one frame's `shape`, or None for [height, width]."""
    if channel_axis not in (None, 0, -1):
        raise InputError(f"channel_axis must be 0 or -1, got {channel_axis!r}.")
    candidates = (-1, 0) if channel_axis is None else (channel_axis,)
    axes = [axis for axis in candidates if len(shape) == 3 and shape[axis] in CHANNEL_COUNTS]
    if (len(shape) != 2 and not axes) or min(shape) < 1 or max(shape) > MAX_FRAME_SIDE:
        raise InputError(
            f"{subject} has shape {list(shape)}. Give [height, width], [height, width, channels] "
            f"or [channels, height, width], with 1, 3 or 4 channels and at least 1 and at most "
            f"{MAX_FRAME_SIDE} pixels a side."
        )
    if len(axes) == 2 and shape[-1] != 3:
        raise InputError(
            f"{subject} has shape {list(shape)}, so its channels may be first or last. Give "
            f"{usage.format('channel_axis=0')} for first, or -1 for last."
        )
    return axes[0] if axes else None


def get_frame_size(shape: Sequence[int], channel_axis: int | None) -> tuple[int, int]:
    """Returns (height, width) of one frame's `shape`."""
    height, width = shape[1:] if channel_axis == 0 else shape[:2]
    return int(height), int(width)


def check_pixel_range(pixel_range: Sequence[float]) -> PixelRange:
    values = np.asarray(pixel_range)
    is_pair = values.shape == (2,) and values.dtype.kind in "iuf"
    if not (is_pair and np.isfinite(values).all() and values[0] < values[1]):
        raise InputError(f"pixel_range must be (low, high) with low < high, got {pixel_range!r}.")
    return float(values[0]), float(values[1])


def select_colors(frames: np.ndarray, channel_axis: int | None) -> np.ndarray:
    """Returns a view [N, height, width, 1 or 3] of `frames`, without alpha."""
    if channel_axis is None:
        return frames[..., None]
    return (np.moveaxis(frames, 1, -1) if channel_axis == 0 else frames)[..., :3]


def is_within_range(values: np.ndarray, pixel_range: PixelRange) -> bool:
    low, high = pixel_range
    margin = RANGE_TOLERANCE * (high - low) if values.dtype.kind == "f" else 0
    return bool(low - margin <= float(values.min()) and float(values.max()) <= high + margin)


def convert_frames(
    frames: np.ndarray, channel_axis: int | None, pixel_range: PixelRange
) -> np.ndarray:
    """Returns uint8 [N, height, width, 3]. Values outside `pixel_range` are clipped."""
    colors, (low, high) = select_colors(frames, channel_axis), pixel_range
    if colors.dtype != np.uint8:
        scaled = (colors.astype(np.float32) - low) * np.float32(255 / (high - low))
        colors = np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(colors, (*colors.shape[:3], 3)))


def has_aspect_ratio(shape: Sequence[int], aspect_ratios: Sequence[float]) -> bool:
    """Says whether width / height of a frame [height, width, ...] is one of `aspect_ratios`."""
    actual = shape[1] / shape[0]
    return any(math.isclose(actual, x, rel_tol=ASPECT_TOLERANCE) for x in aspect_ratios)


def _infer_pixel_range(subject: str, colors: np.ndarray, usage: str) -> PixelRange:
    if colors.dtype == np.uint8:
        return 0.0, 255.0
    if colors.dtype.kind in "bf" and is_within_range(colors, (0.0, 1.0)):
        return 0.0, 1.0
    minimum, maximum = float(colors.min()), float(colors.max())
    # Fractional values are also what a depth map in meters and a z-scored frame hold.
    is_bright = maximum > (64 if colors.shape[-1] == 1 else 16)
    is_8_bit = is_bright or (minimum >= 0 and np.array_equal(colors, np.rint(colors + 0.0)))
    if is_8_bit and is_within_range(colors, (0.0, 255.0)):
        return 0.0, 255.0
    raise InputError(
        f"{subject} is {colors.dtype} with values from {minimum:g} to {maximum:g}, which is "
        "neither the range 0 to 1 nor 0 to 255, so black and white are ambiguous. Give "
        f"{usage.format('pixel_range=(low, high)')}, such as (-1, 1) or the limits of a depth map."
    )
