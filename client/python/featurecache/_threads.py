"""Background threads, and the results that they work on."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

_EXIT_SECONDS = 2
_TICK_SECONDS = 0.1
_running: dict[threading.Thread, ThreadPool] = {}


class Task(Generic[T]):
    """A future that any thread may run. The standard one costs the training loop far more.

    A finished one is in no reference cycle, or a closed loader's memory would wait for the garbage
    collector. So it forgets its work, and where it was when the loader was closed.
    """

    __slots__ = ("_arguments", "_claim", "_done_lock", "_error", "_work", "finished", "value")

    def __init__(self, work: Callable[..., T], *arguments: Any) -> None:
        self.finished = False
        self.value: T | None = None  # once it has succeeded
        self._work, self._arguments = work, arguments
        self._error: BaseException | None = None
        self._claim, self._done_lock = threading.Lock(), threading.Lock()
        self._done_lock.acquire()

    def run(self, abandoned: bool = False) -> bool:
        """Returns False, at once, if another thread has begun it."""
        if not self._claim.acquire(False):
            return False
        try:
            if abandoned:
                raise InterruptedError("the loader was closed")
            self.value = self._work(*self._arguments)
        except InterruptedError as error:
            self._error = error.with_traceback(None)
        except BaseException as error:
            self._error = error
        del self._work, self._arguments
        self.finished = True
        self._done_lock.release()
        del self  # the error refers to this frame
        return True

    def succeeded(self) -> bool:
        # A lock sleeps through a Ctrl-C that lands just before it blocks, or on another thread.
        while not self.finished:
            if self._done_lock.acquire(timeout=_TICK_SECONDS):
                self._done_lock.release()
        return self._error is None

    def result(self) -> T:
        if not self.finished:
            self.succeeded()
        if self._error:
            raise self._error
        return cast("T", self.value)


class ThreadPool:
    """Tasks start in order. Unlike an executor's, they are dropped when the program ends."""

    def __init__(self, count: int = 1) -> None:
        self.closed = False
        self._tasks: SimpleQueue[Callable[[bool], object] | None] = SimpleQueue()
        # Queues a function that has no result and never raises. It is told if the pool is closed.
        self.post: Callable[[Callable[[bool], object]], None] = self._tasks.put
        for _ in range(count):
            thread = threading.Thread(target=self._work, name="fc-loader", daemon=True)
            thread.start()
            _running[thread] = self

    def submit(self, work: Callable[..., T], *arguments: Any) -> Task[T]:
        task = Task(work, *arguments)
        self.post(task.run)
        if self.closed:  # the threads may have ended
            task.run(abandoned=True)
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
            task(self.closed)
            del task  # or it would keep a batch's buffers from being reused
        self._tasks.put(None)  # for the next thread
        _running.pop(threading.current_thread(), None)


def _close_in_child() -> None:
    """fork() copies no thread but its caller."""
    for pool in _running.values():
        pool.closed = True
    _running.clear()


os.register_at_fork(after_in_child=_close_in_child)


@atexit.register
def _finish() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    running, deadline = dict(_running), time.monotonic() + _EXIT_SECONDS
    for pool in running.values():
        pool.close()
    for thread in running:
        thread.join(max(deadline - time.monotonic(), 0))
