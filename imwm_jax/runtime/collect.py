"""Writes demonstrations to a file."""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from imwm_jax import envs
from imwm_jax.core import devices, keys, trees
from imwm_jax.core.errors import InputError, check_count
from imwm_jax.data import hdf5
from imwm_jax.data.table import resized
from imwm_jax.envs.base import Env
from imwm_jax.render.canvas import MAX_SIZE
from imwm_jax.runtime.demonstrations import demonstrate, render
from imwm_jax.runtime.progress import progress

if TYPE_CHECKING:
    from imwm_jax.envs.hosted import Hosted

MAX_EPISODES = 1_000_000
REPORTED = ["reward", "terminated", "truncated"]
FRAME_BYTES = 2**24  # Rendered at a time.


@jax.enable_x64(False)
def collect(
    task: Any, episodes: int, out: str | Path, *, seed: int = 0, image_size: int = 64
) -> None:
    """Writes demonstrations to a new HDF5 file.

    Args:
        task: a built-in task's name, a Gymnasium environment or id, or `envs.from_gymnasium(...)`.
        episodes: how many.
        out: the file.
        seed: of the starts and the actions.
        image_size: pixels a side. With 0, only states are stored.
    """
    check_count("episodes", episodes, most=MAX_EPISODES)
    check_count("image_size", image_size, least=0, most=MAX_SIZE)
    task, key, out = envs.resolve(task), keys.stream(seed, "collect"), Path(out).expanduser()
    _refuse_existing(out)
    box: Any = envs.with_goals(task) if isinstance(task, str) else task.box
    attributes = {"seed": seed, "action_low": np.ravel(box.low), "action_high": np.ravel(box.high)}
    if isinstance(task, str):
        attributes["task"], columns = task, _columns(box, key, episodes, image_size)
    else:
        if image_size and "pixels" in task.observed:  # Controllers are given frames of this size.
            frame = task.see(task.env.reset(seed=seed)[0], ["pixels"])["pixels"]
            attributes["source_frame_size"] = frame.shape[:2]
        columns = _host_columns(task, seed, episodes, image_size)

    def generate_batches() -> Iterator[dict]:
        yield from columns
        _refuse_existing(out)  # Another job may have written it meanwhile.

    with contextlib.closing(columns):  # A progress bar must end before an error is printed.
        devices.once(lambda: hdf5.write(out, generate_batches(), attributes))


def _refuse_existing(out: Path) -> None:
    if out.exists():
        raise InputError(f"{out} already exists. Remove it or choose another path.")


def _host_columns(task: "Hosted", seed: int, episodes: int, size: int) -> Generator[dict]:
    names = [name for name in task.observed if size or name != "pixels"]
    if not names:
        raise InputError(f"{task.name} gives no state to store. Give an image_size above 0.")
    with progress("collect", episodes, "episode") as bar:
        for number in range(episodes):
            rows, first = [], int(keys.generator(seed, "collect", number).integers(2**31 - 1))
            for step in task.demonstrate(first):
                row = task.see(step.observation, names)
                if "pixels" in row:
                    row["pixels"] = resized(row["pixels"], size)
                last = np.full(task.action_size, np.nan, np.float32)
                row["action"] = last if step.action is None else step.action
                rows.append(row | {x: getattr(step, x) for x in REPORTED})
            columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            yield columns | {
                "ep_len": np.full(1, len(rows), np.int32),
                "step_idx": np.arange(len(rows)),
            }
            bar.update()


def _columns(env: Env, key: jax.Array, episodes: int, size: int) -> Generator[dict]:
    count = max(1, FRAME_BYTES // (3 * size * size or 1))
    with progress("collect", episodes, "episode") as bar:
        for first in range(0, episodes, env.batch):
            batch = trees.take(
                jax.device_get(demonstrate(env, key, first)), slice(episodes - first)
            )
            step = np.broadcast_to(np.arange(env.max_steps + 1), batch.vectors.shape[:2])
            kept, last = step <= batch.steps[:, None], step == batch.steps[:, None]
            vectors = batch.vectors[kept]
            yield {
                "ep_len": (batch.steps + 1).astype(np.int32),
                "step_idx": step[kept],
                "state": vectors,
                "action": np.where(last[..., None], np.nan, batch.actions)[kept],
                "reward": np.where(step == 0, np.nan, batch.timesteps.reward)[kept],
                "terminated": batch.timesteps.terminated[kept],
                "truncated": batch.timesteps.truncated[kept],
            }
            for start in range(0, len(vectors) if size else 0, count):
                part = vectors[start : start + count]
                yield {"pixels": np.asarray(render(env, trees.pad(part, count), size))[: len(part)]}
            bar.update(len(batch.steps))
