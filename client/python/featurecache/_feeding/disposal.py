"""Frees the tensors of old batches, so that the training loop does not have to.

PyTorch lets go of the GIL twice for each one. The loop would lose it to the feed's threads. But a
thread of the feed loses it for 5 ms each time, if the loop is running Python code. Then it has time
for the large tensors only, and the loop frees the small ones, many at once.
"""

from __future__ import annotations

import time
from typing import Any

from featurecache import _dtypes

_SMALL_ELEMENTS = 1 << 18
_BUDGET_SECONDS = 0.001
_MOST_SMALL = 128


class Disposal:
    def __init__(self) -> None:
        self.given: list[tuple[Any, ...]] = []  # the loop adds each batch's entries
        self.is_behind = False  # the loop should call free_small()
        self._small: list[Any] = []

    def free_old(self) -> None:
        """Any thread may call it. The loop still has the last batch, and would free that."""
        deadline = time.perf_counter() + _BUDGET_SECONDS
        self._small += [one for entries in self.given[:-1] for one in entries if _is_small(one)]
        del self.given[:-1]
        while self._small and time.perf_counter() < deadline:
            del self._small[-1:]
        self.is_behind = len(self._small) > _MOST_SMALL

    def free_small(self) -> None:
        self._small.clear()
        self.is_behind = False

    def clear(self) -> None:
        self.given.clear()
        self.free_small()


def _is_small(value: Any) -> bool:
    return _dtypes.is_tensor(value) and value.numel() < _SMALL_ELEMENTS
