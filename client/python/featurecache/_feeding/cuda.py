"""Delivers batches to a GPU.

While one thread captures a CUDA graph, a call on any other that allocates memory or asks about an
event ends the capture with an error. So background threads only pack each batch into pinned
memory, and every CUDA call is made inside next(). That starts the copy of the following batch too,
on a stream of its own, so that it overlaps the step.

A step only queues work, so the loop can run far ahead of the GPU, and every batch in between takes
GPU memory. So next() also waits until the GPU is at most `depth` batches behind.

Each tensor has its own memory on the GPU. If they were views of one copy, a loop that keeps its
labels would keep its features too.
"""

from __future__ import annotations

import contextlib
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from featurecache._feeding.delivery import ToDevice, map_tensors
from featurecache._feeding.pinned import Packing, Ring


@dataclass
class _Transfer:
    on_host: Any
    narrow: list[str]
    size: int  # in a pinned buffer
    on_device: Any = None
    copied: Any = None  # an event, once the copy has been queued


class ToCuda(ToDevice):
    """What send() returns is for receive(), on the loop's thread."""

    def __init__(self, device: Any, is_prepared: bool, depth: int) -> None:
        super().__init__(device, is_prepared)
        self._cuda = self._torch.cuda
        self._depth = depth
        self._lead = max(depth, 1)  # how many batches the loop may be ahead of the GPU
        # PyTorch hands out 32 streams of each priority in turn, and captures on an ordinary one.
        self._stream = self._cuda.Stream(device, priority=-1)
        self._ring: Ring | None = None
        # Each copy's event and source. The ring does not reuse a buffer that is referred to.
        self._copies: deque[tuple[Any, Any]] = deque()
        # Events on the loop's stream, before and after it waits for each copy.
        self._waits: deque[tuple[Any, Any]] = deque()

    def begin_packing(self) -> Packing:
        return Packing(self._ring)

    def send(self, batch: Any, narrow: list[str], packing: Packing | None) -> _Transfer:
        assert packing
        packed = map_tensors(packing.add, batch)
        return _Transfer(packed, narrow, packing.size)

    def receive(self, sent: _Transfer, following: _Transfer | None) -> tuple[Any, float]:
        """The batch, and the seconds that turn the time in this call into the wait for data."""
        if self._cuda.is_current_stream_capturing():
            raise RuntimeError(
                "a Loader's batch cannot be taken while a CUDA graph is captured: take it before, "
                "and copy it into the graph's input"
            )
        self._start_copy(sent)
        stream = self._cuda.current_stream(self.device)
        before = stream.record_event(self._cuda.Event(enable_timing=True))
        stream.wait_event(sent.copied)
        after = stream.record_event(self._cuda.Event(enable_timing=True, blocking=True))
        self._waits.append((before, after))
        # Or its memory could take another copy once it is dropped, while the step still reads it.
        map_tensors(lambda tensor: tensor.record_stream(stream) or tensor, sent.on_device)

        wait = self._limit_lead()
        if following:
            with contextlib.suppress(RuntimeError):  # its own next() tries again, and reports it
                self._start_copy(following)
        while self._copies and self._copies[0][0].query():
            self._copies.popleft()
        return sent.on_device, wait

    def _start_copy(self, transfer: _Transfer) -> None:
        if transfer.copied:
            return
        if transfer.size > (self._ring.size if self._ring else 0):
            # This batch is copied from ordinary memory. Later ones need a buffer while they are
            # made ahead, and until the GPU has them.
            self._ring = Ring(self._depth + self._lead + 1, transfer.size, self._stream)
        try:
            # The loop may have left inference mode by the time it trains on this batch.
            with self._cuda.stream(self._stream), self._torch.inference_mode(False):
                moved = self._move(transfer.on_host, transfer.narrow, non_blocking=True)
        finally:  # after an error too, some of its tensors may be on their way
            copied = self._stream.record_event()
            self._copies.append((copied, transfer.on_host))
        transfer.on_device, transfer.copied = moved, copied

    def _limit_lead(self) -> float:
        """Returns the GPU's wait for an earlier copy, less this wait, which is not for data."""
        if len(self._waits) <= self._lead:
            return 0.0
        before, after = self._waits.popleft()
        began = time.perf_counter()
        after.synchronize()
        waited = time.perf_counter() - began
        # The stream is idle in a loop that is slower than the GPU. Then a few microseconds of this
        # are the time between the two calls.
        return float(before.elapsed_time(after)) / 1000 - waited
