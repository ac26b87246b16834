"""Progress bars."""

import sys

import jax
from tqdm import tqdm


def progress(name: str, total: int, unit: str, done: int = 0) -> tqdm:
    """Returns a bar with an ETA on stderr. It redraws rarely when that is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30.0
    return tqdm(
        disable=jax.process_index() > 0,
        desc=name,
        total=total,
        unit=unit,
        initial=done,
        mininterval=interval,
        maxinterval=30,
    )
