"""Rounds of collection, in which a planner gathers data on its own model's mistakes."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from imwm_jax.core import devices
from imwm_jax.core.captures import digest_captures
from imwm_jax.core.errors import InputError, check_count
from imwm_jax.core.files import staged, write_json
from imwm_jax.core.rows import count_rows
from imwm_jax.core.trees import PyTree, gather
from imwm_jax.data.table import reading
from imwm_jax.runtime.folders import lock_directory

Columns = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Round:
    """The `data` that one round added, and the `model` trained on that and all before it."""

    data: Columns
    model: PyTree


def learn_in_rounds(
    collect: Callable[[PyTree, int], Columns],
    train: Callable[[Columns, int], PyTree],
    rounds: int = 2,
    folder: str | Path | None = None,
) -> list[Round]:
    """Collects and trains in turn. A search finds where a model is too hopeful; this corrects it.

    Args:
        collect: (the last model, the round from 1) -> a dict of arrays with one row an example.
            In the first round the model is None.
        train: (the rows of all rounds so far, the round) -> a model.
        rounds: how many.
        folder: if given, keeps each round's data, which a later call uses and does not collect.
            It is refused if the code of `collect` or `train`, or a value that they read, differs.
    """
    done: list[Round] = []
    directory = None if folder is None else Path(folder).expanduser()

    def digest_settings(number: int) -> dict[str, str]:
        if directory is None:
            return {}
        # Only later rounds collect with a trained model.
        return digest_captures("collect", collect) | (
            digest_captures("train", train) if number > 1 else {}
        )

    initial = digest_settings(check_count("rounds", rounds))
    with contextlib.nullcontext() if directory is None else lock_directory(directory):
        for number in range(1, rounds + 1):
            path = directory and directory / f"round_{number}.npz"
            if path is not None and path.exists():
                _check_settings(path, initial)
                with reading(path), np.load(path) as stored:
                    data = dict(stored)
            else:
                data = _checked(collect(done[-1].model if done else None, number), done)
                if path is not None:
                    settings = _select_unchanged(initial, digest_settings(number))
                    devices.once(functools.partial(_write, path, data, settings))
            done.append(Round(data, train(gather([*(x.data for x in done), data]), number)))
    return done


def _select_unchanged(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    """A value that the functions themselves change, such as a log, is no setting."""
    changed = tuple(f"{name}." for name in after if before.get(name) != after[name])
    return {name: x for name, x in after.items() if not f"{name}.".startswith(changed)}


def _check_settings(path: Path, actual: Mapping[str, str]) -> None:
    record = path.with_suffix(".json")
    if not record.exists():
        return
    with reading(record):
        expected = json.loads(record.read_bytes())
    if changed := [name for name in expected if actual.get(name) != expected[name]]:
        raise InputError(
            f"{path} was collected with other code or values of {', '.join(changed[:4])}. Give "
            f"another folder, or delete {record.name} there to use that data nevertheless."
        )


def _write(path: Path, data: Columns, settings: Mapping[str, str]) -> None:
    write_json(path.with_suffix(".json"), settings)  # First, so that no data is without it.
    with staged(path) as draft:
        np.savez(draft, **data)  # type: ignore[arg-type]


def _checked(data: Columns, done: list[Round]) -> dict[str, np.ndarray]:
    if not isinstance(data, Mapping):
        raise InputError(f"collect must return a dict of arrays, got {type(data).__name__}.")
    columns = {name: np.asarray(column) for name, column in data.items()}
    count_rows("The arrays that collect returns", columns)
    shapes = [{k: v.shape[1:] for k, v in x.items()} for x in (columns, *(x.data for x in done))]
    if shapes[0] != shapes[-1]:
        raise InputError(f"collect returned rows of shapes {shapes[-1]}, and now {shapes[0]}.")
    return columns
