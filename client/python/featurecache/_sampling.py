"""Which clips a rank draws, and in what order.

No generator is kept. Every random choice is a hash of the seed, the epoch, its purpose and the
sample's key. So any rank can work out any part of an epoch, a resume replays nothing, and an order
does not change with the version of NumPy.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache._ranks import Ranks

Integers = NDArray[np.int64]

_MOST_BATCHES_IN_A_SPAN = 32


class Dice(NamedTuple):
    seed: int
    epoch: int

    def roll(self, purpose: str, keys: Integers) -> NDArray[np.float64]:
        """A number in [0, 1) for each key, by SplitMix64."""
        name = f"{self.seed} {self.epoch} {purpose}".encode(errors="backslashreplace")
        stream = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), "little")
        bits = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(stream)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        return np.asarray((bits >> np.uint64(11)) * 2.0**-53, np.float64)


class Position(NamedTuple):
    """A point between two batches. It is the same on every rank."""

    seed: int
    epoch: int
    done: int = 0  # samples of each shard's order, over all the ranks that it is dealt to
    # The `shards` and `done` of each earlier part of this epoch that ran on other nodes.
    earlier: tuple[tuple[int, int], ...] = ()

    @property
    def dice(self) -> Dice:
        return Dice(self.seed, self.epoch)

    def after(self, samples: int) -> Position:
        return Position(self.seed, self.epoch, self.done + samples, self.earlier)

    def next_epoch(self) -> Position:
        return Position(self.seed, self.epoch + 1)


@dataclass
class Draw:
    index: Integers
    keys: Integers  # for the dice
    starts: dict[int, int]  # those that a sampler gave, by place in `index`


class Span(NamedTuple):
    """Consecutive batches of one epoch. `draw(position, size)` may be slow, so it is put off."""

    position: Position
    size: int
    draw: Callable[[Position, int], Draw]


@dataclass(frozen=True)
class Dealing:
    """How an order is cut into this rank's batches."""

    ranks: Ranks
    batch_size: int
    drop_last: bool

    def share(self, samples: int) -> int:
        """This rank's count, of so many that are dealt."""
        if self.drop_last:
            return max(samples, 0) // (self.ranks.players * self.batch_size) * self.batch_size
        return -(-max(samples, 0) // self.ranks.players)

    def places(self, position: Position, count: int) -> Integers:
        first = position.done + self.ranks.seat
        return first + np.arange(count, dtype=np.int64) * self.ranks.players


class Order:
    """Epochs that follow from the seed, one after another."""

    def __init__(
        self, dealing: Dealing, clips: Integers, shard_of: Callable[[int], Integers]
    ) -> None:
        """Only `clips` are drawn. `shard_of(count)` gives the shard of every clip."""
        self._dealing = dealing
        self._ranks = dealing.ranks
        self._shard_of = shard_of
        self._clips = clips
        self._shards = self._split(clips, self._ranks.shards)
        for number, shard in enumerate(self._shards):
            if not len(shard):
                raise ValueError(
                    f"none of the {len(clips)} clips falls to node {number} of "
                    f"{len(self._shards)}: a file's name up to its first dot decides its node"
                )

    def _split(self, clips: Integers, count: int) -> list[Integers]:
        if count == 1:
            return [clips]
        shards = self._shard_of(count)[clips]
        return [clips[shards == number] for number in range(count)]

    def _size(self, position: Position) -> int:
        """How far `done` goes."""
        raise NotImplementedError

    def _draw(self, position: Position, count: int) -> Draw:
        raise NotImplementedError

    def left(self, position: Position) -> int:
        """This rank's samples from here to the end of the epoch."""
        return self._dealing.share(self._size(position) - position.done)

    def spans(self, position: Position) -> Iterator[Span]:
        """They start short, so that the first batch waits for no clips but its own."""
        batches = 1
        while (left := self.left(position)) or position.done or position.earlier:
            while left:
                count = min(left, batches * self._dealing.batch_size)
                yield Span(position, count, self._draw)
                position = position.after(count * self._ranks.players)
                left -= count
                batches = min(2 * batches, _MOST_BATCHES_IN_A_SPAN)
            position = position.next_epoch()


class EachOnce(Order):
    """Every clip once in an epoch. A clip's key is its index."""

    def __init__(
        self, dealing: Dealing, clips: Integers, shard_of: Callable[[int], Integers], shuffle: bool
    ) -> None:
        super().__init__(dealing, clips, shard_of)
        self._shuffle = shuffle
        self._latest: tuple[Position, Integers] | None = None

    def _sorted(self, clips: Integers, dice: Dice) -> Integers:
        if not self._shuffle:
            return np.sort(clips)
        # With the index in its low bits, no two numbers tie, and the fastest sort will do.
        lots = (dice.roll("order", clips) * 2**31).astype(np.int64)
        return np.sort(lots << 32 | clips) & (2**32 - 1)

    def _unseen(self, position: Position) -> list[Integers]:
        """For each shard, what the epoch's earlier parts did not reach."""
        if not position.earlier:
            return self._shards
        clips = self._clips
        for shards, done in position.earlier:
            orders = self._split(self._sorted(clips, position.dice), shards)
            clips = np.concatenate([order[done:] for order in orders])
        return self._split(clips, self._ranks.shards)

    def _size(self, position: Position) -> int:
        return (min if self._dealing.drop_last else max)(map(len, self._unseen(position)))

    def _draw(self, position: Position, count: int) -> Draw:
        epoch, latest = position._replace(done=0), self._latest
        if latest is None or latest[0] != epoch:
            clips = self._unseen(position)[self._ranks.shard]
            if not len(clips):  # this node still has to keep step with the others
                clips = self._shards[self._ranks.shard]
            self._latest = latest = epoch, self._sorted(clips, position.dice)
        index = latest[1].take(self._dealing.places(position, count) % len(latest[1]))
        return Draw(index, index, {})


class WithReplacement(Order):
    """Each node draws from its own clips, by weight. A sample's key is its place in the epoch."""

    def __init__(
        self,
        dealing: Dealing,
        clips: Integers,
        shard_of: Callable[[int], Integers],
        weight_of: Callable[[Integers], NDArray[Any]],
        epoch_size: int,
    ) -> None:
        super().__init__(dealing, clips, shard_of)
        self._epoch_size = epoch_size
        self._own = self._shards[self._ranks.shard]
        weights = weight_of(self._own).astype(np.float64)
        if not weights.any():
            raise ValueError("every clip that this rank can draw has a weight of 0")
        totals = np.cumsum(weights / weights.max())
        self._bounds = totals / totals[-1]

    @staticmethod
    def _drawn_earlier(position: Position) -> int:
        return sum(shards * done for shards, done in position.earlier)

    def _size(self, position: Position) -> int:
        rest = self._epoch_size - self._drawn_earlier(position)
        shards = self._ranks.shards
        return rest // shards if self._dealing.drop_last else -(-rest // shards)

    def _draw(self, position: Position, count: int) -> Draw:
        places = self._dealing.places(position, count) % self._size(position)
        keys = self._drawn_earlier(position) + places * self._ranks.shards + self._ranks.shard
        chosen = np.searchsorted(self._bounds, position.dice.roll("clip", keys), side="right")
        return Draw(self._own[chosen], keys, {})


class Sampled:
    """The caller's own samples, for one pass.

    The sampler is read on the caller's thread, and no sooner than its pass begins, because it may
    use a global generator or be told its epoch between passes.
    """

    def __init__(self, dealing: Dealing, sampler: Iterable[Any], clip_count: int) -> None:
        self._dealing = dealing
        self._sampler = sampler
        self._clip_count = clip_count

    def left(self, position: Position) -> int | None:
        if not isinstance(self._sampler, Sized):
            return None
        alone = replace(self._dealing, ranks=Ranks(0, 1, 0, 1))
        return alone.share(len(self._sampler) - position.done // self._dealing.ranks.players)

    def spans(self, position: Position) -> Iterator[Span]:
        size, players = self._dealing.batch_size, self._dealing.ranks.players
        samples = itertools.islice(self._sampler, position.done // players, None)
        while batch := list(itertools.islice(samples, size)):
            if len(batch) == size or not self._dealing.drop_last:
                yield Span(position, len(batch), functools.partial(self._draw, batch))
            position = position.after(len(batch) * players)

    def _draw(self, samples: list[Any], position: Position, count: int) -> Draw:
        index, starts = [], {}
        for place, sample in enumerate(samples):
            try:
                if isinstance(sample, (tuple, list)) or getattr(sample, "ndim", None):
                    clip, start = map(operator.index, sample)
                    starts[place] = start
                else:
                    clip = operator.index(sample)
            except (TypeError, ValueError):
                raise TypeError(
                    f"the sampler gave {sample!r}, not index or (index, start)"
                ) from None
            if not -self._clip_count <= clip < self._clip_count:
                raise IndexError(f"the sampler gave {clip}, but there are {self._clip_count} clips")
            index.append(clip % self._clip_count)
        return Draw(np.array(index, np.int64), self._dealing.places(position, count), starts)
