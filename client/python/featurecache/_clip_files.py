"""Opens the files of a ClipTable, many at a time. A missing result is decoded on the way."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from featurecache import _core
from featurecache._arguments import Integers
from featurecache._caller import FOREGROUND, Caller
from featurecache._clip_table import ALL_ROWS, FILE, ROWS, ArraySpec, ClipTable
from featurecache._core import File, NotDecoded, Unavailable
from featurecache._decoding import results
from featurecache._decoding.results import Source
from featurecache._layout import raw_for_c

# How many files are open at once. A result that the cache has no room for is in this process's own
# memory while it is open, so fewer of those are.
_OPEN_BATCH = 256
_DECODE_BATCH = 32


class ClipFiles:
    """`index` is of clips, and `numbers` of the table's files."""

    def __init__(self, table: ClipTable) -> None:
        self._table = table
        self._sources = {at: Source(table.files[at], one) for at, one in table.decoders.items()}
        names: list[Any] = list(table.files)
        for at, source in self._sources.items():
            names[at] = source.name
        self.native = _core.ClipSet(tuple(names), tuple(map(_for_c, table.arrays)), table.entries)
        # Some are not cached and cannot be read by rows, so each open fetches or decodes them.
        self.reopens_files = False
        self.is_decoding = bool(self._sources)  # results were missing when it last looked

    def map_cached(self) -> None:
        """Maps what is cached now, so that forked workers inherit the mappings."""
        with contextlib.suppress(Unavailable):
            self.native.map_cached()

    def check_decoder(self) -> None:
        """Runs a check that is due now, because DataLoader workers may do all the reading."""
        due = [at for at, source in self._sources.items() if source.decoder._check.is_due]
        some = np.array(due[:: max(len(due) // _DECODE_BATCH, 1)], np.int64)
        with contextlib.suppress(Unavailable):
            self._check(some, self.native.open(some, _core.NO_WAIT) if due else [], FOREGROUND)

    def prefetch(self, index: Integers, caller: Caller = FOREGROUND) -> None:
        """Opens or decodes these clips' files. Their errors are left to the gather."""
        if not self._sources:
            self.reopens_files |= self.native.prefetch(index, caller.cancelled)
            return
        missing = index[self.native.measure(index, caller.cancelled) == ALL_ROWS]
        self.is_decoding = len(missing) > 0
        numbers = np.array(list(dict.fromkeys(self._table.entries[missing, FILE])), np.int64)
        for batch in self.batches_of(numbers, caller):
            if not self.reopens_files:  # or else the gather would have to decode them again
                self.open(batch, 0, caller, wait=False)

    def cache_all(self, caller: Caller) -> Iterator[bool]:
        """Fetches or decodes each file, and says whether it fitted. Claimed files come last."""
        claimed: list[int] = []
        for wait in (False, True):
            for batch in self.batches_of(np.array(claimed) if wait else self.in_use(), caller):
                files = self.open(batch, _core.WHOLE, caller, wait)
                for number, file in zip(batch.tolist(), files, strict=True):
                    if isinstance(file, NotDecoded):
                        claimed.append(number)
                    elif isinstance(file, Exception):
                        raise file
                    else:
                        yield file.shared

    def in_use(self) -> Integers:
        """Those that some clip has rows in."""
        entries = self._table.entries
        return np.unique(entries[entries[:, ROWS] != 0, FILE])

    def hold_results(self, index: Integers, caller: Caller) -> dict[int, File]:
        """A result that is held can be gathered even if the cache has no room for it."""
        entries = self._table.entries[index]
        numbers = sorted(self._sources.keys() & set(entries[entries[:, ROWS] != 0, FILE].tolist()))
        held = {}
        for number, file in zip(numbers, self.open(np.array(numbers), 0, caller), strict=True):
            if isinstance(file, Exception):
                raise file
            held[number] = file
        return held

    def batches_of(self, items: Integers, caller: Caller) -> Iterator[Integers]:
        size = max(_DECODE_BATCH, 4 * caller.workers) if self._sources else _OPEN_BATCH
        return (items[first : first + size] for first in range(0, len(items), size))

    def open(
        self, numbers: Integers, flags: int, caller: Caller, wait: bool = True
    ) -> list[File | Exception]:
        """Decodes what is missing. `wait` is as for results.decode_all()."""
        files = self.native.open(numbers, flags, caller.cancelled)
        if missing := [at for at, file in enumerate(files) if isinstance(file, NotDecoded)]:
            sources = [self._sources[numbers[at]] for at in missing]
            for at, result in zip(missing, results.decode_all(sources, caller, wait), strict=True):
                files[at] = result
                if isinstance(result, File):
                    self.reopens_files = not result.shared
        self._check(numbers, files, caller)
        return files

    def _check(self, numbers: Integers, files: list[File | Exception], caller: Caller) -> None:
        for number, file in zip(numbers.tolist(), files, strict=True) if self._sources else ():
            if number in self._sources and isinstance(file, File):
                results.check(self._sources[number], caller)


def _for_c(array: ArraySpec) -> _core._ArraySpec:
    keys = tuple(
        None if key is None else key.encode(errors="surrogateescape") for key in array.keys
    )
    return keys, array.axis, array.raw and raw_for_c(array.raw)
