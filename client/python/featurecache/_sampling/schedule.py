"""This rank's batches.

The ranks of a shard take turns to draw from its order. What they draw is a unit: one sample, or
with buckets one whole batch. A shard that has fewer units than others starts again from its first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from featurecache._arguments import Integers
from featurecache._sampling.buckets import Batches, Buckets
from featurecache._sampling.hashing import RandomStream
from featurecache._sampling.position import Position
from featurecache._sampling.ranks import Ranks
from featurecache._sampling.samples import Draw, Order, Samples

_MOST_BATCHES_IN_A_SPAN = 32


class Span(NamedTuple):
    """Consecutive batches of one epoch, which are planned together."""

    positions: list[Position]  # before each batch, and after the last
    offsets: list[int]  # in the draw: of each batch, and of the end
    draw: Callable[[], Draw]  # it may be slow, so it is called in the background


class Schedule(Protocol):
    ranks: Ranks
    is_thread_safe: bool  # spans() may be read in the background

    def batch_count(self, position: Position) -> int | None:
        """How many are left in the epoch for this rank, if that is known."""

    def is_over(self, position: Position) -> bool:
        """Whether the epoch ends here, for every rank."""

    def repeats_samples(self, position: Position) -> bool:
        """Whether some are drawn twice in this epoch, to give all ranks as many."""

    def after(self, position: Position, batches: int) -> Position: ...

    def spans(self, position: Position) -> Iterator[Span]:
        """From here on. It may go on into the next epochs."""


class _Units(NamedTuple):
    """A shard's order, as it is drawn from."""

    order: Order
    batches: Batches | None

    @property
    def size(self) -> int:
        return self.order.size if self.batches is None else len(self.batches.sizes)

    def draw(self, units: Integers) -> Draw:
        return self.order.draw(units if self.batches is None else self.batches.places_of(units))

    def places_after(self, done: int) -> Integers | range:
        if self.batches is None:
            return range(done, self.size)
        return self.batches.places_of(np.arange(done, self.size))


class _Epoch(NamedTuple):
    sizes: list[int]  # of each shard
    own: _Units


class SeededSchedule:
    """Epochs that follow from the seed, one after another."""

    is_thread_safe = True

    def __init__(
        self,
        samples: Samples,
        batching: Buckets | int,
        ranks: Ranks,
        drop_last: bool,
        even: bool,
    ) -> None:
        """`batching` is the buckets, or else the batch size."""
        samples.check_shard(ranks.shard, ranks.shards)
        self.ranks = ranks
        self._samples = samples
        self._buckets = batching if isinstance(batching, Buckets) else None
        self._units_per_batch = 1 if isinstance(batching, Buckets) else batching
        self._drop_last = drop_last
        self._even = even or drop_last
        self._epochs: dict[Position, _Epoch] = {}

    def batch_count(self, position: Position) -> int:
        return -(-self._units_left(position) // self._units_per_batch)

    def is_over(self, position: Position) -> bool:
        if self._even:
            return not self._units_left(position)
        return position.done >= max(self._epoch(position).sizes)

    def repeats_samples(self, position: Position) -> bool:
        sizes = self._epoch(position).sizes
        is_exact = min(sizes) == max(sizes) and sizes[0] % self.ranks.per_shard == 0
        return self._even and not self._drop_last and not is_exact

    def after(self, position: Position, batches: int) -> Position:
        return self._positions(position, [batches * self._units_per_batch])[0]

    def spans(self, position: Position) -> Iterator[Span]:
        """They start short, so that the first batch waits for no clips but its own."""
        batches = 1
        while (left := self._units_left(position)) or position.is_within_epoch:
            while left:
                count = min(left, batches * self._units_per_batch)
                span = self._span(position, count)
                yield span
                position, left = span.positions[-1], left - count
                batches = min(2 * batches, _MOST_BATCHES_IN_A_SPAN)
            position = position.next_epoch()

    def _span(self, position: Position, count: int) -> Span:
        own = self._epoch(position).own
        offsets = [*range(0, count, self._units_per_batch), count]
        positions = [position, *self._positions(position, offsets[1:])]
        first, step = position.done + self.ranks.turn, self.ranks.per_shard

        def units() -> Integers:
            return np.arange(first, first + count * step, step) % own.size

        if own.batches is not None:
            offsets = [0, *own.batches.sizes[units()].cumsum().tolist()]
        return Span(positions, offsets, lambda: own.draw(units()))

    def _positions(self, position: Position, counts: list[int]) -> list[Position]:
        """Where the job is once this rank has drawn so many more units."""
        if self._even:
            left = self._units_left(position)
            return [
                position.at(position.done + min(n, left) * self.ranks.per_shard) for n in counts
            ]
        # Other ranks may have drawn more in the same step, but they must all agree on the position.
        size, end = self._units_per_batch, max(self._epoch(position).sizes)
        steps = (-(-count // size) * size * self.ranks.per_shard for count in counts)
        return [position.at(min(position.done + step, end)) for step in steps]

    def _units_left(self, position: Position) -> int:
        sizes, ranks = self._epoch(position).sizes, self.ranks
        if self._drop_last:
            step = ranks.per_shard * self._units_per_batch
            return max(min(sizes) - position.done, 0) // step * self._units_per_batch
        if self._even:
            return len(range(position.done, max(sizes), ranks.per_shard))
        return len(range(position.done + ranks.turn, sizes[ranks.shard], ranks.per_shard))

    def _epoch(self, position: Position) -> _Epoch:
        start = position.at(0)
        if not (epoch := self._epochs.get(start)):
            epoch = self._arrange(start)
            # The epoch under way is kept while the next one is prefetched.
            self._epochs = {**dict(list(self._epochs.items())[-1:]), start: epoch}
        return epoch

    def _arrange(self, position: Position) -> _Epoch:
        units_of = functools.partial(self._units_of, position.random)
        left = None
        for shards, done in position.earlier:
            unseen = [(one.order, one.places_after(done)) for one in units_of(shards, left)]
            left = self._samples.left_after(left, unseen)
        units = units_of(self.ranks.shards, left)
        own = units[self.ranks.shard]
        if not own.size:  # this node has nothing left, but may have to keep step with the others
            own = units_of(self.ranks.shards, None)[self.ranks.shard]
        return _Epoch([one.size for one in units], own)

    def _units_of(self, random: RandomStream, shards: int, left: object) -> list[_Units]:
        orders = self._samples.orders(random, shards, left)
        buckets = self._buckets
        return [_Units(order, buckets.cut(order, random) if buckets else None) for order in orders]
