"""Makes batches ahead of the training loop, on background threads.

A thread that wants the GIL back from a busy loop waits 5 ms for it, so the work is split by how
often it lets go of the GIL.

- The planner chooses clips and starts, which takes dozens of NumPy calls. It does that for a span
  of many batches at once, one span ahead, and so also opens their files early. An uncached pickle
  would then be fetched twice, because the daemon keeps its arrays only briefly. So the planner
  gives up when it meets one, and each batch is planned just before it is gathered.
- A gatherer builds each batch in one native call. While batches miss the cache, each gets a
  gatherer of its own, so that their round trips overlap.
- Workers run the user's functions, if there are any.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from featurecache._caller import Caller
from featurecache._feeding import per_sample
from featurecache._feeding.delivery import Delivery, Item, Sent
from featurecache._feeding.fields import Fields, Plan
from featurecache._sampling.position import Position
from featurecache._sampling.schedule import Schedule, Span
from featurecache._threads import Task, ThreadPool


class FeedOptions(NamedTuple):
    threads: int
    depth: int  # how many batches are made ahead
    workers: int
    prepare: Callable[[dict[str, Any]], Any] | None


class Step(NamedTuple):
    """One batch, as a part of its span's plan."""

    position: Position
    after: Position
    ends_epoch: bool
    span: Span
    plan: Task[Plan]
    part: slice


class Built(NamedTuple):
    step: Step
    sent: Sent
    windows: int
    hits: int


class _Gathered(NamedTuple):
    plan: Plan
    items: dict[str, Item]
    hits: int


