"""The fields of a Loader or a Dataset: where each sample's windows lie."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurecache import _core
from featurecache._arguments import Integers, check_choice, whole_number
from featurecache._caller import Caller
from featurecache._clip_reader import ClipReader
from featurecache._clips import Clips, reader_of
from featurecache._feeding import per_sample
from featurecache._feeding.pairing import warn_if_unpaired
from featurecache._feeding.per_sample import PerSample
from featurecache._feeding.positions import first_position, last_position, row_at
from featurecache._sampling.hashing import RandomStream
from featurecache._sampling.samples import NO_START, Draw
from featurecache._window import Window


@dataclass(slots=True)
class Plan:
    index: Integers
    start: Integers
    rows: dict[str, Integers]  # each window's first row, or each whole clip's number of rows

    def part(self, samples: slice) -> Plan:
        rows = {name: values[samples] for name, values in self.rows.items()}
        return Plan(self.index[samples], self.start[samples], rows)


class Fields:
    def __init__(
        self, fields: Mapping[str, Any], start: str, stride: int, short: str, workers: int = 1
    ) -> None:
        if not isinstance(fields, Mapping):
            raise TypeError(f"fields must be a dict of names, not {type(fields).__name__}")
        check_choice("start", start, "random", "begin", "end", "all")
        check_choice("short", short, "pad", "drop")
        self.start, self.short = start, short
        self._stride = whole_number("stride", stride, 1)
        if stride != 1 and start != "all":
            raise ValueError('stride needs start="all"')

        self._workers = workers
        self.names = list(fields)
        self.windows: dict[str, Window] = {}
        self.readers: dict[str, ClipReader] = {}
        self.in_memory: dict[str, Any] = {}
        self.per_sample: dict[str, PerSample] = {}
        sizes = {name: self._add(name, field) for name, field in fields.items()}
        if not self.readers:
            raise ValueError("there must be at least one Window or Clips among the fields")
        for name in ("index", "start", *(f"{name}_mask" for name in self.readers)):
            if name in fields:
                raise ValueError(f"a field cannot be called {name!r}: batches have that already")

        first, self._leader = next(iter(self.readers.items()))
        self.clip_count = len(self._leader)
        for name, size in sizes.items():
            if size not in (None, self.clip_count):
                raise ValueError(
                    f"field {name!r} has {size} entries, but {first!r} has {self.clip_count}"
                )
        self._distinct = list(dict.fromkeys(self.readers.values()))
        self._tied = [window for window in self.windows.values() if not window.independent]
        if start == "all" and not self._tied:
            raise ValueError('start="all" needs a Window that is not independent')
        tables = [reader.table for reader in self._distinct if reader.table.has_file_per_clip]
        warn_if_unpaired([table.paths() for table in tables], stacklevel=3)

    def _add(self, name: str, field: Any) -> int | None:
        """Returns its number of entries, if it has one."""
        if isinstance(field, Window):
            self.windows[name], field = field, field.clips
        if isinstance(field, Clips):
            self.readers[name] = reader_of(field)
        elif isinstance(field, PerSample):
            self.per_sample[name] = field
            return None
        elif made := per_sample.of_dataset(field):
            self.per_sample[name] = made
        else:
            field = self.in_memory[name] = per_sample.in_memory(name, field)
        return len(field)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the lists of clips, whatever the fields are called and however they are cut."""
        lists = {reader.table.digest() for reader in self._distinct}
        return hashlib.sha256(b"".join(sorted(lists))).hexdigest()

    def usable_clips(self) -> Integers:
        """Those that were not skipped, and with short="drop" those in which the windows fit."""
        usable = np.ones(self.clip_count, bool)
        for reader in self._distinct:
            usable[list(reader.table.skipped)] = False
        clips = np.flatnonzero(usable)
        cause = "every one was skipped" if self.clip_count else "the fields are empty"
        if self.short == "drop" and len(clips):
            clips, cause = clips[self._fit(clips)], "the windows fit in none of them"
        if not len(clips):
            raise ValueError(f"there are no clips to draw: {cause}")
        return clips

    def _fit(self, clips: Integers) -> Any:
        fit = self._stride_positions(clips)[1] > 0 if self._tied else np.ones(len(clips), bool)
        for window in self.windows.values():
            if window.independent:
                first, last = _fitting([window], lambda reader: self._lengths(reader, clips))
                fit &= last >= first
        return fit

    def every_position(self, clips: Integers) -> tuple[Integers, Integers, int]:
        """Each clip's first position, its count of them, and the stride. A short clip has one."""
        first, counts = self._stride_positions(clips)
        firsts = np.where(counts > 0, first, max(map(first_position, self._tied)))
        return firsts, np.maximum(counts, 1), self._stride

    def _stride_positions(self, clips: Integers) -> tuple[int, Integers]:
        """The first multiple of the stride at which the windows fit, and how many there are."""
        first, last = _fitting(self._tied, lambda reader: self._lengths(reader, clips))
        first += -first % self._stride
        return first, (last - first) // self._stride + 1

    def shard_of(self, rule: str, count: int) -> Integers:
        tables = [reader.table for reader in self._distinct]
        table = max(tables, key=lambda one: (one.has_file_per_clip, len(set(one.files)) > 1))
        if len(set(table.files)) == 1 and not table.has_file_per_clip:
            raise ValueError("shard='node' goes by file names, and these clips are all in one file")
        return table.per_clip([_core.path_shard(path, rule, count) for path in table.files])

    def lengths_of(self, index: Integers) -> Integers:
        """In the first Window or Clips."""
        return self._lengths(self._leader, index)

    def _lengths(self, reader: ClipReader, index: Integers) -> Integers:
        return reader.lengths_of(index, Caller(workers=self._workers))

    def lengths_within(self, max_rows: int) -> Integers:
        """Each clip's length in the first Clips, or 0 if it is never drawn."""
        whole = [reader for name, reader in self.readers.items() if name not in self.windows]
        if not whole:
            raise ValueError("max_rows needs a field that is a Clips: windows all have one length")
        clips, lengths = self.usable_clips(), np.zeros(self.clip_count, np.int64)
        lengths[clips] = self._lengths(whole[0], clips)
        if len(long := np.flatnonzero(lengths > max_rows)):
            others = f", and {len(long) - 1} more clips are too long" if len(long) > 1 else ""
            raise ValueError(
                f"{whole[0].table.name(int(long[0]))} has {lengths[long[0]]} rows, but max_rows is "
                f"{max_rows}{others}. Raise it, or select with clips[clips.lengths <= max_rows]"
            )
        return lengths

    def plan(
        self, draw: Draw, random: RandomStream, ahead: bool, cold: bool, caller: Caller
    ) -> Plan:
        """A plan that is made `ahead` of its batches may raise TooEarly.

        Such a plan also decodes their files, and opens them if the cache is `cold`, so that they
        begin to be fetched.
        """
        measure = ClipReader.lengths_ahead if ahead else ClipReader.lengths_of
        lengths = functools.cache(lambda reader: measure(reader, draw.index, caller))

        def choose(how: str, purpose: str, windows: list[Window]) -> Integers:
            if how == "begin" or not windows:
                return np.full(len(draw.index), max(map(first_position, windows), default=0))
            first, last = _fitting(windows, lengths)
            last = np.maximum(last, first)
            return (
                last if how == "end" else first + random.below(purpose, draw.keys, last - first + 1)
            )

        start = draw.starts
        if start is None:
            start = choose(self.start, "start", self._tied)
        elif (missing := start == NO_START).any():
            start = np.where(missing, choose(self.start, "start", self._tied), start)

        rows = {}
        for name, reader in self.readers.items():
            if (window := self.windows.get(name)) is None:
                rows[name] = lengths(reader)
                continue
            position = choose("random", f"field {name}", [window]) if window.independent else start
            rows[name] = row_at(window, position) - window.before
        for reader in self._distinct if ahead else ():
            if cold or reader.files.is_decoding:
                reader.prefetch_ahead(draw.index, caller)
        return Plan(draw.index, start, rows)


def _fitting(
    windows: Iterable[Window], lengths: Callable[[ClipReader], Integers]
) -> tuple[int, Integers]:
    """The first position at which all the windows fit, and each clip's last."""
    lasts = [last_position(window, lengths(reader_of(window.clips))) for window in windows]
    return max(map(first_position, windows)), functools.reduce(np.minimum, lasts)
