"""Random numbers and permutations that are pure functions of a seed and an epoch."""

from __future__ import annotations

import hashlib
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache import _core
from featurecache._arguments import Integers

_FEISTEL_ROUNDS = 8


class RandomStream(NamedTuple):
    seed: int
    epoch: int

    def uniform(self, purpose: str, keys: Integers) -> NDArray[np.float64]:
        """A number in [0, 1) for each key, by SplitMix64."""
        name = f"{self.seed} {self.epoch} {purpose}".encode(errors="backslashreplace")
        stream = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), "little")
        return _core.uniform(keys, stream)

    def below(self, purpose: str, keys: Integers, limit: Integers | int) -> Integers:
        """An integer in [0, limit) for each key."""
        return (self.uniform(purpose, keys) * limit).astype(np.int64)

    def shuffled(self, purpose: str, keys: Integers) -> Integers:
        """These keys, which are distinct and below 2**32, in random order."""
        # With the key in its low bits, no two numbers tie, and the fastest sort will do.
        return np.sort(self.below(purpose, keys, 2**31) << 32 | keys) & (2**32 - 1)

    def permuted(self, purpose: str, places: Integers, size: int) -> Integers:
        """The entries at `places` of a random permutation of range(size), which is never stored.

        A Feistel network permutes a square grid of at least `size` cells. A cell that lands outside
        the range is permuted again until it lands inside.
        """
        side = math.isqrt(size - 1) + 1
        cells = places.copy()
        outside = np.arange(len(cells))
        while len(outside):
            left, right = np.divmod(cells[outside], side)
            for turn in range(_FEISTEL_ROUNDS):
                left, right = right, (left + self.below(f"{purpose} {turn}", right, side)) % side
            cells[outside] = left * side + right
            outside = outside[cells[outside] >= size]
        return cells
