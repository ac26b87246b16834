"""Which entries of a structured observation form the state, in readers and in Gymnasium."""

import re
from collections.abc import Sequence

MAIN_ENTRIES = ("state", "observation")
ACHIEVED_GOAL = "achieved_goal"
GOAL_WORDS = {"goal", "goals", "desired", "target", "targets"}


def is_goal_entry(name: str) -> bool:
    """Says whether `name` denotes where the demonstrator was heading, not where it was."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)}
    return "achieved" not in words and not words.isdisjoint(GOAL_WORDS)


def select_state_entries(names: Sequence[str], prefix: str = "") -> list[str]:
    """Returns the entry `state` or `observation` with `achieved_goal`, or else all entries.

    Goal entries are excluded: a planner cannot move them, and a policy would copy from them.

    Args:
        names: the entries that are not frames. "/" separates the keys of a nested entry.
        prefix: what precedes the top-level key in each name.
    """
    candidates = [name for name in names if not is_goal_entry(name.removeprefix(prefix))]

    def get_leaves(key: str) -> list[str]:
        return [name for name in candidates if name.removeprefix(prefix).split("/")[0] == key]

    for key in MAIN_ENTRIES:
        if leaves := get_leaves(key):
            return leaves + get_leaves(ACHIEVED_GOAL)
    return candidates
