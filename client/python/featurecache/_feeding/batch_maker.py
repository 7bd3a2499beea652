"""Makes the batch that a plan describes, for a Loader or a Dataset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from featurecache import _batch, _core
from featurecache._arguments import Integers
from featurecache._batch import GatherJob, GatherOptions, Row
from featurecache._caller import Caller
from featurecache._feeding import per_sample
from featurecache._feeding.delivery import Delivery
from featurecache._feeding.fields import Fields, Plan
from featurecache._feeding.pinned import Packing

Entries = dict[str, list[Any]]  # of each PerSample, for some samples


@dataclass(slots=True)
class Gathered:
    plan: Plan
    batch: dict[str, Any]  # with None for each PerSample
    hits: int  # how many of its windows
    narrow: list[str]  # fields that become float32 once they are on the device
    packing: Packing | None


class _Request(NamedTuple):
    """How a field is gathered. It is kept for as long as its row and length stay the same."""

    row: Row
    options: GatherOptions
    is_narrow: bool


def call_user(function: Callable[..., Any], *arguments: Any) -> Any:
    """A StopIteration from the user's function must not pass for the end of the epoch."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise RuntimeError(f"{function!r} raised StopIteration") from error


class BatchMaker:
    """Several threads may use it at once."""

    def __init__(self, fields: Fields, delivery: Delivery, threads: int, caller: Caller) -> None:
        self._fields = fields
        self._delivery = delivery
        self._threads = threads
        self._caller = caller
        self._requests: dict[str, _Request] = {}
        self._masks = {name: f"{name}_mask" for name in fields.readers}
        names = (one for name in fields.names for one in (name, self._masks.get(name, name)))
        self._blank: dict[str, Any] = dict.fromkeys((*names, "index", "start"))

    def gather(self, plan: Plan) -> Gathered:
        delivery, index = self._delivery, plan.index
        batch = self._blank.copy()
        gathered = Gathered(plan, batch, 0, [], delivery.begin_packing())
        jobs = [self._job(name, gathered) for name in self._masks]
        try:
            gathered.hits = _batch.run(jobs, self._threads, self._caller)
        except (_core.FormatError, _core.NotDecoded):
            self._gather_by_readers(gathered)
        else:
            for (name, mask), job in zip(self._masks.items(), jobs, strict=True):
                batch[name] = delivery.wrap(job.batch, job.output.element)
                batch[mask] = delivery.wrap(job.mask)
        for name, entries in self._fields.in_memory.items():
            batch[name] = delivery.wrap(entries[index])
        # Copies, because the plan may be used again after the caller has changed the batch.
        batch["index"] = delivery.wrap(index.copy())
        batch["start"] = delivery.wrap(plan.start.copy())
        return gathered

    def entries(self, plan: Plan) -> Entries:
        entries: Entries = {name: [] for name in self._fields.per_sample}
        for name, field in self._fields.per_sample.items():
            for sample in zip(plan.index.tolist(), plan.start.tolist(), strict=True):
                self._caller.check_cancelled()
                entries[name].append(call_user(field.fn, *sample))
        return entries

    def with_entries(self, batch: dict[str, Any], shares: list[Entries]) -> dict[str, Any]:
        """`shares` has the entries() of consecutive parts of the batch's plan."""
        for name in self._fields.per_sample:
            entries = [entry for share in shares for entry in share[name]]
            batch[name] = per_sample.stack(name, entries, self._delivery.for_torch)
        return batch

    def _job(self, name: str, gathered: Gathered) -> GatherJob:
        reader, index = self._fields.readers[name], gathered.plan.index
        start, length = self._rows_of(name, gathered.plan)
        row = reader.expected_row(index, self._caller)
        request = self._requests.get(name)
        if not request or request.row is not row or request.options.length != length:
            request = self._requests[name] = self._request(name, row, length)
        if request.is_narrow:
            gathered.narrow.append(name)
        out = None
        if gathered.packing and not self._delivery.is_prepared:
            element = request.options.output_for(row).element
            out = gathered.packing.array((len(index), *row.window_shape(length)), element.numpy)
            out = self._delivery.wrap(out, element) if element.foreign else out
        return reader.job(request.options, row, index, start, out)

    def _rows_of(self, name: str, plan: Plan) -> tuple[Integers, int]:
        """Each window's first row, and the length of them all."""
        rows = plan.rows[name]
        if window := self._fields.windows.get(name):
            return rows, window.before + window.length + window.after
        return np.zeros(len(rows), np.int64), int(rows.max())

    def _request(self, name: str, row: Row, length: int) -> _Request:
        options = self._options(name, length)
        is_narrow = self._delivery.widens(row.dtype, options.dtype, options.pad)
        return _Request(row, options._replace(dtype=None) if is_narrow else options, is_narrow)

    def _options(self, name: str, length: int) -> GatherOptions:
        window = self._fields.windows.get(name)
        dtype, pad = (window.dtype, window.pad) if window else (None, 0)
        for_torch = self._delivery.for_torch
        return GatherOptions(length, dtype, pad, for_torch, self._threads, self._caller)

    def _gather_by_readers(self, gathered: Gathered) -> None:
        """A reader handles files that differ in dtype or in shape, and missing results."""
        gathered.narrow.clear()
        if gathered.packing:
            gathered.packing.clear()
        for name, reader in self._fields.readers.items():
            start, length = self._rows_of(name, gathered.plan)
            field = reader.gather(self._options(name, length), gathered.plan.index, start)
            gathered.batch[name] = self._delivery.wrap(field.batch, field.element)
            gathered.batch[self._masks[name]] = self._delivery.wrap(field.mask)
            gathered.hits += field.hits
