"""LeRobot v2 and v3: numbers in Parquet, and frames in videos or in the same files."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from imwm_jax.core import frames
from imwm_jax.core.errors import InputError
from imwm_jax.data import arrow, video
from imwm_jax.data.files import ContentError, list_files, reading
from imwm_jax.data.table import Column, Table, as_slice, joined, runs, whole

INFO = "meta/info.json"
STATES = ("observation.state", "observation.environment_state")
Columns = Mapping[str, Column]


@dataclasses.dataclass(frozen=True)
class VideoSpan:
    """Where an episode's frames are: a file, and the interval [start, end) in seconds."""

    episode_index: int
    path: Path
    start: float = 0.0
    end: float = np.inf


def read(root: Path) -> Table:
    with reading(root / INFO):
        info = json.loads((root / INFO).read_bytes())
    version = _get_field(root, info, "codebase_version", str)
    if not version.startswith(("v2.", "v3.")):
        raise InputError(f"{root} is a LeRobot {version} dataset. Convert it to v2 or v3.")
    features = _get_field(root, info, "features", dict)
    kinds = {name: _get_field(root, x, "dtype", str, name) for name, x in features.items()}
    files = list_files(root / "data", ".parquet")
    if not files:
        raise InputError(f"{root} has no Parquet file in data/. Download the whole dataset.")
    stored = arrow.parquet_columns(
        root, files, lambda x: arrow.is_numeric(x.type) or kinds.get(x.name) == "image"
    )
    lengths = runs(root, stored, "episode_index", "frame_index")
    if lengths.sum() != info.get("total_frames", lengths.sum()):
        message = "%s: reading the %d episodes and %d rows in data/, though %s has total_frames=%s."
        logging.warning(message, root, len(lengths), lengths.sum(), INFO, info["total_frames"])

    def get_column(name: str) -> Column:
        try:
            if kinds.get(name) == "video":
                return _make_video_column(root, info, name, stored, lengths)
            if name not in stored:
                raise InputError(
                    f"{root}: {INFO} declares column {name!r}, but {files[0].name} has no such "
                    "numbers or images. Add it, or remove the feature."
                )
        except InputError as fault:
            return Column.from_fault(fault, is_image=kinds[name] in ("image", "video"))
        return stored[name]

    names = [name for name, kind in kinds.items() if kind not in ("string", "language", "audio")]
    columns = {name: get_column(name) for name in dict.fromkeys([*names, *stored])}
    states = [name for name in (*STATES, "observation.achieved_goal") if name in columns]
    action = "actions" if "actions" in columns and "action" not in columns else "action"  # openpi's
    fps = _get_field(root, info, "fps", int | float) if "fps" in info else None
    return Table(str(root), f"LeRobot {version}", columns, lengths, action, states, fps=fps)


def _get_field(root: Path, parent: Any, key: str, expected_type: Any, feature: str = "") -> Any:
    """Returns a required field of info.json, or of one of its features."""
    value = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(value, expected_type) or (isinstance(value, int | float) and not value > 0):
        field = f"{key!r} of feature {feature!r}" if feature else repr(key)
        problem = "is missing" if value is None else f"has the invalid value {value!r}"
        raise InputError(f"{root / INFO}: field {field} {problem}. Set it as LeRobot writes it.")
    return value


def _make_video_column(
    root: Path, info: dict, camera: str, stored: Columns, lengths: np.ndarray
) -> Column:
    firsts, period = np.cumsum(lengths) - lengths, 1 / _get_field(root, info, "fps", int | float)
    episode_indices = whole(root, stored, "episode_index").ravel()[firsts].tolist()
    spans = _locate_videos(root, info, camera, episode_indices)
    timestamps = np.split(whole(root, stored, "timestamp").ravel().astype(np.float64), firsts[1:])
    for span, row_count in zip(spans, lengths, strict=True):
        with reading(span.path, camera):
            _check_frame_count(span, np.rint((span.end - span.start) / period), row_count)

    # The shape is the declared one, so that a camera which nobody uses need not be downloaded.
    shape = _get_field(root, info["features"][camera], "shape", list, camera)
    axis = frames.infer_channel_axis(f"{root / INFO}: feature {camera!r}", shape, None)
    size = frames.get_frame_size(shape, axis)
    open_video = functools.lru_cache(maxsize=4)(video.Video)
    read_frame_times = functools.cache(lambda path: video.Video(path).read_times())

    @functools.cache
    def get_row_times(episode: int) -> np.ndarray:
        span = spans[episode]
        return _match_rows(span, read_frame_times(span.path)[0], timestamps[episode], period)

    def read_rows(episode: int, rows: range) -> np.ndarray:
        path = spans[episode].path
        with reading(path, camera):
            times = get_row_times(episode)[as_slice(rows)]
            values = open_video(path).read_frames(times, read_frame_times(path)[1])
            if values.shape[1:3] != size:
                raise ContentError(
                    f"has frames of {list(values.shape[1:])}, but {INFO} declares the shape "
                    f"{shape}. Correct it there."
                )
            return values

    read = joined(lengths.tolist(), read_rows)
    return Column((int(lengths.sum()), *size, 3), np.dtype(np.uint8), read, True, is_image=True)


