"""A field of a Loader that is some rows of each clip."""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featurecache._clips import Clips
from featurecache._ranks import whole_number


@dataclass(frozen=True, eq=False)
class Window:
    """At position `s`, the `length` rows of a clip from `floor(s * rate)`.

    `before` and `after` add rows of context, which may hang over the clip's ends and are then
    `pad`: a number, "edge" or "wrap". `rate` is this field's rows per position, and is exact if it
    is a Fraction. An `independent` window draws its own position in the same clip.
    """

    clips: Clips
    length: int
    _: KW_ONLY
    before: int = 0
    after: int = 0
    rate: float | Fraction = 1
    dtype: Any = None
    pad: float | str = 0
    independent: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.clips, Clips):
            raise TypeError(f"a Window is cut from Clips, not from {type(self.clips).__name__}")
        whole_number("length", self.length, 1)
        whole_number("before", self.before, 0)
        whole_number("after", self.after, 0)
        if not isinstance(self.rate, numbers.Real) or not 0 < self.rate < math.inf:
            raise ValueError(f"rate must be a positive number, not {self.rate!r}")
        if isinstance(self.pad, str) and self.pad not in ("edge", "wrap"):
            raise ValueError(f'pad must be a number, "edge" or "wrap", not {self.pad!r}')

    def _row_at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        if isinstance(self.rate, int):
            return positions * self.rate
        if isinstance(self.rate, Fraction):
            # In Python's integers: Fraction(0.1) has a numerator of 52 bits.
            exact = positions.astype(object) * self.rate.numerator // self.rate.denominator
            return np.asarray(exact, np.int64)
        return np.asarray(np.floor(positions * float(self.rate)), np.int64)

    def _last_position(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """The last at which `length` rows fit in clips of these lengths, or else 0."""
        last_row = lengths - self.length
        if self.rate != 1:
            # The quotient is rounded, so step back from just past it until the rows do fit.
            last = np.floor((last_row + 1) / float(self.rate)).astype(np.int64) + 1
            while (over := self._row_at(last) > last_row).any():
                last -= over
            return np.maximum(last, 0)
        return np.maximum(last_row, 0)
