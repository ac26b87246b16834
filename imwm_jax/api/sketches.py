"""Pictures of waypoints, subgoals and the diffusion model's samples, drawn over the scene."""

from collections.abc import Callable, Collection, Mapping

import jax
import numpy as np

from imwm_jax import methods
from imwm_jax.core import trees
from imwm_jax.envs.base import Env
from imwm_jax.models.bank import closest
from imwm_jax.models.library import Library
from imwm_jax.models.model import Model
from imwm_jax.runtime import imagination
from imwm_jax.runtime.demonstrations import render
from imwm_jax.runtime.episodes import perceived
from imwm_jax.runtime.pairs import Pairs

SHOWN, GHOSTS, SIZE = 4, 32, 160


def sketches(
    env: Env, model: Model, names: Collection[str], ends: Mapping[str, list]
) -> dict[str, list[np.ndarray]]:
    """Returns pictures by their title, for those planners among `names` that have subgoals."""
    key, chains = jax.random.key(0), {}
    if model.library is not None and {"fast", "waypoints"} & set(names):
        chains["Waypoints on the shortest path"] = _walk(model, Library.along_path)
    if model.library is not None and "segments" in names:
        chains["Waypoints of the nearest segments"] = _walk(model, Library.along_segment)
    if (diffusion := model.diffusion) is not None and "hierarchy" in names:
        high = methods.hierarchy.hierarchy(model).high.planner
        noise = jax.random.normal(key, (GHOSTS, model.config.latent_size))
        chains["The hierarchy's first plan"] = lambda x, y: high.rollout(x, high(key, x, y).actions)
        chains["Samples of the diffusion model"] = lambda x, _: jax.vmap(diffusion, (None, 0))(
            x, noise
        )
    if not chains:
        return {}

    pairs = Pairs(*(np.array(ends[x][:SHOWN], np.float32) for x in ("start", "goal")))  # type: ignore[arg-type]
    seen, known = perceived(env, model.encoder, pairs), imagination.sample(env, model, key)

    def draw(vectors: np.ndarray) -> np.ndarray:
        return np.asarray(render(env, trees.pad(vectors, GHOSTS), SIZE), np.float32)[: len(vectors)]

    empty = np.median(draw(known.vectors[:: len(known.vectors) // GHOSTS]), axis=0)

    def picture(start: np.ndarray, goal: np.ndarray, latents: jax.Array) -> np.ndarray:
        rows = np.unique(
            jax.vmap(closest, (None, 0))(jax.device_put(known.latents), latents[:GHOSTS])
        )
        (scene, target), changes = draw(np.stack([start, goal])), draw(known.vectors[rows]) - empty
        strongest = np.abs(changes).sum(axis=-1, keepdims=True).argmax(axis=0, keepdims=True)
        scene += 0.45 * np.take_along_axis(changes, strongest, axis=0)[0]
        return np.hstack([scene, target]).clip(0, 255).astype(np.uint8)

    return {
        title: list(
            map(picture, pairs.start, pairs.goal, jax.jit(jax.vmap(chain))(seen.start, seen.goal))
        )
        for title, chain in chains.items()
    }


def _walk(model: Model, waypoint: Callable) -> Callable:
    def chain(start: jax.Array, goal: jax.Array) -> jax.Array:
        return jax.lax.scan(
            lambda x, _: (waypoint(model.library, x, goal),) * 2, start, length=GHOSTS
        )[1]

    return chain
