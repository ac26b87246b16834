"""The latents of a whole dataset. Frames stream through a frozen encoder once, into a cache."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from imwm_jax.core import devices, trees
from imwm_jax.core.files import staged
from imwm_jax.data.dataset import Dataset
from imwm_jax.data.table import reading
from imwm_jax.models.encoder import Encoder
from imwm_jax.runtime import store
from imwm_jax.runtime.progress import progress

BATCH_BYTES = 2**21  # Of frames encoded at a time.
SHARD_ROWS = 2**14  # A stopped job loses at most about this many frames of work.


def encode(dataset: Dataset, encoder: Encoder, cache: Path) -> np.ndarray:
    """Returns [rows, D] for all episodes, in their order. `cache` keeps them for the next call."""
    if dataset.camera is None:
        return np.asarray(jax.jit(jax.vmap(Encoder.__call__, (None, 0)))(encoder, dataset.states))
    run = trees.stepper(_encode, devices.copied(encoder))
    frame_bytes = int(np.prod(dataset.frames.shape[1:]))
    count = max(1, BATCH_BYTES // frame_bytes) * jax.device_count()
    folder = cache / f"{dataset.digest[:16]}-{store.digest(encoder)[:16]}"
    latents = np.empty((len(dataset.actions), len(encoder.centre)), np.float32)
    cuts = np.flatnonzero(np.diff(dataset.firsts // SHARD_ROWS)) + 1

    with progress("encode", len(latents), "frame") as bar:
        for episodes in np.split(np.arange(len(dataset.lengths)), cuts):
            first, path = dataset.firsts[episodes[0]], folder / f"{episodes[0]}.npy"
            shard = latents[first : first + dataset.lengths[episodes].sum()]
            is_cached = path.exists()
            # Encoding is collective, so all hosts skip a shard or none does.
            if multihost_utils.process_allgather(np.array(is_cached)).all():
                with reading(path):
                    shard[:] = np.load(path)
                bar.update(len(shard))
                continue
            for number, frames in enumerate(_batches(_ahead(dataset.pieces(episodes)), count)):
                rows = slice(number * count, number * count + len(frames))
                seen = {"pixels": frames, "state": dataset.states[first:][rows]}
                if len(frames) < count:
                    seen = {name: trees.pad(x, count) for name, x in seen.items()}
                shard[rows] = np.asarray(run(seen))[: len(frames)]
                bar.update(len(frames))
            if not is_cached:  # Each host may have a cache of its own.
                buffer = io.BytesIO()  # NumPy's own write does not say that the disk is full.
                np.save(buffer, shard)
                with staged(path) as draft:
                    draft.write_bytes(buffer.getbuffer())
    return latents


def _encode(encoder: Encoder, observations: dict[str, jax.Array]) -> jax.Array:
    return devices.whole(jax.vmap(encoder)(devices.split(observations)))


def _ahead(pieces: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Reads the next piece while the last is in use."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, pieces, None)
        while (piece := coming.result()) is not None:
            coming = reader.submit(next, pieces, None)
            yield piece


def _batches(pieces: Iterable[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Yields the rows of `pieces`, `count` at a time, and then those that are left."""
    waiting: list[np.ndarray] = []
    for piece in pieces:
        while len(piece):
            missing = count - sum(map(len, waiting))
            waiting.append(piece[:missing])
            piece = piece[missing:]
            if len(waiting[-1]) == missing:
                yield np.concatenate(waiting) if len(waiting) > 1 else waiting[0]
                waiting = []
    if waiting:
        yield np.concatenate(waiting)
