"""Reads the clips of a ClipTable: their lengths, the shape of their rows, and batches of windows.

Clips and the Loader both use it. The C library does the work, and Python explains its failures.
"""

from __future__ import annotations

import collections
import functools
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache import _batch, _core
from featurecache._arguments import Integers
from featurecache._batch import GatherJob, GatherOptions, Part, Row
from featurecache._caller import FOREGROUND, Caller
from featurecache._clip_files import ClipFiles
from featurecache._clip_table import ALL_ROWS, FILE, ROWS, ClipTable
from featurecache._core import File, FormatError, NotDecoded, NotServed, Unavailable
from featurecache._dtypes import Element
from featurecache._files import shown_key
from featurecache._layout import Layout

_MEASURE_BATCH = 4096  # how many files are open at once


class Described(NamedTuple):
    length: int
    row: Row


class Gathered(NamedTuple):
    element: Element
    batch: NDArray[Any]
    mask: NDArray[np.bool_]
    hits: int


class TooEarly(Exception):
    """A file that is opened now would have to be fetched again for its batch."""


class ClipReader:
    def __init__(self, table: ClipTable) -> None:
        self.table = table
        self.files = ClipFiles(table)
        self._pool = _core.BufferPool()
        self._lengths = table.entries[:, ROWS].copy()  # ALL_ROWS until it is known
        self._last_row: Row | None = None
        self._rows_vary = False

    def __reduce__(self) -> tuple[Any, ...]:
        return ClipReader, (self.table,)

    def __len__(self) -> int:
        return len(self._lengths)

    def prefetch_ahead(self, index: Integers, caller: Caller) -> None:
        """For batches that are gathered much later. Raises TooEarly if that is not worth it."""
        for part in self._parts_ahead(index, caller):
            self.files.prefetch(part, caller)

    def lengths_ahead(self, index: Integers, caller: Caller) -> Integers:
        """The same, for lengths_of()."""
        for part in self._parts_ahead(index[self._lengths[index] == ALL_ROWS], caller):
            self.lengths_of(part, caller)
            self.files.prefetch(part, caller)
        return self._lengths[index]

    def _parts_ahead(self, index: Integers, caller: Caller) -> Iterator[Integers]:
        for part in self.files.batches_of(index, caller):
            if self.files.reopens_files:
                raise TooEarly
            yield part

    def lengths_of(self, index: Integers, caller: Caller = FOREGROUND) -> Integers:
        """Opens no other clip's file, which may be another node's to fetch."""
        unknown = index[self._lengths[index] == ALL_ROWS]
        for first in range(0, len(unknown), _MEASURE_BATCH):
            clips = unknown[first : first + _MEASURE_BATCH]
            lengths = self.files.native.measure(clips, caller.cancelled)
            failed = lengths == ALL_ROWS
            lengths[failed] = [one.length for one in self._describe_all(clips[failed], caller)]
            self._lengths[clips] = lengths
        return self._lengths[index]

    def lengths(self) -> Integers:
        """Those of every clip, read-only."""
        self.lengths_of(np.flatnonzero(self._lengths == ALL_ROWS))
        lengths = self._lengths.view()
        lengths.flags.writeable = False
        return lengths

    def describe(self, clip: int, caller: Caller = FOREGROUND) -> Described:
        """A skipped clip has no rows, of the shape that the first good clip has."""
        skipped = self.table.skipped
        good = clip
        if clip in skipped:
            good = next((at for at in range(len(self)) if at not in skipped), clip)
        found = next(self._describe_all(np.array([good]), caller))
        return found if good == clip else Described(0, found.row)

    def expected_row(self, index: Integers, caller: Caller) -> Row:
        """The row that a batch of these clips most likely has. The gather checks it."""
        if self._last_row and not self._rows_vary:
            return self._last_row
        self.files.prefetch(index, caller)  # one round trip for all headers, and an IndexError
        if not len(self):
            raise IndexError("there are no clips")
        self._last_row = self.describe(int(index[0]) % len(self) if len(index) else 0, caller).row
        return self._last_row

    def without_bad_clips(self) -> ClipReader:
        """Skips the clips that cannot be read, or whose rows have another shape than most."""
        clips = np.setdiff1d(np.arange(len(self)), list(self.table.skipped))
        found = dict(zip(clips.tolist(), self._try_describe(clips), strict=True))
        shapes = collections.Counter(
            _shapes(one.row) for one in found.values() if isinstance(one, Described)
        )
        usual = max(shapes, key=shapes.__getitem__, default="")
        reasons = {}
        for clip, one in found.items():
            if isinstance(one, NotServed):
                raise one
            if isinstance(one, Exception):
                reasons[clip] = one.args[0] if isinstance(one, KeyError) else str(one)
            elif _shapes(one.row) != usual:
                own, most = (textwrap.shorten(text, 200) for text in (_shapes(one.row), usual))
                reasons[clip] = f"{self.table[clip].path}: its rows are {own}, and most are {most}"

        reader = ClipReader(self.table.skipping(reasons)) if reasons else self
        for clip, one in found.items():
            if isinstance(one, Described) and clip not in reasons:
                reader._lengths[clip], reader._last_row = one
        return reader

    def job(
        self, options: GatherOptions, row: Row, index: Integers, start: Integers, out: Any = None
    ) -> GatherJob:
        """Allocates a batch. _batch.run() fills it, and raises FormatError if `row` is wrong."""
        return _batch.job(self.files.native, self._pool, options, row, index, start, out, None)

    def batcher(self, options: GatherOptions) -> tuple[_core.Batcher, Element] | None:
        """For more batches like the last one, of any length, if C can make them by itself."""
        if not (row := self._last_row) or self._rows_vary or (row.joined and row.time_axis):
            return None
        output = options.output_for(row)
        if output.staged:
            return None
        layout = (output.element.numpy, row.shape, row.time_axis, output.columns, output.pad_mode)
        return _core.Batcher(self.files.native, self._pool, *layout), output.element

    def gather(
        self, options: GatherOptions, index: Integers, start: Integers, out: Any = None
    ) -> Gathered:
        row = self.expected_row(index, options.caller)
        try:
            return self._gather_alike(options, row, index, start, out)
        except FormatError:
            # The files may have changed since that row was seen, or may differ only in dtype.
            if not (groups := self._group_by_row(options, index)):
                raise

        first = next(iter(groups))
        self._rows_vary |= first.shape != row.shape
        self._last_row = first
        whole = self.job(options, first, index, start, out)
        hits = 0
        for row, places in groups.items():
            part = self._gather_alike(options, row, index[places], start[places], None)
            whole.batch[places], whole.mask[places] = part.batch, part.mask
            hits += part.hits
        return Gathered(whole.output.element, whole.batch, whole.mask, hits)

    def _gather_alike(
        self, options: GatherOptions, row: Row, index: Integers, start: Integers, out: Any
    ) -> Gathered:
        try:
            job = self.job(options, row, index, start, out)
            hits = _batch.run([job], options.threads, options.caller)
        except NotDecoded:
            held = self.files.hold_results(index, options.caller)
            job = _batch.job(self.files.native, self._pool, options, row, index, start, out, held)
            hits = _batch.run([job], options.threads, options.caller)
        return Gathered(job.output.element, job.batch, job.mask, hits)

    def _group_by_row(self, options: GatherOptions, index: Integers) -> dict[Row, list[int]]:
        """The places in a batch that each kind of row has. Raises if they cannot share a batch."""
        clips = index % len(self)
        places = [at for at, clip in enumerate(clips.tolist()) if clip not in self.table.skipped]
        groups: dict[Row, list[int]] = {}
        found = self._describe_all(clips[places], options.caller)
        for at, (_, row) in zip(places, found, strict=True):
            groups.setdefault(row, []).append(at)
            first = next(iter(groups))
            if row.shape != first.shape or (options.dtype is None and row.dtype != first.dtype):
                raise FormatError(
                    f"{self.table.name(clips[at])} has rows of {row.dtype} {row.shape}, but "
                    f"{self.table.name(clips[places[0]])} has rows of {first.dtype} {first.shape}"
                ) from None
        if groups:
            next(iter(groups.values())).extend(set(range(len(clips))) - set(places))
        return groups

    def _describe_all(self, clips: Integers, caller: Caller) -> Iterator[Described]:
        for found in self._try_describe(clips, caller):
            if isinstance(found, Exception):
                raise found
            yield found

    def _try_describe(
        self, clips: Integers, caller: Caller = FOREGROUND
    ) -> Iterator[Described | Exception]:
        """Each clip's length and row, or what is wrong with it."""
        for batch in self.files.batches_of(clips, caller):
            yield from self._open_and_describe(batch, caller)

    def _open_and_describe(self, clips: Integers, caller: Caller) -> list[Described | Exception]:
        numbers, file_of = np.unique(self.table.entries[clips, FILE], return_inverse=True)
        files = self.files.open(numbers, 0, caller)
        found: list[Described | Exception] = []
        for clip, number in zip(clips.tolist(), file_of.tolist(), strict=True):
            file = files[number]
            describe = functools.partial(self._describe, clip=clip)
            try:
                found.append(
                    file if isinstance(file, Exception) else file.apply(describe, caller.cancelled)
                )
            except (Unavailable, InterruptedError):
                raise
            except (FormatError, KeyError, OSError) as error:
                found.append(error.with_traceback(None))  # whose frames would hold the segment
        return found

    def _describe(self, file: File, clip: int) -> Described:
        _, array, first, rows, _ = self.table[clip]
        layouts = [
            Layout.of_array(file, key, array.raw).time_first(file, array.axis) for key in array.keys
        ]
        if rows != ALL_ROWS:
            layouts = [layout.rows(file, first, rows) for layout in layouts]
        length = layouts[0].shape[0]
        for key, layout in zip(array.keys, layouts, strict=True):
            if layout.shape[0] != length:
                raise FormatError(
                    f"{file.path}: {shown_key(array.keys[0])!r} and {shown_key(key)!r} have "
                    f"different numbers of rows: {[length, layout.shape[0]]}. A list of keys "
                    "puts rows side by side. For one clip for each key, use Clips.members()"
                )
        parts = tuple(Part(layout.element, layout.shape[1:]) for layout in layouts)
        time_axis = array.axis if self.table.keep_axis else 0
        return Described(length, _batch.row_of(parts, array.joined, time_axis))


def _shapes(row: Row) -> str:
    return " + ".join(str(part.shape) for part in row.parts)
