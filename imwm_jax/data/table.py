"""What a reader makes of a file: named columns with a row for each step, not yet checked."""

import dataclasses
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from PIL import Image

from imwm_jax.core.errors import InputError
from imwm_jax.core.frames import MAX_FRAME_SIDE
from imwm_jax.data.files import ContentError, reading

MAX_VALUES = 2**30  # Of a column that is read whole: 4 GiB of float32.
MAX_CHUNK_VALUES = 2**28  # Of a chunk or row group, which is decoded at once.

Read = Callable[[range], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Column:
    """An array that stays in its file.

    Attributes:
        shape: as the file declares it, rows first.
        dtype: of the values.
        read: returns the values of an ascending, non-empty range of rows.
        chunked: whether reading a row decodes its neighbours too, as in a video.
        fault: why it cannot be read. That matters only if it is used.
        is_image: whether it may hold frames whatever its shape, as an unreadable video does.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Read
    chunked: bool = False
    fault: InputError | None = None
    is_image: bool = False

    @classmethod
    def from_fault(cls, fault: InputError, is_image: bool = False) -> "Column":
        """Returns a column that raises `fault` when it is used."""

        def read(rows: range) -> np.ndarray:
            raise fault

        return cls((0,), np.dtype(np.float32), read, fault=fault, is_image=is_image)

    @classmethod
    def probed(cls, rows: int, read: Read, chunked: bool = False) -> "Column":
        """Takes the shape and type from the first row."""
        first = read(range(1))
        return cls((rows, *first.shape[1:]), first.dtype, read, chunked)


@dataclasses.dataclass(frozen=True)
class Conventions:
    """The user's arguments that settle an ambiguous column. See `load_dataset`."""

    pixel_range: Sequence[float] | None = None
    channel_axis: int | None = None
    continuous_actions: bool = False


@dataclasses.dataclass(frozen=True)
class Table:
    """Episodes in columns.

    Attributes:
        name: what messages call the file.
        format: what `imwm inspect` calls its layout.
        columns: by the names that the file gives them.
        lengths: [episodes] rows of each episode.
        action: the column of actions.
        states: the columns that make up the state, unless the user names others.
        offsets: [episodes] first rows, if episodes need not lie end to end.
        task: the task that produced it, if known.
        bounds: the action box (low, high), if known.
        fps: steps a second, if known.
        source_frame_size: (height, width) of the frames before `collect` resized them to a square;
            () if it did so without recording that, and None if it did not.
        omitted_entries: the entries of a structured observation that `states` excludes.
        conventions: how to interpret ambiguous columns.
    """

    name: str
    format: str
    columns: Mapping[str, Column]
    lengths: np.ndarray
    action: str
    states: Sequence[str]
    offsets: np.ndarray | None = None
    task: str | None = None
    bounds: tuple[np.ndarray, np.ndarray] | None = None
    fps: float | None = None
    source_frame_size: tuple[int, ...] | None = None
    omitted_entries: Sequence[str] = ()
    conventions: Conventions = Conventions()


def find(name: object, columns: Mapping[str, Column], column: str) -> Column:
    if column not in columns:
        raise InputError(
            f"{name} has no column {column!r}; it has {', '.join(columns) or 'none'}. Add or "
            "rename a column, or choose among these with --observations."
        )
    if fault := columns[column].fault:
        raise fault
    return columns[column]


def whole(name: object, columns: Mapping[str, Column], column: str) -> np.ndarray:
    """Reads a column of numbers into memory, unless it declares too many."""
    source = find(name, columns, column)
    description = f"{name}: column {column!r} is {source.dtype} {list(source.shape)}"
    if source.dtype.kind not in "biuf" or not source.shape or not all(source.shape):
        raise InputError(f"{description}. Store at least one row of numbers in it.")
    if math.prod(source.shape) > MAX_VALUES:
        raise InputError(
            f"{description}, but a column may hold at most {MAX_VALUES} values. Split the dataset."
        )
    return checked(name, column, source, range(source.shape[0]))


def checked(name: object, column: str, source: Column, rows: range) -> np.ndarray:
    """Reads `rows`, and makes sure that they are what the column declared."""
    with reading(name, column):
        values, declared = source.read(rows), (len(rows), *source.shape[1:])
        if values.shape != declared:
            raise ContentError(
                f"has shape {list(values.shape)} from row {rows.start}, but the dataset declares "
                f"{list(declared)}. Store every row in the declared shape."
            )
        return values


def runs(name: object, columns: Mapping[str, Column], episode: str, step: str) -> np.ndarray:
    """Returns the episodes' lengths, from the columns that number each row's episode and step."""
    numbers = whole(name, columns, episode).ravel()
    firsts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
    jumps = np.diff(whole(name, columns, step).ravel()) != 1 if step in columns else np.zeros(0)
    if len(set(numbers[firsts])) < len(firsts) or not np.isin(1 + jumps.nonzero()[0], firsts).all():
        raise InputError(
            f"{name}: columns {episode!r} and {step!r} show rows that are missing or out of "
            "order. Sort the rows by episode and step, and leave out only whole episodes."
        )
    return np.diff(np.r_[firsts, len(numbers)])


def joined(sizes: Sequence[int], read: Callable[[int, range], np.ndarray]) -> Read:
    """Reads across parts of `sizes` rows that lie end to end, given `read(part, its rows)`."""
    edges = np.r_[0, np.cumsum(sizes)]

    def across(rows: range) -> np.ndarray:
        parts = []
        while rows:
            part = int(np.searchsorted(edges, rows.start, side="right")) - 1
            first, end = int(edges[part]), int(edges[part + 1])
            inside = range(rows.start - first, min(rows.stop, end) - first, rows.step)
            parts.append(read(part, inside))
            rows = rows[len(inside) :]
        return stack_rows(parts)

    return across


def stack_rows(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenates `parts` along the row axis."""
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ContentError(f"has rows of the shapes {sorted(shapes)}. Store all rows in one shape.")
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def as_slice(rows: range) -> slice:
    return slice(rows.start, rows.stop, rows.step)


def decoded(images: Iterable[bytes | None]) -> np.ndarray:
    """Returns encoded `images` as uint8 [N, height, width, 3], or [N, height, width] if deeper."""
    frames = []
    for content in images:
        if content is None:
            raise ContentError("has a row without image bytes. Embed every image in the table.")
        try:
            image = Image.open(io.BytesIO(content), formats=["JPEG", "PNG", "TIFF", "WEBP", "BMP"])
        except Image.UnidentifiedImageError as error:
            raise ContentError(
                f"has a row that starts with {content[:8]!r}, which is not a JPEG, PNG, TIFF, WebP "
                "or BMP image. Store the frames in one of those formats."
            ) from error
        with image:
            check_side(*image.size)
            is_deep = image.mode.startswith(("I", "F"))  # Converting would clip these at 255.
            frames.append(np.asarray(image if is_deep else image.convert("RGB"))[None])
    return stack_rows(frames)


def resized(frame: np.ndarray, size: int) -> np.ndarray:
    """Returns uint8 [size, size, 3], filtered as the encoders' own resizing is."""
    if frame.shape[:2] == (size, size):
        return frame
    return np.asarray(Image.fromarray(frame).resize((size, size), Image.Resampling.BILINEAR))


def check_side(*sides: int) -> None:
    if max(sides) > MAX_FRAME_SIDE:
        raise ContentError(
            f"has frames of {list(sides)} pixels, but a side may have at most {MAX_FRAME_SIDE}. "
            "Resize them."
        )


def check_chunk_size(kind: str, value_count: int) -> None:
    if value_count > MAX_CHUNK_VALUES:
        raise ContentError(
            f"has {kind} of {value_count} values, but at most {MAX_CHUNK_VALUES} are decoded at "
            "once. Write it again in smaller parts."
        )
