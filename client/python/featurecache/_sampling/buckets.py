"""Cuts an order into batches whose samples are of one group and of like length.

The sizes of the batches depend only on the groups and lengths that the order holds. So every epoch
has as many batches, which matters because frameworks ask for a loader's len() only once.
"""

from __future__ import annotations

import reprlib
from typing import Any, NamedTuple

import numpy as np

from featurecache._arguments import Integers
from featurecache._sampling.hashing import RandomStream
from featurecache._sampling.samples import Order, checksum

# Each sample takes about 50 bytes while an epoch is sorted.
MAX_SAMPLES = 200_000_000

# Lengths this close count as equal, so that a clip meets other clips in each epoch.
_LENGTH_TOLERANCE = 1.02


class Batches(NamedTuple):
    """Batch `i` is `sizes[i]` of `places`, from `firsts[i]`."""

    places: Integers
    firsts: Integers
    sizes: Integers

    def places_of(self, batches: Integers) -> Integers:
        sizes = self.sizes[batches]
        offsets = np.repeat(self.firsts[batches] - (sizes.cumsum() - sizes), sizes)
        return np.asarray(self.places[offsets + np.arange(len(offsets))])


class Buckets:
    def __init__(
        self,
        groups: Integers,
        lengths: Integers,
        max_rows: int | None,
        batch_size: int | None,
        shuffle: bool,
        drop_short: bool,
    ) -> None:
        """`groups` and `lengths` have one entry for each clip."""
        self.name = (
            f"Buckets(max_rows={max_rows}, batch_size={batch_size}, drop_short={drop_short}, "
            f"clips={checksum(groups, lengths)})"
        )
        self._shuffle = shuffle
        self._drop_short = drop_short

        # A bucket is a group and a class of lengths. In a group, longer buckets come first.
        classes = (np.log1p(lengths) / np.log(_LENGTH_TOLERANCE)).astype(np.int64)
        codes = groups * (classes.max() + 1) + classes.max() - classes
        _, some_clip, self._bucket_of = np.unique(codes, return_index=True, return_inverse=True)
        self._group_of_bucket = groups[some_clip]
        longest = np.ones(len(some_clip), np.int64)
        np.maximum.at(longest, self._bucket_of, lengths)
        most = min(batch_size or MAX_SAMPLES, MAX_SAMPLES)
        self._batch_size_of_bucket = [
            min(max_rows // rows, most) if max_rows else most for rows in longest.tolist()
        ]

    def cut(self, order: Order, random: RandomStream) -> Batches:
        buckets = self._bucket_of[order.draw(np.arange(order.size)).index]
        places = np.argsort(buckets, kind="stable")
        counts = np.bincount(buckets, minlength=len(self._group_of_bucket))
        ends = counts.cumsum()
        group_ends = ends[
            np.searchsorted(self._group_of_bucket, self._group_of_bucket, "right") - 1
        ]

        # A batch is sized for its first sample, the longest, and may run on into shorter buckets.
        runs, taken = [], 0
        for size, end, group_end in zip(self._batch_size_of_bucket, ends, group_ends, strict=True):
            runs.append(np.arange(taken, end, size))
            taken = min(taken + len(runs[-1]) * size, group_end)
        firsts = np.concatenate(runs)
        sizes = np.diff(firsts, append=order.size)

        if self._shuffle:
            turns = random.shuffled("batches", np.arange(len(firsts)))
        else:
            turns = np.argsort(places[firsts])
        if self._drop_short:
            turns = turns[sizes[turns] == self._batch_size_of_bucket[0]]
        return Batches(places, firsts[turns], sizes[turns])


def numbered_groups(labels: Any, clip_count: int) -> Integers:
    """Numbers the labels in the order in which they first appear."""
    if isinstance(labels, (str, bytes)) or not hasattr(labels, "__iter__"):
        raise TypeError(f"groups must be one label for each clip, not {reprlib.repr(labels)}")
    numbers: dict[Any, int] = {}
    groups = [numbers.setdefault(_hashable(label), len(numbers)) for label in labels]
    if len(groups) != clip_count:
        raise ValueError(f"groups has {len(groups)} labels, but there are {clip_count} clips")
    return np.array(groups, np.int64)


def _hashable(label: Any) -> Any:
    """A tensor hashes by identity, and a list or an ndarray not at all."""
    label = label.tolist() if hasattr(label, "tolist") else label
    return tuple(map(_hashable, label)) if isinstance(label, (list, tuple)) else label
