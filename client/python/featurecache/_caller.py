"""On whose behalf a read is made."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from featurecache._threads import ThreadPool

T = TypeVar("T")
U = TypeVar("U")


class Caller:
    """`cancelled` ends a wait by returning true. `workers` is how many decoders may run at once.

    With no `workers`, decoders run on the calling thread.
    """

    def __init__(self, cancelled: Callable[[], bool] | None = None, workers: int = 0) -> None:
        self.cancelled = cancelled
        self.workers = workers
        self._turns = threading.Semaphore(workers) if workers else contextlib.nullcontext()

    def map(self, work: Callable[[T], U], items: Sequence[T]) -> list[U]:
        """`work` must take a turn() for its decoder."""
        if not self.workers or len(items) < 2:
            return list(map(work, items))
        # While one thread stores a result or opens a file, another has the turn.
        pool = ThreadPool(min(2 * self.workers, len(items)))
        try:
            tasks = [pool.submit(work, item) for item in items]
            return [task.result() for task in tasks]
        finally:
            pool.close()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        with self._turns:
            self.check_cancelled()
            yield

    def check_cancelled(self) -> None:
        if self.cancelled and self.cancelled():
            raise InterruptedError("the loader was closed")


FOREGROUND = Caller()
