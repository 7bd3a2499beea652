"""The schedule of a Loader that was given a sampler or a batch sampler."""

from __future__ import annotations

import functools
import itertools
import operator
import reprlib
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

from featurecache._arguments import Integers
from featurecache._sampling.position import Position
from featurecache._sampling.ranks import Ranks
from featurecache._sampling.samples import NO_START, Draw
from featurecache._sampling.schedule import Span

_USE_BATCH_SAMPLER = "if it gives whole batches, pass it as batch_sampler="


def refuse_batch_sampler(sampler: Any) -> None:
    """A batch of two would pass for (index, start), and half of the samples would be lost."""
    if any(kind.__name__ in ("BatchSampler", "DataLoader") for kind in type(sampler).__mro__):
        raise TypeError(
            f"sampler is a {type(sampler).__name__}, which gives whole batches: "
            "pass it as batch_sampler=, with no batch_size"
        )


def parse_samples(samples: Sequence[Any], count: int) -> tuple[Integers, Integers]:
    """From each `index` or `(index, start)`, an index from 0, and a start or NO_START."""
    if set(map(type, samples)) == {int} and min(samples) >= 0 and max(samples) < count:
        return np.array(samples, np.int64), np.full(len(samples), NO_START)
    parsed = [_parse_sample(sample, count) for sample in samples]
    index, starts = np.array(parsed, np.int64).reshape(-1, 2).T.copy()
    return index, starts


def _parse_sample(sample: Any, count: int) -> tuple[int, int]:
    try:
        index, start = map(operator.index, sample if _is_sequence(sample) else (sample, NO_START))
    except (TypeError, ValueError):
        hint = f"; {_USE_BATCH_SAMPLER}" if _is_sequence(sample) else ""
        raise TypeError(
            f"the sampler gave {reprlib.repr(sample)}, not index or (index, start){hint}"
        ) from None
    if not -count <= index < count:
        raise IndexError(f"the sampler gave {index}, but there are {count} clips")
    return index % count, start


def _is_sequence(sample: Any) -> bool:
    return isinstance(sample, (tuple, list)) or bool(getattr(sample, "ndim", 0))


class SamplerSchedule:
    """The caller's own samples, for one pass. A unit is one item of the sampler.

    The sampler is read on the caller's thread, and no sooner than its pass begins, because it may
    use a global generator or be told its epoch between passes.
    """

    is_thread_safe = False

    def __init__(
        self,
        sampler: Iterable[Any],
        batch_size: int | None,
        ranks: Ranks,
        drop_last: bool,
        clip_count: int,
    ) -> None:
        """With no `batch_size`, each item is a batch."""
        self.ranks = ranks
        self._sampler = sampler
        self._gives_batches = batch_size is None
        self._units_per_batch = batch_size or 1
        self._drop_last = drop_last
        self._clip_count = clip_count

    def batch_count(self, position: Position) -> int | None:
        if not isinstance(self._sampler, Sized):
            return None
        try:
            left = max(len(self._sampler) - position.done // self.ranks.per_shard, 0)
        except TypeError:  # as from a BatchSampler round a sampler that has no len()
            return None
        size = self._units_per_batch
        return left // size if self._drop_last else -(-left // size)

    def is_over(self, position: Position) -> bool:
        return self.batch_count(position) == 0

    def repeats_samples(self, position: Position) -> bool:
        return False

    def after(self, position: Position, batches: int) -> Position:
        return position.at(position.done + batches * self._units_per_batch * self.ranks.per_shard)

    def spans(self, position: Position) -> Iterator[Span]:
        size, ranks = self._units_per_batch, self.ranks.per_shard
        items = itertools.islice(self._sampler, position.done // ranks, None)
        while units := list(itertools.islice(items, size)):
            after = position.at(position.done + len(units) * ranks)
            if len(units) == size or not self._drop_last:
                samples = _batch_of(units[0]) if self._gives_batches else units
                draw = functools.partial(self._draw, samples, position)
                yield Span([position, after], [0, len(samples)], draw)
            position = after

    def _draw(self, samples: list[Any], position: Position) -> Draw:
        index, starts = parse_samples(samples, self._clip_count)
        first, places = position.done + self.ranks.turn, np.arange(len(samples))
        if self._gives_batches:
            return Draw(index, (first << 32) + places, starts)
        self._check_pairs(samples)
        return Draw(index, first + places * self.ranks.per_shard, starts)

    def _check_pairs(self, samples: list[Any]) -> None:
        """A list of two may be a batch. A tuple, or a row of a table of samples, is not."""
        doubtful = (one for one in samples if _is_sequence(one) and not isinstance(one, tuple))
        if next(doubtful, None) is not None and getattr(self._sampler, "ndim", 0) != 2:
            warnings.warn(
                f"the sampler gave a list of two, which is read as (index, start): "
                f"{_USE_BATCH_SAMPLER}. If it does not, have it give tuples",
                stacklevel=1,
            )


def _batch_of(item: Any) -> list[Any]:
    if not (_is_sequence(item) or isinstance(item, range)) or not len(item):
        raise TypeError(f"batch_sampler gave {reprlib.repr(item)}, not a list of samples")
    return list(item)