def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """A StopIteration from the user's function must not pass for the end of the epoch."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError(f"{function!r} raised StopIteration") from error


class Feed:
    """A schedule's batches, in order. Only one thread calls it, and it ends with close()."""

    def __init__(
        self,
        schedule: Schedule,
        position: Position,
        fields: Fields,
        delivery: Delivery,
        options: FeedOptions,
    ) -> None:
        self.schedule = schedule
        self.delivery = delivery
        self._position = position
        self._fields = fields
        self._options = options
        self._pid = os.getpid()
        self._planner = ThreadPool()
        self._caller = Caller(functools.partial(getattr, self._planner, "closed"), options.workers)
        self._gatherers: list[ThreadPool] = []
        self._workers: ThreadPool | None = None
        if options.prepare or fields.per_sample:
            self._workers = ThreadPool(options.workers)
        self._turns = itertools.cycle(range(max(options.depth, 1)))
        self._missing = True
        self._steps = self._cut(schedule.spans(position))
        # A step has no task if it has to be built again.
        self._coming: deque[tuple[Step, Task[Built] | None]] = deque()
        self._taken: Step | None = None

    def is_at(self, position: Position) -> bool:
        """Between epochs, it is both at the end of one and at the start of the next."""
        if self._pid != os.getpid() or self._planner.closed:
            return False
        return position == self._position or self._comes_next(position)

    def peek(self, position: Position) -> Built | None:
        """The batch at `position`, or None if the epoch ends there."""
        self._fill(max(self._options.depth, 1))
        if not self._comes_next(position):
            return None
        task = self._coming[0][1]
        assert task
        if not task.succeeded():
            # Later batches may have failed too, for a cause that is gone by the next attempt.
            self._coming = deque((step, None) for step, _ in self._coming)
        return task.result()

    def take(self, position: Position) -> Built | None:
        if built := self.peek(position):
            self._coming.popleft()
            self._taken, self._position = built.step, built.step.after
            self._missing = built.hits < built.windows
            self._fill(self._options.depth)
        return built

    def put_back(self, position: Position) -> None:
        """Undoes take(position), if that was the last. A sampler may not repeat what it gave."""
        if self._taken and self._taken.position == position:
            self._coming.appendleft((self._taken, None))
            self._taken, self._position = None, position

    def close(self) -> None:
        for pool in filter(None, (self._planner, *self._gatherers, self._workers)):
            pool.close()
        # The generator refers back to this object, and batches should not wait for a collection.
        self._steps = iter(())
        self._coming.clear()
        self._taken = None

    def _comes_next(self, position: Position) -> bool:
        return bool(self._coming) and self._coming[0][0].position == position

    def _fill(self, depth: int) -> None:
        try:
            if self._coming and self._coming[0][1] is None:
                self._coming = deque((one, task or self._submit(one)) for one, task in self._coming)
            for step in itertools.islice(self._steps, max(depth - len(self._coming), 0)):
                self._coming.append((step, self._submit(step)))
        except BaseException:  # it has ended the generator of steps
            self.close()
            raise

    def _cut(self, spans: Iterator[Span]) -> Iterator[Step]:
        planned = (
            (span, self._planner.submit(functools.partial(self._plan, span))) for span in spans
        )
        # Pairing each span with the next has that one planned while this one is used.
        for current, following in itertools.pairwise(itertools.chain(planned, [None])):
            assert current
            span, plan = current
            positions, offsets = span.positions, span.offsets
            ends_epoch = not following or following[0].positions[0].epoch != positions[0].epoch
            for at in range(1, len(offsets)):
                is_last = ends_epoch and at == len(offsets) - 1
                part = slice(offsets[at - 1], offsets[at])
                yield Step(positions[at - 1], positions[at], is_last, span, plan, part)

    def _submit(self, step: Step) -> Task[Built]:
        turn = next(self._turns) if self._missing else 0
        while len(self._gatherers) <= turn:
            self._gatherers.append(ThreadPool())
        gatherer, workers = self._gatherers[turn], self._workers
        if not workers:
            return gatherer.submit(lambda: self._finish(step, self._gather(step), []))

        # A task waits only for tasks that were submitted before it, so the workers cannot deadlock.
        gathered = gatherer.submit(functools.partial(self._gather, step))
        shares = [
            workers.submit(functools.partial(self._make_entries, gathered, share))
            for share in range(self._options.workers if self._fields.per_sample else 0)
        ]
        return workers.submit(
            lambda: self._finish(step, gathered.result(), [one.result() for one in shares])
        )

    def _plan(self, span: Span, part: slice | None = None) -> Plan:
        draw, random = span.draw().part(part or slice(None)), span.positions[0].random
        return self._fields.plan(draw, random, not part, self._missing, self._caller)

    def _gather(self, step: Step) -> _Gathered:
        if step.plan.succeeded():
            plan = step.plan.result().part(step.part)
        else:  # too early, or a bad file, which must not fail the batches before its own
            plan = self._plan(step.span, step.part)
        threads = self._options.threads
        return _Gathered(plan, *self._fields.gather(plan, self.delivery, threads, self._caller))

    def _make_entries(self, gathered: Task[_Gathered], share: int) -> dict[str, list[Any]]:
        """The entries of each PerSample, for one worker's share of a batch."""
        plan, shares = gathered.result().plan, self._options.workers
        size = len(plan.index)
        part = plan.part(slice(size * share // shares, size * (share + 1) // shares))
        samples = list(zip(part.index.tolist(), part.start.tolist(), strict=True))
        return {
            name: [call_user(field.fn, *sample) for sample in samples if not self._planner.closed]
            for name, field in self._fields.per_sample.items()
        }

    def _finish(self, step: Step, gathered: _Gathered, shares: list[dict[str, list[Any]]]) -> Built:
        plan, items, hits = gathered
        batch = self.delivery.on_host(items)
        for name in self._fields.per_sample:
            entries = [entry for share in shares for entry in share[name]]
            batch[name] = per_sample.stack(name, entries, self.delivery.for_torch)
        if self._options.prepare:
            batch = call_user(self._options.prepare, batch)
        sent = self.delivery.send(batch, [name for name, item in items.items() if item.widen])
        return Built(step, sent, len(plan.index) * self._fields.windows_per_sample, hits)
