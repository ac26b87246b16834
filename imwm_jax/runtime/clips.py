"""Clips of frames for the encoder, from a dataset that need not fit in memory."""

import itertools
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from imwm_jax.core import trees
from imwm_jax.core.errors import InputError
from imwm_jax.data.table import resized
from imwm_jax.data.windows import Windows, windows
from imwm_jax.runtime.corpus import Corpus

POOL_BYTES = 2**28
READ_BYTES = 2**25


class Clips:
    """Maps a training step to the pool of frames that it samples from.

    A pool holds strands: every `block`-th frame of an episode, which is all that a clip shows. It
    then spans `block` times as many episodes. The pools take turns, and cover every frame. The
    next one is read while this one is in use.
    """

    def __init__(self, corpus: Corpus, horizon: int, batch: int, seed: int) -> None:
        self._corpus, self._horizon = corpus, horizon
        block, size = corpus.config.block, corpus.config.image_size
        # A pool holds whole strands, so a recording that would not fit is cut into segments.
        segment_steps = max(POOL_BYTES // (6 * size * size * block), 1) * block
        strands = np.array(
            [
                (episode, start + phase, -(-(stop - start - phase) // block))
                for phase in range(block)
                for episode, length in zip(
                    corpus.train, corpus.dataset.lengths[corpus.train], strict=True
                )
                for start in range(0, length, segment_steps)
                for stop in [min(start + segment_steps + horizon * block, length)]
            ]
        )
        strands = strands[strands[:, 2] > horizon]
        if not len(strands):
            raise InputError(
                f"No episode has the {horizon * block} steps of a clip. Lower --block."
            )
        rng = np.random.default_rng(seed)
        if corpus.dataset.frames.chunked:  # A segment's strands stay together, to be read once.
            segments = np.unique(strands[:, :2] // [1, block], axis=0, return_inverse=True)[1]
            strands = strands[rng.permutation(len(strands))[segments.ravel()].argsort()]
        else:
            strands = rng.permutation(strands)
        count = -(-strands[:, 2].sum() * 3 * size * size // POOL_BYTES)
        self._pools = np.array_split(strands, min(count, len(strands)))
        self._rows = max(int(pool[:, 2].sum()) for pool in self._pools)
        self._turn = max(self._rows // batch, 1)
        self._reader = ThreadPoolExecutor(1)
        self._held: dict[int, Future[Windows]] = {}

    def __call__(self, step: int) -> Windows:
        now, then = ((step // self._turn + i) % len(self._pools) for i in (0, 1))
        self._held = {number: x for number, x in self._held.items() if number in (now, then)}
        for number in (now, then):
            if number not in self._held:
                self._held[number] = self._reader.submit(self.read, number)
        return self._held[now].result()

    def read(self, number: int) -> Windows:
        corpus, pool = self._corpus, self._pools[number]
        block, size = corpus.config.block, corpus.config.image_size
        # All pools are filled up to one size, so that they share a compilation.
        frames = _aligned((self._rows, size, size, 3))
        blocks = np.zeros((self._rows, block * corpus.space.size), np.float32)
        places = zip(pool, np.cumsum(pool[:, 2]) - pool[:, 2], strict=True)
        segments = itertools.groupby(places, key=lambda place: (place[0][0], place[0][1] // block))
        for (episode, _), group in segments:
            strands = {}
            for (_, start, count), first in group:
                strands[start] = frames[first : first + count]
                row = corpus.dataset.firsts[episode] + start
                taken = corpus.normalize_actions(
                    corpus.dataset.actions[row:][: (count - 1) * block]
                )
                blocks[first : first + count - 1] = taken.reshape(count - 1, -1)
            self._fill(episode, strands)
        clips = windows(frames, blocks, pool[:, 2], history=1, block=1, horizon=self._horizon)
        names = ["starts", "firsts", "lasts"]
        return clips.replace(**{x: trees.pad(getattr(clips, x), self._rows) for x in names})

    def _fill(self, episode: int, strands: dict[int, np.ndarray]) -> None:
        """Reads the frames of one segment into its strands, which are keyed by their first step."""
        data, block = self._corpus.dataset, self._corpus.config.block
        size, origin = self._corpus.config.image_size, min(strands) // block * block
        stop = max(start + (len(frames) - 1) * block + 1 for start, frames in strands.items())
        wanted = range(min(strands), stop, block if len(strands) == 1 else 1)
        count = max(READ_BYTES // int(np.prod(data.frames.shape[1:])), 1)
        for part in (wanted[i : i + count] for i in range(0, len(wanted), count)):
            read = data.read_frames(episode, slice(part.start, part.stop, part.step))
            for step, frame in zip(part, read, strict=True):
                if origin + step % block in strands:
                    strands[origin + step % block][(step - origin) // block] = resized(frame, size)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Returns uint8 zeros at an address from which JAX on a CPU takes them with no copy."""
    memory = np.zeros(np.prod(shape) + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][: np.prod(shape)].reshape(shape)
