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

After a step the CPU's caches are cold, and each line that the loop runs here costs ten times as
much as usual. So it only takes a batch and wakes the gatherer, which frees the old ones and
starts the next.

A loop that would have to wait for a batch that no gatherer has begun builds it itself. If it goes
round so quickly that passing the GIL to and fro would take as long, the threads stand by.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from featurecache._caller import Caller
from featurecache._feeding.batch_maker import BatchMaker, Entries, Gathered, call_user
from featurecache._feeding.cuda import ToCuda
from featurecache._feeding.delivery import Delivery
from featurecache._feeding.disposal import Disposal
from featurecache._feeding.fields import Fields, Plan
from featurecache._sampling.position import Position
from featurecache._sampling.schedule import Schedule, Span
from featurecache._threads import Task, ThreadPool

_QUICK_SECONDS = 250e-6  # for a batch and its step
_STANDBY_SECONDS = 0.005  # between two looks at the loop's pace


class FeedOptions(NamedTuple):
    threads: int
    depth: int  # how many batches are made ahead
    workers: int
    prepare: Callable[[dict[str, Any]], Any] | None


@dataclasses.dataclass(slots=True)
class Step:
    """One batch, as a part of its span's plan."""

    position: Position
    after: Position
    ends_epoch: bool
    span: Span
    plan: Task[Plan]
    part: slice


