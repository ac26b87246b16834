"""A predictor's rollouts on fresh demonstrations, against what really happened."""

import dataclasses

import jax
import numpy as np
from scipy.spatial.distance import cdist

from imwm_jax.core import batching, trees
from imwm_jax.core.errors import InputError
from imwm_jax.data.windows import windows
from imwm_jax.envs.base import Env
from imwm_jax.models.model import Model
from imwm_jax.planning.simulated import observe
from imwm_jax.runtime.demonstrations import demonstrate, render

ROWS = 12_000
WINDOWS = 512
SHOWN = 4
FRAME_SIZE = 96


@dataclasses.dataclass(frozen=True)
class Sample:
    """Fresh demonstrations, end to end.

    Attributes:
        vectors: [rows, state size].
        latents: [rows, D].
        actions: [rows, A].
        episodes: [rows] the number of each row's episode.
    """

    vectors: np.ndarray
    latents: np.ndarray
    actions: np.ndarray
    episodes: np.ndarray


def sample(env: Env, model: Model, key: jax.Array) -> Sample:
    parts: list[tuple] = []
    while sum(len(part[0]) for part in parts) < ROWS:
        first = len(parts) * env.batch
        played = jax.device_get(demonstrate(env, key, first))
        kept = np.arange(env.max_steps + 1) <= played.steps[:, None]
        parts.append((played.vectors[kept], played.actions[kept], first + kept.nonzero()[0]))
    vectors, actions, episodes = trees.take(trees.gather(parts), slice(ROWS))
    latents = np.nan_to_num(_encode(env, model, vectors), posinf=0, neginf=0)  # Shows as collapse.
    return Sample(vectors, latents, actions, episodes)


def imagine(env: Env, model: Model, data: Sample, key: jax.Array) -> tuple[dict, list[np.ndarray]]:
    """Returns the squared error after each block, and pictures of a few rollouts.

    A picture has the real frames above. Below is, for each imagined latent, the frame of another
    episode whose latent is nearest.
    """
    config, space = model.config, jax.device_get(model.space)
    shape, lengths = (config.history, config.block, config.horizon), np.bincount(data.episodes)
    actions = (data.actions - space.mean) / space.deviation
    numbered = windows(np.arange(ROWS), actions, lengths, *shape)
    if not len(numbered.starts):
        raise InputError("The task's episodes are shorter than this model's plans.")
    drawn = numbered.sample(key, WINDOWS, forget=0.0)
    rows = np.hstack([drawn.context.latents[:, -1:], drawn.future])
    context = drawn.context.replace(latents=data.latents[drawn.context.latents])
    imagined = np.asarray(_rollouts(model, context, drawn.blocks))

    now, real = data.latents[rows[:, :1]], data.latents[rows[:, 1:]]
    errors = {
        "steps": (config.block * np.arange(1, config.horizon + 1)).tolist(),
        "predictor": np.mean((imagined - real) ** 2, axis=(0, 2)).tolist(),
        "copy_last": np.mean((now - real) ** 2, axis=(0, 2)).tolist(),
    }
    pictures = []
    for own, latents in zip(rows[:SHOWN], imagined, strict=False):
        others = np.flatnonzero(data.episodes != data.episodes[own[0]])
        nearest = others[cdist(latents, data.latents[others]).argmin(axis=1)]
        frames = np.asarray(render(env, data.vectors[np.r_[own, own[0], nearest]], FRAME_SIZE))
        framed = np.pad(frames, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=160)
        pictures.append(np.vstack([np.hstack([*row]) for row in np.split(framed, 2)]))
    return errors, pictures


@jax.jit
def _encode(env: Env, model: Model, vectors: jax.Array) -> jax.Array:
    return batching.mapped(lambda x: observe(env, model.encoder, env.from_vector(x)), vectors, 32)


@jax.jit
def _rollouts(model: Model, contexts: object, blocks: jax.Array) -> jax.Array:
    return jax.vmap(model.predictor.rollout)(contexts, blocks)  # type: ignore[arg-type]
