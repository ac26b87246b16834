"""Frames of an MP4 file, by their presentation times."""

import threading
import weakref
from pathlib import Path

import numpy as np

from imwm_jax.core.errors import optional
from imwm_jax.data.files import ContentError, read_header
from imwm_jax.data.table import check_side

OTHER_CONTAINERS = {b"\x1a\x45\xdf\xa3": "Matroska or WebM", b"RIFF": "AVI"}


class Video:
    """An open MP4 file. Opening parses the index of all its frames, so reuse the object."""

    def __init__(self, path: Path) -> None:
        if container := OTHER_CONTAINERS.get(read_header(path)[:4]):
            raise ContentError(f"is {container}, but only MP4 is read. Convert it with ffmpeg.")
        file = path.open("rb")
        weakref.finalize(self, file.close)
        # With its format named, a file cannot pose as a playlist that opens other files.
        self._container = optional("av", "data").open(file, format="mp4")
        self._stream, self._lock = self._container.streams.video[0], threading.Lock()
        weakref.finalize(self, self._container.close)
        check_side(self._stream.codec_context.width, self._stream.codec_context.height)

    def read_times(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ascending times in seconds of all frames and of keyframes.

        Call it before `read_frames`. It decodes nothing.
        """
        with self._lock:
            packets = [
                (self._to_seconds(packet.pts), packet.is_keyframe, packet.is_discard)
                for packet in self._container.demux(self._stream)
                if packet.pts is not None
            ]
        times = [time for time, _, is_discarded in packets if not is_discarded]
        return np.sort(times), np.sort([time for time, is_keyframe, _ in packets if is_keyframe])

    def read_frames(self, times: np.ndarray, keyframe_times: np.ndarray) -> np.ndarray:
        """Returns uint8 [N, height, width, 3] at ascending `times`, each from `read_times`."""
        frames: list[np.ndarray] = []
        # In an open group of pictures, as HEVC writes, a seek to a frame just before a keyframe
        # lands on that keyframe. So seek to the keyframe that precedes it in presentation order.
        keyframe_index = np.searchsorted(keyframe_times, times[0], side="right") - 1
        keyframe_time = keyframe_times[max(int(keyframe_index), 0)]
        with self._lock:
            self._container.seek(round(keyframe_time / self._stream.time_base), stream=self._stream)
            for frame in self._container.decode(self._stream):
                time = self._to_seconds(frame.pts)
                while len(frames) < len(times) and times[len(frames)] == time:
                    frames.append(frame.to_ndarray(format="rgb24"))
                if len(frames) == len(times):
                    return np.stack(frames)
                if time > times[len(frames)]:
                    break
        raise ValueError(f"its frame at {times[len(frames)]:.3f} s cannot be decoded")

    def _to_seconds(self, timestamp: int) -> float:
        return timestamp * float(self._stream.time_base)
