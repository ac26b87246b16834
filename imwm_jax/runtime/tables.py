"""Clears tables of glasses: look, choose one push, simulate it, rack what has room."""

import dataclasses
import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from imwm_jax.core import keys
from imwm_jax.core.trees import Node, gather, take
from imwm_jax.envs import pushing, tableware
from imwm_jax.envs.tableware import PER_GLASS, PER_TABLE, SLOTS, Table
from imwm_jax.runtime.progress import progress
from imwm_jax.solvers.loop import Plan

# (key, the table as seen, the glasses [6] that may still be pushed) -> a glass and its plan.
Policy = Callable[[jax.Array, Table, jax.Array], tuple[jax.Array, Plan]]
CLEARED, TOPPLED, SPENT = "cleared", "toppled", "out of pushes"
BATCH, SLOW_BATCH = 200, 50  # Tables played side by side: in collection, and in evaluation.


class Pushes(Node):
    """N pushes: at which `table` and `turn`, what was `seen` and chosen, and what came of it."""

    table: np.ndarray
    turn: np.ndarray
    seen: Table
    glass: np.ndarray
    push: np.ndarray
    outcome: pushing.Outcome


@dataclasses.dataclass(frozen=True)
class Played:
    """Tables as they were laid and left, with why each ended, and the seconds spent choosing."""

    before: Table
    after: Table
    endings: list[str]
    pushes: Pushes
    seconds: float


def play(policy: Policy, seed: int, purpose: str, numbers: Sequence[int]) -> Played:
    """Plays the tables `numbers`. Each has its own glasses, noise and keys, whatever the policy.

    If the policy has no feasible push, the fallback is to leave the table as it stands.
    """
    randoms = [keys.generator(seed, purpose, number) for number in numbers]
    before = jax.tree.map(lambda *xs: np.stack(xs), *map(tableware.lay, randoms))
    noise = np.stack([x.standard_normal((PER_TABLE, SLOTS, 3), np.float32) for x in randoms], 1)
    tables, used = tableware.racked(before), np.zeros((len(numbers), SLOTS), int)
    endings, log, seconds = [""] * len(numbers), [], 0.0
    key = keys.stream(seed, purpose)
    # With no glass allowed this costs nothing, and it keeps compilation out of the seconds.
    jax.block_until_ready(_choose(policy, key, np.uint32(0), take(before, 0), used[0] < 0))

    for turn in range(PER_TABLE + 1):
        allowed = tables.present & (used < PER_GLASS) & (turn < PER_TABLE)
        seen = tableware.blurred(tables, noise[turn % PER_TABLE])
        glass, push = np.zeros(len(numbers), np.int32), np.zeros((len(numbers), 3), np.float32)
        for i in np.flatnonzero(np.equal(endings, "")).tolist():
            if not allowed[i].any():
                endings[i] = SPENT if tables.present[i].any() else CLEARED
                continue
            began, count = time.perf_counter(), np.uint32(numbers[i] * PER_TABLE + turn)
            glass[i], plan = jax.device_get(_choose(policy, key, count, take(seen, i), allowed[i]))
            seconds += time.perf_counter() - began
            push[i], endings[i] = plan.actions[0], " and ".join(plan.why())

        rows = np.flatnonzero(np.equal(endings, ""))
        aim = rows, glass[rows]
        strokes = tableware.stroke(seen.centres[aim], seen.radii[aim], push[rows])
        outcome = pushing.simulate(take(tables, rows), strokes)
        when = np.asarray(numbers)[rows], np.full(len(rows), turn)
        log.append(Pushes(*when, take(seen, rows), glass[rows], push[rows], outcome))
        used[aim] += 1
        centres = tables.centres.copy()
        centres[rows] += outcome.moves
        for i in rows[outcome.toppled]:
            endings[i] = TOPPLED
        # Nothing more is racked from a table on which a glass has fallen.
        tables, fallen = tables.replace(centres=centres), np.equal(endings, TOPPLED)[:, None]
        left = np.where(fallen, tables.present, tableware.racked(tables).present)
        tables = tables.replace(present=left)
    return Played(before, tables, endings, gather(log), seconds)


def play_many(name: str, policy: Policy, seed: int, purpose: str, count: int) -> Played:
    """Plays the first `count` tables, with a progress bar."""
    parts = []
    with progress(name, count, "table") as bar:
        for first in range(0, count, SLOW_BATCH):
            parts.append(play(policy, seed, purpose, range(count)[first : first + SLOW_BATCH]))
            bar.update(len(parts[-1].endings))
    before, after, pushes = gather([(x.before, x.after, x.pushes) for x in parts])
    endings = [ending for part in parts for ending in part.endings]
    return Played(before, after, endings, pushes, sum(part.seconds for part in parts))


def collect(name: str, policy: Policy, seed: int, count: int) -> dict[str, np.ndarray]:
    """Returns the `examples` of the first `count` pushes that are not blocked."""
    parts, found, size = [], 0, min(BATCH, count // 4 + 1)
    with progress(name, count, "push") as bar:
        while found < count:
            first = len(parts) * size
            pushes = play(policy, seed, f"collect/{name}", range(first, first + size)).pushes
            parts.append(take(pushes, np.flatnonzero(~pushes.outcome.blocked)[: count - found]))
            found += len(parts[-1].glass)
            bar.update(len(parts[-1].glass))
    return examples(gather(parts))


def examples(pushes: Pushes) -> dict[str, np.ndarray]:
    """Returns what a model learns from, with the pushed glass in the first slot."""
    slots = (
        np.arange(len(pushes.glass))[:, None],
        (np.arange(SLOTS) + pushes.glass[:, None]) % SLOTS,
    )
    seen, outcome = take(pushes.seen, slots), pushes.outcome
    rows = {name: getattr(seen, name) for name in ["centres", "sizes", "kinds", "present"]}
    return rows | {"push": pushes.push, "moves": outcome.moves[slots], "tilt": outcome.tilt}


@jax.jit
def _choose(
    policy: Policy, key: jax.Array, count: jax.Array, table: Table, allowed: jax.Array
) -> tuple[jax.Array, Plan]:
    return policy(jax.random.fold_in(key, count), table, allowed)
