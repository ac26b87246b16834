"""Waypoints from demonstrations: by the nearest segment, or the shortest path over all."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from imwm_jax.core import batching
from imwm_jax.core.config import ModelConfig
from imwm_jax.core.trees import Node
from imwm_jax.models.bank import closest

SEGMENTS = 4096
SAMPLE = 30_000  # Latents among which the landmarks are chosen.
DETOUR = 1.1  # A way that is longer than this many straight lines bends.
LOOKAHEAD = 2  # A waypoint is as far as the fastest demonstrations get in this many blocks.


class Library(Node):
    """What the training episodes say about getting from anywhere to anywhere.

    Attributes:
        segments: [3, SEGMENTS, D] the start, the end and the first waypoint of stretches of them.
        landmarks: [M, D] latents that cover them evenly.
        lengths: [M, M] of the shortest way between landmarks, by demonstrated steps alone.
        reach: the distance to a waypoint, in the latent.
    """

    segments: jax.Array
    landmarks: jax.Array
    lengths: jax.Array
    reach: jax.Array

    @classmethod
    def blank(cls, config: ModelConfig) -> "Library":
        count, size = config.landmarks, config.latent_size
        segments, lengths = (jnp.zeros(x, "float16") for x in [(3, SEGMENTS, size), (count, count)])
        return cls(segments, jnp.zeros((count, size)), lengths, jnp.zeros(()))

    def along_segment(self, latent: jax.Array, goal: jax.Array) -> jax.Array:
        """Returns the waypoint of the one segment that starts and ends nearest to these."""
        starts, ends, waypoints = self.segments.astype("float32")
        number = closest(jnp.hstack([starts, ends]), jnp.concatenate([latent, goal]))
        arrives = (waypoints[number] == ends[number]).all()
        return jnp.where(arrives, goal, waypoints[number])

    def along_path(self, latent: jax.Array, goal: jax.Array) -> jax.Array:
        """Returns the landmark within reach from which the way to the goal is shortest.

        One round a corner is left out, as a local search would head for it through the wall.
        """
        here, there = closest(self.landmarks, latent), closest(self.landmarks, goal)
        straight = jnp.linalg.norm(self.landmarks - self.landmarks[here], axis=1)
        near = self.lengths[here] <= jnp.minimum(self.reach, DETOUR * straight)
        best = jnp.where(near, self.lengths[:, there], jnp.inf).argmin()
        return jnp.where(near[there], goal, self.landmarks[best])


def library(
    latents: np.ndarray, lengths: np.ndarray, config: ModelConfig, rng: np.random.Generator
) -> Library:
    """Builds it from `latents` [rows, D] of episodes of `lengths` rows, which lie end to end."""
    left = np.repeat(np.cumsum(lengths) - 1, lengths) - np.arange(len(latents))
    rows = np.flatnonzero(left >= config.block)
    strides = np.linalg.norm(latents[rows + config.block] - latents[rows], axis=1)
    reach = LOOKAHEAD * np.quantile(strides, 0.99)

    landmarks = _spread_out(rng.choice(latents, SAMPLE), config.landmarks)
    cells, rows = np.asarray(_cells(landmarks, latents)), np.flatnonzero(left > 0)
    a, b = np.unique(np.stack([cells[rows], cells[rows + 1]]), axis=1)
    gaps = np.linalg.norm(landmarks[a] - landmarks[b], axis=1)
    graph = sparse.csr_array((gaps + 1e-6, (a, b)), shape=(len(landmarks),) * 2)
    # A landmark that cannot be both reached and left, such as a start, gives way to one that can.
    parts = csgraph.connected_components(graph, connection="strong")[1]
    main = parts == np.bincount(parts).argmax()
    kept = np.where(main, np.arange(len(main)), main.argmax())
    ways = np.minimum(csgraph.shortest_path(graph)[kept][:, kept], np.finfo(np.float16).max)
    reach = max(reach, 1.01 * gaps.max())  # Or a waypoint could never pass the longest edge.

    segments = _segments(latents, rng.choice(rows, SEGMENTS), left, reach / LOOKAHEAD, rng)
    arrays = np.float16(segments), landmarks[kept], np.float16(ways), np.float32(reach)
    return Library(*jax.device_put(arrays))


def _spread_out(latents: np.ndarray, count: int) -> np.ndarray:
    """Takes each time the latent that is farthest from those taken."""
    chosen, gaps = [], np.full(len(latents), np.inf)
    for _ in range(count):
        chosen.append(latents[gaps.argmax()])
        gaps = np.minimum(gaps, np.sum((latents - chosen[-1]) ** 2, axis=1))
    return np.stack(chosen)


@jax.jit
def _cells(landmarks: jax.Array, latents: jax.Array) -> jax.Array:
    return batching.mapped(lambda latent: closest(landmarks, latent), latents, 1024)


def _segments(
    latents: np.ndarray,
    starts: np.ndarray,
    left: np.ndarray,
    reach: float,
    rng: np.random.Generator,
) -> np.ndarray:
    # Half of them run to their episode's end, which is where a demonstrator was heading.
    spans = np.minimum(rng.integers(1, 2 * left[starts] + 1), left[starts])
    waypoints = []
    for start, span in zip(starts, spans, strict=True):
        beyond = np.linalg.norm(latents[start : start + span + 1] - latents[start], axis=1) > reach
        waypoints.append(start + (beyond.argmax() if beyond.any() else span))
    return latents[[starts, starts + spans, waypoints], :]
