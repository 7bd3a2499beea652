"""A Loader's fields: where in its clip each sample lies, and gathering all of them at once."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from featurecache import _batch, _core, _dtypes
from featurecache._batch import Cancelled, GatherJob, GatherOptions
from featurecache._clips import Clips, reader_of
from featurecache._device import Delivery, Item
from featurecache._sampling import Dice, Draw, Integers
from featurecache._window import Window


@dataclass
class Plan:
    index: Integers
    start: Integers
    rows: dict[str, Integers]  # each window's first row, or each whole clip's number of rows

    def part(self, samples: slice) -> Plan:
        rows = {name: values[samples] for name, values in self.rows.items()}
        return Plan(self.index[samples], self.start[samples], rows)


class _Request(NamedTuple):
    """One field of one batch."""

    clips: Clips
    order: GatherOptions
    start: Integers
    out: Any
    widen: bool
    blank: GatherJob


class Fields:
    def __init__(self, fields: Mapping[str, Any], start: str, threads: int) -> None:
        if not isinstance(fields, Mapping):
            raise TypeError(f"fields must be a dict of names, not {type(fields).__name__}")
        if start not in ("random", "begin", "end"):
            raise ValueError(f"start must be 'random', 'begin' or 'end', not {start!r}")
        self._start = start
        self._threads = threads
        self._names = list(fields)
        self._windows: dict[str, Window] = {}
        self._clips: dict[str, Clips] = {}
        self._plain: dict[str, Any] = {}
        for name, field in fields.items():
            if isinstance(field, Window):
                self._windows[name], self._clips[name] = field, field.clips
            elif isinstance(field, Clips):
                self._clips[name] = field
            else:
                self._plain[name] = _plain_array(name, field)
        if not self._clips:
            raise ValueError("a Loader needs at least one Window or Clips among its fields")
        for name in ("index", "start", *(f"{name}_mask" for name in self._clips)):
            if name in fields:
                raise ValueError(f"a field cannot be called {name!r}: batches have that already")

        first, self._leader = next(iter(self._clips.items()))
        self.clip_count = len(self._leader)
        self.windows_per_sample = len(self._clips)
        for name, entries in {**self._clips, **self._plain}.items():
            if len(entries) != self.clip_count:
                raise ValueError(
                    f"field {name!r} has {len(entries)} entries, "
                    f"but {first!r} has {self.clip_count}"
                )
        self._fingerprint: str | None = None
        self._warn_if_unpaired()

    def _distinct(self) -> list[Clips]:
        return list(dict.fromkeys(self._clips.values()))

    def _named(self) -> list[Clips]:
        return [clips for clips in self._distinct() if reader_of(clips).table.has_file_per_clip]

    def _warn_if_unpaired(self) -> None:
        named = self._named()
        if len(named) < 2:
            return
        names = _clip_names(named[0].paths)
        for other in named[1:]:
            pairs = enumerate(zip(names, _clip_names(other.paths), strict=True))
            odd = [at for at, (one, another) in pairs if one != another]
            if odd and self.clip_count > 1:
                warnings.warn(
                    f"the file names of {len(odd)} clips do not pair up: clip {odd[0]} is "
                    f"{named[0].paths[odd[0]]!r} and {other.paths[odd[0]]!r}",
                    stacklevel=4,
                )

    def usable_clips(self) -> Integers:
        usable = np.ones(self.clip_count, bool)
        for clips in self._distinct():
            if skipped := set(clips.skipped):
                usable &= [path not in skipped for path in clips.paths]
        if not usable.any():
            cause = "every one was skipped" if self.clip_count else "the fields are empty"
            raise ValueError(f"there are no clips to draw: {cause}")
        return np.flatnonzero(usable)

    def shard_of(self, count: int) -> Integers:
        if not (named := self._named()):
            raise ValueError("shard='node' goes by file names, and packed clips have none")
        return np.array(
            [_core.path_shard(path, "prefix", count) for path in named[0].paths], np.int64
        )

    def lengths_of(self, index: Integers) -> Integers:
        return reader_of(self._leader).lengths_of(index)

    def fingerprint(self) -> str:
        """Of the lists of clips, whatever the fields are called and however they are cut."""
        if self._fingerprint is None:
            lists = {reader_of(clips).table.digest() for clips in self._distinct()}
            self._fingerprint = hashlib.sha256(b"".join(sorted(lists))).hexdigest()
        return self._fingerprint

    def plan(self, draw: Draw, dice: Dice, cold: bool, cancelled: Cancelled) -> Plan:
        """If the cache is `cold`, this also opens the files, which starts them on their way."""
        lengths = functools.cache(lambda clips: reader_of(clips).lengths_of(draw.index, cancelled))

        def anywhere(purpose: str, last: Integers) -> Integers:
            return (dice.roll(purpose, draw.keys) * (last + 1)).astype(np.int64)

        tied = [window for window in self._windows.values() if not window.independent]
        start: Integers = np.zeros(len(draw.index), np.int64)
        if tied and self._start != "begin" and len(draw.starts) < len(start):
            lasts = [window._last_position(lengths(window.clips)) for window in tied]
            last = functools.reduce(np.minimum, lasts)
            start = last if self._start == "end" else anywhere("start", last)
        for place, given in draw.starts.items():
            start[place] = given

        rows = {}
        for name, clips in self._clips.items():
            if (window := self._windows.get(name)) is None:
                rows[name] = lengths(clips)
                continue
            position = start
            if window.independent:
                position = anywhere(f"field {name}", window._last_position(lengths(clips)))
            rows[name] = window._row_at(position) - window.before
        for clips in self._distinct() if cold else ():
            reader_of(clips).prefetch(draw.index, cancelled)
        return Plan(draw.index, start, rows)

    def gather(
        self, plan: Plan, delivery: Delivery, cancelled: Cancelled
    ) -> tuple[dict[str, Item], int]:
        """The batch, and how many of its windows were hits."""
        requests = {name: self._request(name, plan, delivery, cancelled) for name in self._clips}
        made: dict[str, tuple[Item, Item]] = {}
        try:
            hits = _batch.run([one.blank for one in requests.values()], self._threads, cancelled)
            for name, one in requests.items():
                values = one.blank.batch if one.out is None else one.out
                made[name] = Item(values, one.blank.output.element, one.widen), Item(one.blank.mask)
        except _core.FormatError:
            # Clips knows what to do about files that differ in dtype, or have changed their shape.
            hits = 0
            for name, one in requests.items():
                options = one.order._replace(dtype="float32") if one.widen else one.order
                element, values, mask, field_hits = reader_of(one.clips).gather(
                    options, plan.index, one.start
                )
                made[name] = Item(values, element), Item(mask)
                hits += field_hits

        batch = {}
        for name in self._names:
            if name in made:
                batch[name], batch[f"{name}_mask"] = made[name]
            else:
                batch[name] = Item(self._plain[name][plan.index])
        return {**batch, "index": Item(plan.index), "start": Item(plan.start)}, hits

    def _request(self, name: str, plan: Plan, delivery: Delivery, cancelled: Cancelled) -> _Request:
        clips, start = self._clips[name], plan.rows[name]
        if window := self._windows.get(name):
            length = window.before + window.length + window.after
            dtype, pad = window.dtype, window.pad
        else:
            length, start = int(start.max()), np.zeros(len(start), np.int64)
            dtype, pad = None, 0
        row = reader_of(clips).expected_row(plan.index, cancelled)
        widen = delivery.widens(row.dtype, dtype, pad)
        order = GatherOptions(
            length, None if widen else dtype, pad, delivery.for_torch, self._threads, cancelled
        )
        out = delivery.buffer(len(start), order, row)
        blank = reader_of(clips).job(order, row, plan.index, start, out)
        return _Request(clips, order, start, out, widen, blank)


def _plain_array(name: str, field: Any) -> Any:
    """Something that an array of indices picks from."""
    if _dtypes.is_tensor(field):
        tensor = field.detach().cpu()
        array = tensor if _dtypes.element(tensor.dtype).foreign else tensor.numpy()
    else:
        try:
            array = np.asarray(field)
        except ValueError:  # its entries differ in shape
            array = np.fromiter(field, object)
    if not array.ndim:
        raise TypeError(
            f"field {name!r} must be a Window, Clips or an array with one entry per clip, "
            f"not {type(field).__name__}"
        )
    return array


def _clip_names(paths: Sequence[str]) -> list[str]:
    """Up to the first dot of each file's name, or of its folder's if all files are called alike."""
    parts = [path.rsplit("/", 2) for path in paths]
    stems = [part[-1].partition(".")[0] for part in parts]
    if len(set(stems)) == 1:
        return [part[-2].partition(".")[0] for part in parts]
    return stems
