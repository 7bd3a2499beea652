"""What an epoch is made of, and the order in which each shard draws its part of it.

A job has one shard, or with shard="node" one for each node. An order does not depend on how many
ranks draw from it. If an epoch is resumed on another number of nodes, the samples that are left
are divided and ordered again.
"""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache._arguments import Integers
from featurecache._sampling.hashing import RandomStream

NO_START = np.iinfo(np.int64).min

# Shards of a few clips differ by chance. From this size on, a difference has a cause.
_LARGE_SHARD = 100


@dataclass
class Draw:
    """Some samples."""

    index: Integers  # their clips
    keys: Integers  # what their random choices are hashed from
    starts: Integers | None = None  # NO_START where one is still to be chosen

    def part(self, samples: slice) -> Draw:
        starts = None if self.starts is None else self.starts[samples]
        return Draw(self.index[samples], self.keys[samples], starts)


class Order(NamedTuple):
    """One shard's samples in one epoch."""

    size: int
    draw: Callable[[Integers], Draw]  # those at these places


# For each shard, its order and the places in it that were not reached.
Unseen = Sequence[tuple[Order, "Integers | range"]]


def checksum(*arrays: NDArray[Any]) -> str:
    """For the name of an order that depends on these numbers."""
    data = b"".join(array.astype("<i8").tobytes() for array in arrays)
    return hashlib.blake2b(data, digest_size=4).hexdigest()


class Samples:
    name: str  # in a saved state: two with the same name and clips give the same orders
    count: int

    def __init__(self, clips: Integers, shard_of: Callable[[int], Integers]) -> None:
        """Only `clips` are drawn. `shard_of(count)` gives the shard of every clip."""
        self._clips = clips
        self._shard_of = shard_of
        self._shards = {1: [clips]}

    def orders(self, random: RandomStream, shards: int, left: Any) -> list[Order]:
        """`left` is None for a whole epoch, or what left_after() returned."""
        raise NotImplementedError

    def left_after(self, left: Any, unseen: Unseen) -> Any:
        return np.concatenate([order.draw(np.asarray(at, np.int64)).keys for order, at in unseen])

    def check_shard(self, shard: int, shards: int) -> None:
        """Raises if that shard has nothing to draw."""
        self._clips_by_shard(shards)

    def _clips_by_shard(self, count: int) -> list[Integers]:
        if count not in self._shards:
            shards = self._split(self._clips, self._clips, count)
            _check_balance([len(shard) for shard in shards])
            self._shards[count] = shards
        return self._shards[count]

    def _split(self, keys: Integers, clips: Integers, count: int) -> list[Integers]:
        if count == 1:
            return [keys]
        shards = self._shard_of(count)[clips]
        return [keys[shards == number] for number in range(count)]


def _check_balance(sizes: list[int]) -> None:
    hint = 'a file\'s name decides its node; for names like train.001.npy, use shard_by="stem"'
    if not min(sizes):
        raise ValueError(
            f"none of the {sum(sizes)} clips falls to node {sizes.index(0)} of {len(sizes)}: {hint}"
        )
    if max(sizes) > max(2 * min(sizes), _LARGE_SHARD):
        warnings.warn(
            f"one node has {max(sizes)} clips and another {min(sizes)}: {hint}", stacklevel=2
        )


class EachOnce(Samples):
    """Every clip once in an epoch. A sample's key is its clip."""

    name = "EachOnce"

    def __init__(self, clips: Integers, shard_of: Callable[[int], Integers], shuffle: bool) -> None:
        super().__init__(clips, shard_of)
        self.count = len(clips)
        self._shuffle = shuffle

    def orders(self, random: RandomStream, shards: int, left: Integers | None) -> list[Order]:
        parts = self._clips_by_shard(shards) if left is None else self._split(left, left, shards)
        return [self._order(random, clips) for clips in parts]

    def _order(self, random: RandomStream, clips: Integers) -> Order:
        @functools.cache
        def ordered() -> Integers:
            return random.shuffled("order", clips) if self._shuffle else np.sort(clips)

        def draw(places: Integers) -> Draw:
            index = ordered().take(places)
            return Draw(index, index)

        return Order(len(clips), draw)


