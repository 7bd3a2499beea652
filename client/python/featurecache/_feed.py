"""Makes batches ahead of the training loop, on background threads.

A thread that wants the GIL back from a busy loop waits 5 ms for it, so the work is split by how
often it lets go. Choosing clips and starts takes dozens of NumPy calls: one thread does that for
many batches at once, a span ahead, which also opens their files in good time. Another builds each
batch in one native call. While batches miss the cache, each gets a thread of its own, so that their
round trips overlap.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from featurecache._device import Delivery, Parcel
from featurecache._fields import Fields, Plan
from featurecache._sampling import Dealing, Position, Span

T = TypeVar("T")

_EXIT_SECONDS = 2
_TICK_SECONDS = 0.1
_running: set[_Lane] = set()


class _Task(Generic[T]):
    """A future with one lock. The standard one costs the training loop several times as much."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work = work
        self._error: BaseException | None = None
        self._finished = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def run(self, abandoned: bool) -> None:
        try:
            if abandoned:
                raise InterruptedError("the loader was closed")
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._finished = True
        self._gate.release()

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
            if self._gate.acquire(timeout=_TICK_SECONDS):
                self._gate.release()


class _Lane:
    """One thread's queue of work. Unlike an executor's, it is dropped when the program ends."""

    def __init__(self) -> None:
        self.closed = False
        self._tasks: SimpleQueue[_Task[Any] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._work, name="fc-loader", daemon=True)
        self.thread.start()
        _running.add(self)

    def submit(self, work: Callable[[], T]) -> _Task[T]:
        task = _Task(work)
        self._tasks.put(task)
        return task

    def close(self) -> None:
        """Takes no lock, so the garbage collector may call it on any thread."""
        self.closed = True
        self._tasks.put(None)

    def _work(self) -> None:
        # Being woken must not take the CPU from the training thread, which is who wakes us.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        while task := self._tasks.get():
            task.run(abandoned=self.closed)
            del task  # or it would keep a batch's buffers from being reused
        _running.discard(self)


@atexit.register
def _finish() -> None:
    """A thread that is still inside PyTorch when the interpreter ends would abort the process."""
    lanes, deadline = list(_running), time.monotonic() + _EXIT_SECONDS
    for lane in lanes:
        lane.close()
    for lane in lanes:
        lane.thread.join(max(deadline - time.monotonic(), 0))


class Built(NamedTuple):
    parcel: Parcel
    size: int
    windows: int
    hits: int


class _Step(NamedTuple):
    """One batch, as a part of its span's plan."""

    position: Position
    span: Span
    plan: _Task[Plan]
    part: slice


class Feed:
    """The batches of `spans`, in order. Only one thread calls it, and it ends with close()."""

    def __init__(
        self,
        spans: Iterator[Span],
        position: Position,
        dealing: Dealing,
        fields: Fields,
        delivery: Delivery,
        depth: int,
    ) -> None:
        self._position = position
        self._dealing = dealing
        self._fields = fields
        self._delivery = delivery
        self._depth = depth
        self._pid = os.getpid()
        self._planner = _Lane()
        self._builders: list[_Lane] = []
        self._turns = itertools.cycle(range(max(depth, 1)))
        self._missing = True
        self._steps = self._cut(spans)
        self._coming: deque[tuple[Position, _Task[Built]]] = deque()

    def is_at(self, position: Position) -> bool:
        """Between epochs, it is both at the end of one and at the start of the next."""
        if self._pid != os.getpid() or self._planner.closed:
            return False
        return position == self._position or self._comes_next(position)

    def take(self, position: Position) -> Built | None:
        """The batch at `position`, or None if the epoch ends there."""
        self._fill(max(self._depth, 1))
        if not self._comes_next(position):
            return None
        built = self._coming.popleft()[1].result()
        self._position = position.after(built.size * self._dealing.ranks.players)
        self._missing = built.hits < built.windows
        self._fill(self._depth)
        return built

    def close(self) -> None:
        for lane in (self._planner, *self._builders):
            lane.close()
        # The generator refers back to this object, and batches should not wait for a collection.
        self._steps = iter(())
        self._coming.clear()

    def _comes_next(self, position: Position) -> bool:
        return bool(self._coming) and self._coming[0][0] == position

    def _fill(self, depth: int) -> None:
        for step in itertools.islice(self._steps, max(depth - len(self._coming), 0)):
            turn = next(self._turns) if self._missing else 0
            while len(self._builders) <= turn:
                self._builders.append(_Lane())
            task = self._builders[turn].submit(functools.partial(self._build, step))
            self._coming.append((step.position, task))

    def _cut(self, spans: Iterator[Span]) -> Iterator[_Step]:
        size, players = self._dealing.batch_size, self._dealing.ranks.players
        planned = (
            (span, self._planner.submit(functools.partial(self._plan, span))) for span in spans
        )
        # Pairing each span with the next has that one planned while this one is used.
        for current, _ in itertools.pairwise(itertools.chain(planned, [None])):
            assert current
            span, plan = current
            for first in range(0, span.size, size):
                part = slice(first, min(first + size, span.size))
                yield _Step(span.position.after(first * players), span, plan, part)

    def _is_closed(self) -> bool:
        return self._planner.closed

    def _plan(self, span: Span) -> Plan:
        draw = span.draw(span.position, span.size)
        return self._fields.plan(draw, span.position.dice, self._missing, self._is_closed)

    def _build(self, step: _Step) -> Built:
        size = step.part.stop - step.part.start
        if step.plan.succeeded():
            plan = step.plan.result().part(step.part)
        else:  # a bad file fails its own batch, and not those before it in the span
            plan = self._plan(Span(step.position, size, step.span.draw))
        batch, hits = self._fields.gather(plan, self._delivery, self._is_closed)
        return Built(self._delivery.send(batch), size, size * self._fields.windows_per_sample, hits)
