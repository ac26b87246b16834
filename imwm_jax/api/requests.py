"""Refuses a bad request for an evaluation, before any time is spent on it."""

from collections.abc import Collection, Mapping, Sequence

from imwm_jax.core.errors import InputError, check_count, lookup

MAX_EPISODES = 100_000


def check_task(trained_task: str | None, task: object) -> None:
    """Refuses a built-in `task` other than the one that a checkpoint was trained on."""
    if isinstance(task, str) and trained_task not in (None, task):
        raise InputError(
            f"task={task!r} differs from the checkpoint's task={trained_task!r}, whose scene and "
            f"dynamics are all that its model knows. Omit task, or train on {task}."
        )


def check_request(
    planners: Sequence[str] | Mapping | None,
    episodes: int,
    known: Collection[str],
    reserved: Collection[str] | None = None,
) -> None:
    """`planners` are `known` names, or a mapping, if it is said which labels are `reserved`."""
    own = isinstance(planners, Mapping)
    if planners is not None and (
        isinstance(planners, str) or not planners or (own and not reserved)
    ):
        raise InputError(
            f"planners must list names among {', '.join(known)}, got {planners!r:.80}."
        )
    for name in planners or []:
        if not own:
            lookup("planner", name, dict.fromkeys(known))
        elif name in (reserved or []):
            raise InputError(f"The label {name!r} belongs to the floors or the oracle. Change it.")
    check_count("episodes", episodes, most=MAX_EPISODES)
