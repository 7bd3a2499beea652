"""Background threads, and the results that they work on."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_EXIT_SECONDS = 2
_TICK_SECONDS = 0.1
_running: dict[threading.Thread, ThreadPool] = {}


class Task(Generic[T]):
    """A future with one lock. The standard one costs the training loop several times as much."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._finished = False
        self._done_lock = threading.Lock()
        self._done_lock.acquire()

    def run(self, abandoned: bool) -> None:
        try:
            if abandoned:
                raise InterruptedError("the loader was closed")
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._finished = True
        self._done_lock.release()

    def succeeded(self) -> bool:
        self._wait()
        return self._error is None

    def result(self) -> T:
        self._wait()
        if self._error:
            raise self._error
        return self._value

    def _wait(self) -> None:
        # A lock sleeps through a Ctrl-C that lands just before it blocks, or on another thread.
        while not self._finished:
            if self._done_lock.acquire(timeout=_TICK_SECONDS):
                self._done_lock.release()


class ThreadPool:
    """Tasks start in order. Unlike an executor's, they are dropped when the program ends."""

    def __init__(self, count: int = 1) -> None:
        self.closed = False
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        for _ in range(count):
            thread = threading.Thread(target=self._work, name="fc-loader", daemon=True)
            thread.start()
            _running[thread] = self

    def submit(self, work: Callable[[], T]) -> Task[T]:
        task = Task(work)
        self._tasks.put(task)
        return task

    def close(self) -> None:
        """Takes no lock, so the garbage collector may call it on any thread."""
        self.closed = True
        self._tasks.put(None)

    def _work(self) -> None:
        # The training thread wakes this one, and must not lose its CPU by doing so.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while task := self._tasks.get():
            task.run(abandoned=self.closed)
            del task  # or it would keep a batch's buffers from being reused
        self._tasks.put(None)  # for the next thread
        _running.pop(threading.current_thread(), None)


@atexit.register
def _finish() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    running, deadline = dict(_running), time.monotonic() + _EXIT_SECONDS
    for pool in running.values():
        pool.close()
    for thread in running:
        thread.join(max(deadline - time.monotonic(), 0))