@dataclasses.dataclass(slots=True)
class Built:
    step: Step
    batch: Any  # as the delivery sent it
    windows: int
    hits: int
    entries: tuple[Any, ...]  # for the disposal, unless they are `prepare`'s or in a pinned buffer
    device_wait: float = 0.0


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
        self._gpu = delivery if isinstance(delivery, ToCuda) else None
        self._fields = fields
        self._options = options
        self._planner = ThreadPool()
        self._caller = Caller(functools.partial(getattr, self._planner, "closed"), options.workers)
        self._maker = BatchMaker(fields, delivery, options.threads, self._caller)
        self._gatherers = [ThreadPool()]
        self._is_standing_by = False
        self._built_here = 0
        self._workers: ThreadPool | None = None
        if options.prepare or fields.per_sample:
            self._workers = ThreadPool(options.workers)
        self._turns = itertools.cycle(range(max(options.depth, 1)))
        self._missing = True
        # The user's functions must not see the loop's own settings, such as autocast.
        has_decoders = any(reader.table.decoders for reader in fields.readers.values())
        self._may_build_here = not (self._workers or has_decoders)
        self._steps: Iterator[Step] = itertools.chain.from_iterable(
            self._cut(schedule.spans(position))
        )
        # A step has no task if it has to be built again.
        self._coming: deque[tuple[Step, Task[Built] | None]] = deque()
        self._awaits_retry = False
        self._filling = threading.Lock()  # to read `_steps`, or add to `_coming`
        self._failure: Exception | None = None  # which has ended `_steps`
        self._taken: Step | None = None
        self._disposal = Disposal()

    def is_at(self, position: Position) -> bool:
        """Between epochs, it is both at the end of one and at the start of the next."""
        if self._planner.closed:
            return False
        if position == self._position:
            return True
        self._fill(self._options.depth)
        return self._comes_next(position)

    def take_if_ready(self, position: Position, has_waited: bool = False) -> Built | None:
        """Takes the batch only if it is built, and `position` is one that this feed gave out."""
        coming = self._coming
        task = coming[0][1] if coming else None
        if not task or not (built := task.value) or self._planner.closed:
            return None
        if (step := built.step).position is not position:
            return None
        if self._gpu:
            built = self._on_gpu(self._gpu, built)
        coming.popleft()
        task.value = None  # a task that the loop ran may still be in the gatherer's queue
        self._taken, self._position = step, step.after
        self._missing = built.hits < built.windows
        if has_waited:  # so the loop has more time to spare than the gatherer
            self._disposal.clear()
        else:
            self._disposal.given.append(built.entries)
            if self._disposal.is_behind:
                self._disposal.free_small()
        if has_waited or self._missing or not self.schedule.is_thread_safe:
            self._fill(self._options.depth)
        else:
            self._gatherers[0].post(self._fill_in_background)
        return built

    def take(self, position: Position) -> Built | None:
        """The batch at `position`, or None if the epoch ends there."""
        task = self._coming[0][1] if self._coming else None
        has_waited = not (task and task.finished)
        built = self._wait_for(position)
        if not (taken := built and self.take_if_ready(built.step.position, has_waited)):
            self._caller.check_cancelled()  # which must not pass for the end of the epoch
        return taken

    def peek(self, position: Position) -> Built | None:
        built = self._wait_for(position)
        return self._on_gpu(self._gpu, built) if built and self._gpu else built

    def put_back(self, position: Position) -> None:
        """Undoes take(position), if that was the last. A sampler may not repeat what it gave."""
        if self._taken and self._taken.position == position and not self._planner.closed:
            with self._filling:
                self._coming.appendleft((self._taken, None))
                self._awaits_retry = True
            self._taken, self._position = None, position

    def close(self) -> None:
        self._planner.close()
        for pool in filter(None, (*self._gatherers, self._workers)):
            pool.close()
        # The generator refers back to this object, and batches should not wait for a collection.
        self._steps = iter(())
        self._coming.clear()
        self._disposal.clear()
        self._taken = None

    def _comes_next(self, position: Position) -> bool:
        return bool(self._coming) and self._coming[0][0].position == position

    def _wait_for(self, position: Position) -> Built | None:
        if self._awaits_retry:
            self._retry()
        if not (coming := self._coming):
            self._fill(max(self._options.depth, 1))
        if not self._comes_next(position):
            if self._failure:
                self.close()
                raise self._failure
            return None
        task = coming[0][1]
        assert task
        if not task.finished and self._may_build_here and self.delivery.is_as_on_any_thread():
            self._build_here(task)
        if not task.succeeded():
            # Later batches may have failed too, for a cause that is gone by the next attempt.
            with self._filling:
                self._coming = deque((step, None) for step, _ in coming)
                self._awaits_retry = True
        return task.result()

    def _on_gpu(self, gpu: ToCuda, built: Built) -> Built:
        task = self._coming[1][1] if len(self._coming) > 1 else None
        following = task.value if task else None
        batch, wait = gpu.receive(built.batch, following.batch if following else None)
        return dataclasses.replace(built, batch=batch, device_wait=wait)

    def _build_here(self, task: Task[Built]) -> None:
        self._built_here += 1
        if self._is_standing_by or self._missing:
            task.run()
            return
        began = time.thread_time()
        if task.run() and time.thread_time() - began < _QUICK_SECONDS:
            self._is_standing_by = True
            self._gatherers[0].submit(self._stand_by)

    def _stand_by(self) -> None:
        """Lasts until the loop slows down, and then builds the batches that were left for it."""
        while True:
            before = self._built_here
            time.sleep(_STANDBY_SECONDS)
            if self._built_here - before < _STANDBY_SECONDS / _QUICK_SECONDS:
                break
        with self._filling:
            self._is_standing_by, coming = False, self._coming.copy()
        for _, task in coming:
            if task:
                task.run(abandoned=self._planner.closed)

    def _fill(self, depth: int) -> None:
        with self._filling:
            if self._awaits_retry:
                return
            try:
                while len(self._coming) < depth and (step := next(self._steps, None)):
                    self._coming.append((step, self._submit(step)))
            except Exception as error:
                self._failure, self._steps = error, iter(())
            except BaseException:
                self.close()
                raise

    def _fill_in_background(self, abandoned: bool) -> None:
        if not abandoned:
            self._fill(self._options.depth)

    def _retry(self) -> None:
        with self._filling:
            self._coming = deque((step, task or self._submit(step)) for step, task in self._coming)
            self._awaits_retry = False

    def _cut(self, spans: Iterator[Span]) -> Iterator[list[Step]]:
        planned = ((span, self._start_plan(span)) for span in spans)
        # Pairing each span with the next has that one planned while this one is used.
        for current, following in itertools.pairwise(itertools.chain(planned, [None])):
            assert current
            span, plan = current
            positions, offsets = span.positions, span.offsets
            steps = [
                Step(before, after, False, span, plan, part)
                for before, after, part in zip(
                    positions, positions[1:], map(slice, offsets, offsets[1:]), strict=False
                )
            ]
            steps[-1].ends_epoch = (
                not following or following[0].positions[0].epoch != positions[0].epoch
            )
            yield steps

    def _start_plan(self, span: Span) -> Task[Plan]:
        if self._missing or not self._is_standing_by:
            return self._planner.submit(self._plan, span)
        task = Task(self._plan, span)
        task.run()
        with contextlib.suppress(Exception):  # but not Ctrl-C
            task.result()
        return task

    def _submit(self, step: Step) -> Task[Built]:
        if self._is_standing_by and not self._missing:
            return Task(self._build, step)
        turn = next(self._turns) if self._missing else 0
        while len(self._gatherers) <= turn:
            self._gatherers.append(ThreadPool())
            if self._planner.closed:  # meanwhile, by another thread
                self._gatherers[-1].close()
        gatherer, workers = self._gatherers[turn], self._workers
        if not workers:
            return gatherer.submit(self._build, step)

        # A task waits only for tasks that were submitted before it, so the workers cannot deadlock.
        gathered = gatherer.submit(self._gather, step)
        shares = [
            workers.submit(self._make_entries, gathered, share)
            for share in range(self._options.workers if self._fields.per_sample else 0)
        ]
        return workers.submit(self._complete, step, gathered, shares)

    def _plan(self, span: Span, part: slice | None = None) -> Plan:
        draw, random = span.draw().part(part or slice(None)), span.positions[0].random
        return self._fields.plan(draw, random, not part, self._missing, self._caller)

    def _build(self, step: Step) -> Built:
        gathered = self._gather(step)
        return self._send(step, gathered, gathered.batch)

    def _gather(self, step: Step) -> Gathered:
        if self._disposal.given:
            self._disposal.free_old()
        if step.plan.succeeded():
            return self._maker.gather(step.plan.result().part(step.part))
        # It was too early, or there is a bad file, which must not fail the batches before its own.
        return self._maker.gather(self._plan(step.span, step.part))

    def _make_entries(self, gathered: Task[Gathered], share: int) -> Entries:
        """For one worker's share of a batch."""
        plan, shares = gathered.result().plan, self._options.workers
        size = len(plan.index)
        part = slice(size * share // shares, size * (share + 1) // shares)
        return self._maker.entries(plan.part(part))

    def _complete(self, step: Step, task: Task[Gathered], shares: list[Task[Entries]]) -> Built:
        gathered, prepare = task.result(), self._options.prepare
        batch = self._maker.with_entries(gathered.batch, [one.result() for one in shares])
        return self._send(step, gathered, call_user(prepare, batch) if prepare else batch)

    def _send(self, step: Step, gathered: Gathered, batch: Any) -> Built:
        entries = () if self._options.prepare or self._gpu else tuple(batch.values())
        sent = self.delivery.send(batch, gathered.narrow, gathered.packing)
        windows = len(gathered.plan.index) * len(self._fields.readers)
        return Built(step, sent, windows, gathered.hits, entries)
