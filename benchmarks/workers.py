"""Generators in fresh processes, which stand still until they are asked for their next item."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any


class Worker(contextlib.AbstractContextManager):
    def __init__(self, function: Callable[..., Iterator[dict]], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, function, arguments))
        self._process.start()
        theirs.close()

    def ask(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._pipe.send(None)

    def answer(self, deadline: float) -> dict:
        """Returns nothing, now and from then on, if the process has failed or is late."""
        with contextlib.suppress(EOFError, ConnectionError):
            if self._pipe.poll(max(deadline - time.monotonic(), 0)):
                return self._pipe.recv()
        self.__exit__()
        return {}

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()  # The next process needs the device.


def advance(workers: list[Worker], deadline: float) -> list[dict]:
    """Runs all `workers` at once to their next item, until `deadline` on the monotonic clock."""
    for worker in workers:
        worker.ask()
    return [worker.answer(deadline) for worker in workers]


def _serve(pipe: Any, function: Callable[..., Iterator[dict]], arguments: tuple) -> None:
    items = function(*arguments)
    while pipe.recv() is None:
        pipe.send(next(items))
