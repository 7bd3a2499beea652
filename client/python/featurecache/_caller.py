"""On whose behalf a read is made."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from featurecache._threads import ThreadPool

T = TypeVar("T")
U = TypeVar("U")


class Caller:
    """`cancelled` ends a wait by returning true. `workers` is how many decoders may run at once."""

    def __init__(self, cancelled: Callable[[], bool] | None = None, workers: int = 1) -> None:
        self.cancelled = cancelled
        self.workers = workers
        # A caller that can be cancelled is a Loader, and several of its threads read at once.
        self._slots = threading.Semaphore(workers) if cancelled else contextlib.nullcontext()

    def map(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        if self.workers == 1 or len(items) < 2:
            return [self._run(work, item) for item in items]
        pool = ThreadPool(min(self.workers, len(items)))
        try:
            tasks = [pool.submit(functools.partial(self._run, work, item)) for item in items]
            return [task.result() for task in tasks]
        finally:
            pool.close()

    def _run(self, work: Callable[[T], U], item: T) -> U:
        with self._slots:
            if self.cancelled and self.cancelled():
                raise InterruptedError("the loader was closed")
            return work(item)


FOREGROUND = Caller()
