"""The list of start and goal states that an evaluation runs, fixed before any planner acts."""

import dataclasses

import jax
import jax.numpy as jnp

from imwm_jax.core import keys, trees
from imwm_jax.core.errors import InputError, check_count, lookup
from imwm_jax.core.trees import Node
from imwm_jax.envs.base import Env
from imwm_jax.runtime.demonstrations import Episode, demonstrate

PATIENCE = 5000  # Demonstrations that may give no pair.


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Rules of an evaluation.

    Attributes:
        name: what results call it.
        keep_solved: whether a pair counts even though its start already meets the goal.
        goal_offset: the goal is the demonstration's state this many steps after the start. With
            None, it is one of the task's far goals, and an episode ends on meeting it.
        budget: steps in which the goal must be met once.
    """

    name: str
    keep_solved: bool
    goal_offset: int | None = 25
    budget: int = 50


PROTOCOLS = {
    "strict": Protocol("strict", False),
    "paper": Protocol("paper", True),
    "long": Protocol("long", False, None, 0),
}


def rules_of(env: Env | None, name: str | None, goal_offset: int | None = None) -> Protocol:
    """Returns the protocol `name`, by default the task's own. No `env` means Gymnasium."""
    rules = lookup("protocol", name or (env.protocol if env else "strict"), PROTOCOLS)
    if rules.goal_offset is None:
        if env is None or goal_offset is not None:
            raise InputError("The protocol long needs a built-in task, and takes no goal_offset.")
        return dataclasses.replace(rules, budget=env.far_budget)
    if goal_offset is None:
        return rules
    check_count("goal_offset", goal_offset, most=env.max_steps if env else 10_000)
    return dataclasses.replace(rules, goal_offset=goal_offset, budget=2 * goal_offset)


class Pairs(Node):
    """State vectors [episodes, state size]. Goal frame and success test both come from `goal`."""

    start: jax.Array
    goal: jax.Array


def draw_pairs(
    env: Env, protocol: Protocol, count: int, key: jax.Array, batch: int | None = None
) -> Pairs:
    """Draws one pair from each of as many fresh demonstrations as it takes.

    A start is drawn over the longest possible episode and dropped if this one is too short for it.
    All windows are then equally likely, as in the benchmark, yet pairs are independent, as an
    interval needs. A longer list begins with a shorter one, and `batch` changes none.
    """
    play_key, start_key = jax.random.split(key)
    found: list[Pairs] = []
    while sum(len(pairs.start) for pairs in found) < count:
        first = len(found) * (batch or env.batch)
        if protocol.goal_offset is None:
            drawn = _far(env, keys.numbered(start_key, first + jnp.arange(batch or env.batch)))
        else:
            drawn = _cut(protocol, env, demonstrate(env, play_key, first, batch), start_key, first)
        found.append(trees.take(*jax.device_get(drawn)))
        if first > PATIENCE and not any(len(pairs.start) for pairs in found):
            raise InputError("No demonstration gives an unsolved pair. Choose another goal_offset.")
    return trees.take(trees.gather(found), slice(count))


@jax.jit
def _far(env: Env, pair_keys: jax.Array) -> tuple[Pairs, jax.Array]:
    starts, goals = jax.vmap(env.far_pair)(pair_keys)
    solved = jax.vmap(lambda *ends: env.success(*map(env.from_vector, ends)))(starts, goals)
    return Pairs(starts, goals), ~solved


@jax.jit(static_argnums=0)
def _cut(
    protocol: Protocol, env: Env, episodes: Episode, key: jax.Array, first: int
) -> tuple[Pairs, jax.Array]:
    offset = protocol.goal_offset or 0

    def cut(key: jax.Array, episode: Episode) -> tuple[Pairs, jax.Array]:
        row = jax.random.randint(key, (), 0, env.max_steps - offset + 1)
        start, goal = episode.vectors[row], episode.vectors[row + offset]
        solved = env.success(env.from_vector(start), env.from_vector(goal))
        inside = row + offset <= episode.steps
        return Pairs(start, goal), inside & (protocol.keep_solved | ~solved)

    return jax.vmap(cut)(keys.numbered(key, first + jnp.arange(len(episodes.steps))), episodes)
