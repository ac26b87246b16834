"""Training samples a second from an HDF5 file, beside stable-worldmodel's loader.

A sample is LeWM's: 4 frames that are 5 steps apart, at the file's size, with their actions.

python -m benchmarks.loading --data=FILE.h5 --out=runs/loading.json
"""

import itertools
import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from absl import app, flags

from benchmarks.measure import new_file

FRAMES, SKIP, BATCH = 4, 5, 128
DATA = flags.DEFINE_list("data", None, "Files of square frames.", required=True)
PEERS = flags.DEFINE_bool("peers", True, "Also time stable-worldmodel.")
SECONDS = flags.DEFINE_float("seconds", 10.0, "Of loading, for each figure.")
OUT = flags.DEFINE_string("out", None, "A new JSON file.", required=True)


def ours(path: str, seconds: float) -> float:
    import jax

    import imwm_jax as iw
    from imwm_jax.core.config import ModelConfig
    from imwm_jax.runtime.clips import Clips
    from imwm_jax.runtime.corpus import prepare

    dataset = iw.load_dataset(path)
    config = ModelConfig(image_size=dataset.frames.shape[1], block=SKIP, horizon=FRAMES - 1)
    clips = Clips(prepare(dataset, config, seed=0), FRAMES - 1, BATCH, seed=0)
    sample = jax.jit(lambda pool, step: pool.sample(jax.random.key(step), BATCH))
    return _rate((jax.block_until_ready(sample(clips(i), i)) for i in itertools.count()), seconds)


def peer(path: str, seconds: float, workers: int) -> float:
    from stable_worldmodel.data.formats.hdf5 import HDF5Dataset
    from torch.utils.data import DataLoader

    columns = {"keys_to_load": ["pixels", "action"], "keys_to_cache": ["action"]}
    dataset = HDF5Dataset(path=path, frameskip=SKIP, num_steps=FRAMES, **columns)
    loader = DataLoader(dataset, BATCH, True, num_workers=workers, persistent_workers=workers > 0)
    return _rate(itertools.chain.from_iterable(itertools.repeat(loader)), seconds)


def _rate(batches: Iterator[Any], seconds: float) -> float:
    for _ in range(2):
        next(batches)
    began = time.perf_counter()
    for count, _ in enumerate(batches, start=1):
        if (spent := time.perf_counter() - began) > seconds:
            return count * BATCH / spent
    raise AssertionError("The batches never end.")


def main(_: list[str]) -> None:
    def alone(function: Any, *arguments: Any) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function, *arguments).result()

    with new_file(OUT.value) as results:
        for path in DATA.value:
            row = results[Path(path).name] = {"ours": alone(ours, path, SECONDS.value)}
            for workers in sorted({0, os.cpu_count()}) if PEERS.value else []:
                row[f"peer_{workers}_workers"] = alone(peer, path, SECONDS.value, workers)
            print(path, row)


if __name__ == "__main__":
    app.run(main)
