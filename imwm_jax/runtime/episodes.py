"""The episode runner: render, encode, plan, step and score as one compiled program."""

import dataclasses
import functools
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from imwm_jax.control.base import Controller
from imwm_jax.control.loop import Carry, roll
from imwm_jax.core import batching, devices, keys, trees
from imwm_jax.core.trees import Node, PyTree
from imwm_jax.envs.base import Env, State
from imwm_jax.models.encoder import Encoder
from imwm_jax.planning.simulated import observe
from imwm_jax.runtime.pairs import Pairs, Protocol
from imwm_jax.runtime.progress import progress

STRETCH = 50  # Steps in one call. Budgets that are multiples of it share a compilation.


class Trace(Node):
    """What happened after each step.

    Attributes:
        vectors: [episodes, budget, state size].
        hits: [episodes, budget] whether the goal was met.
        distances: [episodes, budget] to the goal.
    """

    vectors: jax.Array
    hits: jax.Array
    distances: jax.Array


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A trace on the host, with the seconds spent on compiling and on running."""

    trace: Trace
    compile_seconds: float
    run_seconds: float


def perceive(env: Env, encoder: Encoder | None, state: State) -> PyTree:
    """Returns what a controller is given. With no encoder, that is the true state."""
    return state if encoder is None else observe(env, encoder, state)


@jax.jit
def perceived(env: Env, encoder: Encoder | None, pairs: Pairs) -> Pairs:
    """Returns what a controller is given of each start and goal."""
    vectors = jnp.concatenate([pairs.start, pairs.goal])
    seen = batching.mapped(lambda x: perceive(env, encoder, env.from_vector(x)), vectors, 32)
    return Pairs(*(trees.take(seen, x) for x in np.split(np.arange(len(vectors)), 2)))


@jax.jit
def begin(env: Env, controller: Controller, starts: jax.Array, features: PyTree) -> Carry:
    return jax.vmap(lambda x, y: Carry(env.from_vector(x), y, controller.init(y)))(starts, features)


@jax.jit
def play_pairs(
    env: Env, encoder: Encoder | None, controller: Controller, batch: tuple, clocks: jax.Array
) -> tuple[Carry, Trace]:
    """Plays a `batch` of keys, carries, goal vectors and goal features, with no host transfer."""
    see = functools.partial(perceive, env, encoder)

    def episode(key: jax.Array, carry: Carry, vector: jax.Array, seen: PyTree) -> tuple:
        carry, played = roll(env, controller, see, key, carry, seen, clocks)
        goal = env.from_vector(vector)
        return carry, jax.vmap(
            lambda x: Trace(env.to_vector(x), env.success(x, goal), env.distance(x, goal))
        )(played.states)

    return devices.whole(jax.vmap(episode)(*devices.split(batch)))


def run(
    name: str,
    env: Env,
    encoder: Encoder | None,
    controller: Controller,
    pairs: Pairs,
    seen: Pairs,
    rules: Protocol,
    key: jax.Array,
    batch: int,
) -> Outcome:
    """Plays all pairs, `batch` at a time on each device. Keys depend on an episode's number.

    Episodes are played a stretch at a time. Those that have met a far goal leave the batches.
    """
    batch *= jax.device_count()
    count, fixed = len(pairs.start), devices.copied((env, encoder, controller))
    far = rules.goal_offset is None
    stretch = rules.budget if rules.budget % STRETCH else STRETCH
    carry = jax.tree.map(np.array, begin(env, controller, pairs.start, seen.start))

    def arguments(numbers: np.ndarray, first: int) -> tuple:
        numbers = trees.pad(numbers, batch)
        rows = trees.take((carry, pairs.goal, seen.goal), numbers)
        return *fixed, (keys.numbered(key, numbers), *rows), np.arange(first, first + stretch)

    began, going = time.perf_counter(), np.arange(count)
    compiled = play_pairs.lower(*arguments(going, 0)).compile()
    ready, shape = time.perf_counter(), (count, rules.budget)
    vectors = np.zeros((*shape, env.state_size), np.float32)
    trace: Any = Trace(vectors, np.zeros(shape, bool), np.zeros(shape, np.float32))  # type: ignore[arg-type]
    with progress(name, count * rules.budget, "step") as bar:
        for first in range(0, rules.budget, stretch):
            for numbers in (going[i : i + batch] for i in range(0, len(going), batch)):
                after, part = jax.device_get(compiled(*arguments(numbers, first)))
                _put(carry, numbers, after)
                _put(trees.take(trace, np.s_[:, first : first + stretch]), numbers, part)
                bar.update(len(numbers) * stretch)
            bar.update((count - len(going)) * stretch)
            going = going[~trace.hits[going].any(axis=1)] if far else going
    if far:  # What follows the first success repeats it.
        last = np.where(trace.hits.any(axis=1), trace.hits.argmax(axis=1), rules.budget)
        steps = np.minimum(np.arange(rules.budget), last[:, None])
        trace = trees.take(trace, (np.arange(count)[:, None], steps))
    return Outcome(trace, ready - began, time.perf_counter() - ready)


def _put(into: PyTree, rows: np.ndarray, values: PyTree) -> None:
    for array, new in zip(jax.tree.leaves(into), jax.tree.leaves(values), strict=True):
        array[rows] = new[: len(rows)]


def batch_size(episodes: int, problems: int) -> int:
    """Returns equal batches for one device that can plan `problems` at a time."""
    share = -(-episodes // jax.device_count())
    most = min(max(problems, 1), 64 if devices.on_cpu() else 1024)
    return -(-share // -(-share // most))
