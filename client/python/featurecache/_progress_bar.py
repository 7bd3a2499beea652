"""A progress bar on stderr, if that is a terminal."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_WIDTH = 24
_REDRAW_SECONDS = 0.1


def with_progress_bar(items: Iterable[T], count: int, unit: str) -> Iterator[T]:
    if not (count and sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    began = drawn = time.monotonic()

    def draw(done: int) -> None:
        left = f", {(drawn - began) * (count - done) / done:.0f} s left" if 0 < done < count else ""
        bar = "#" * (_WIDTH * done // count)
        sys.stderr.write(f"\r[{bar:<{_WIDTH}}] {done:,} of {count:,} {unit}{left}\x1b[K")
        sys.stderr.flush()

    try:
        draw(0)
        for done, item in enumerate(items, 1):
            if done == count or time.monotonic() - drawn > _REDRAW_SECONDS:
                drawn = time.monotonic()
                draw(done)
            yield item
    finally:
        sys.stderr.write("\n")
