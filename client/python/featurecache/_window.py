"""A field of a Loader that is some rows of each clip."""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Any

from featurecache._arguments import whole_number
from featurecache._clips import Clips


@dataclass(frozen=True, eq=False)
class Window:
    """At position `s`, the `length` rows of a clip from `floor(s * rate)`.

    `before` and `after` add rows of context, which may hang over the clip's ends and are then
    `pad`: a number, "edge" or "wrap". `rate` is this field's rows per position, and is exact if it
    is a Fraction. An `independent` window draws its own position in the same clip. With `inside`,
    a window fits only where its context is inside the clip too.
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
    inside: bool = False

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