def _match_rows(
    span: VideoSpan, frame_times: np.ndarray, timestamps: np.ndarray, period: float
) -> np.ndarray:
    """Returns [rows], the time of each row's frame among the `frame_times` of the whole file."""
    first, end = np.searchsorted(frame_times, [span.start - period / 2, span.end - period / 2])
    times = frame_times[first:end]
    _check_frame_count(span, len(times), len(timestamps))
    if len(times) == len(timestamps):  # Timestamps from a real clock drift against the frame rate.
        return times
    targets = span.start + timestamps
    nearest = times[np.searchsorted((times[1:] + times[:-1]) / 2, targets)]
    is_matched = (np.abs(nearest - targets) <= period / 2) & (
        np.diff(targets, prepend=-np.inf) >= 0
    )
    if not is_matched.all():
        raise ContentError(
            f"has {len(times)} frames for the {len(timestamps)} rows of episode "
            f"{span.episode_index}, and none in order at timestamp "
            f"{timestamps[is_matched.argmin()]:.3f} s. Store one frame for each row, or timestamps "
            "that count from the episode's first frame."
        )
    return nearest


def _check_frame_count(span: VideoSpan, frame_count: float, row_count: int) -> None:
    if frame_count < row_count:
        interval = f" from {span.start:.3f} s to to_timestamp={span.end:.3f} s"
        raise ContentError(
            f"has {frame_count:.0f} frames{interval if span.end < np.inf else ''}, but episode "
            f"{span.episode_index} has {row_count} rows. Encode its video again, or remove it."
        )


def _locate_videos(root: Path, info: dict, camera: str, episodes: list[int]) -> list[VideoSpan]:
    if info["codebase_version"].startswith("v2."):
        size = _get_field(root, info, "chunks_size", int)
        return [
            VideoSpan(x, _format_path(root, info, camera, episode_index=x, episode_chunk=x // size))
            for x in episodes
        ]
    directory, prefix = root / "meta/episodes", f"videos/{camera}/"
    if not (files := list_files(directory, ".parquet")):
        raise InputError(f"{directory} has no Parquet file. Download the whole dataset.")
    columns = arrow.parquet_columns(
        directory, files, lambda x: x.name == "episode_index" or x.name.startswith(prefix)
    )
    names = [
        "episode_index",
        *(prefix + x for x in ("chunk_index", "file_index", "from_timestamp")),
    ]
    fields = [whole(directory, columns, name).tolist() for name in names]
    has_ends = f"{prefix}to_timestamp" in columns
    ends = whole(directory, columns, f"{prefix}to_timestamp") if has_ends else None
    spans: dict[int, VideoSpan] = {}
    next_starts: dict[Path, float] = {}
    for row in np.argsort(fields[-1])[::-1]:
        episode, chunk_index, file_index, start = (values[row] for values in fields)
        path = _format_path(root, info, camera, chunk_index=chunk_index, file_index=file_index)
        end = next_starts.get(path, np.inf) if ends is None else float(ends[row])
        spans[episode], next_starts[path] = VideoSpan(episode, path, start, end), start
    if missing := [episode for episode in episodes if episode not in spans]:
        raise InputError(f"{directory} has no row for episode {missing[0]}. Download all of meta/.")
    return [spans[episode] for episode in episodes]


def _format_path(root: Path, info: dict, camera: str, **fields: int) -> Path:
    template = _get_field(root, info, "video_path", str)
    try:
        path = Path(template.replace("\\", "/").format(video_key=camera, **fields))
    except (LookupError, ValueError) as error:
        raise InputError(
            f"{root / INFO}: video_path={template!r} cannot be formatted ({error!r}). Use only "
            f"the fields video_key, {', '.join(fields)}."
        ) from error
    if path.is_absolute() or ".." in path.parts:
        raise InputError(
            f"{root / INFO}: video_path={template!r} lies outside the dataset. Make it relative."
        )
    return root / path