class EveryWindow(Samples):
    """Every position of every clip once in an epoch. A sample's key is its number among them all.

    Memory grows with the clips, and not with the windows.
    """

    def __init__(
        self,
        clips: Integers,
        shard_of: Callable[[int], Integers],
        shuffle: bool,
        firsts: Integers,
        counts: Integers,
        stride: int,
    ) -> None:
        """Clip `clips[i]` has `counts[i]` positions, `stride` apart, from `firsts[i]`."""
        super().__init__(clips, shard_of)
        self.name = f"EveryWindow(stride={stride}, windows={checksum(clips, firsts, counts)})"
        self.count = int(counts.sum())
        self._shuffle = shuffle
        self._firsts, self._counts, self._stride = firsts, counts, stride
        self._first_keys = counts.cumsum() - counts

    def numbered(self, keys: Integers) -> Draw:
        at = np.searchsorted(self._first_keys, keys, "right") - 1
        starts = self._firsts[at] + (keys - self._first_keys[at]) * self._stride
        return Draw(self._clips[at], keys, starts)

    def orders(self, random: RandomStream, shards: int, left: Integers | None) -> list[Order]:
        if left is None:
            return [self._of_clips(random, clips) for clips in self._clips_by_shard(shards)]
        parts = self._split(left, self.numbered(left).index, shards)
        return [self._order(random, len(keys), np.sort(keys).take) for keys in parts]

    def _of_clips(self, random: RandomStream, clips: Integers) -> Order:
        if len(clips) == len(self._clips):
            return self._order(random, self.count, np.asarray)
        own = np.searchsorted(self._clips, clips)
        counts = self._counts[own]
        first_numbers = counts.cumsum() - counts

        def keys_of(numbers: Integers) -> Integers:
            at = np.searchsorted(first_numbers, numbers, "right") - 1
            return np.asarray(self._first_keys[own[at]] + numbers - first_numbers[at])

        return self._order(random, int(counts.sum()), keys_of)

    def _order(self, random: RandomStream, size: int, keys_of: Callable[[Any], Any]) -> Order:
        def draw(places: Integers) -> Draw:
            if self._shuffle and size:
                places = random.permuted("order", places, size)
            return self.numbered(keys_of(places))

        return Order(size, draw)


class WithReplacement(Samples):
    """Each shard draws from its own clips, by weight. A sample's key is its place in the epoch."""

    name = "WithReplacement"

    def __init__(
        self,
        clips: Integers,
        shard_of: Callable[[int], Integers],
        weight_of: Callable[[Integers], NDArray[Any]],
        count: int,
        round_up: bool,
    ) -> None:
        """With `round_up`, shards draw a few more samples, so that all draw as many."""
        super().__init__(clips, shard_of)
        self.count = count
        self._weight_of = weight_of
        self._round_up = round_up
        self._bounds: dict[tuple[int, int], NDArray[np.float64]] = {}

    def orders(self, random: RandomStream, shards: int, left: int | None) -> list[Order]:
        left = self.count if left is None else left

        def draw(shard: int, places: Integers) -> Draw:
            keys = self.count - left + places * shards + shard
            bounds = self._bounds_of(shard, shards)
            chosen = np.searchsorted(bounds, random.uniform("clip", keys), "right")
            return Draw(self._clips_by_shard(shards)[shard][chosen], keys)

        sizes = [
            len(range(0 if self._round_up else shard, left, shards)) for shard in range(shards)
        ]
        return [Order(size, functools.partial(draw, shard)) for shard, size in enumerate(sizes)]

    def left_after(self, left: int | None, unseen: Unseen) -> int:
        drawn = sum(order.size - len(places) for order, places in unseen)
        return (self.count if left is None else left) - drawn

    def check_shard(self, shard: int, shards: int) -> None:
        self._bounds_of(shard, shards)

    def _bounds_of(self, shard: int, shards: int) -> NDArray[np.float64]:
        if (shard, shards) not in self._bounds:
            weights = self._weight_of(self._clips_by_shard(shards)[shard]).astype(np.float64)
            if not weights.any():
                raise ValueError("every clip that this rank can draw has a weight of 0")
            totals = np.cumsum(weights / weights.max())
            self._bounds[shard, shards] = totals / totals[-1]
        return self._bounds[shard, shards]
