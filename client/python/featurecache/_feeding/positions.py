"""Converts between a sample's position and the rows of a Window."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from featurecache._arguments import Integers
from featurecache._window import Window


def row_at(window: Window, positions: Integers) -> Integers:
    rate = window.rate
    if isinstance(rate, int):
        return positions if rate == 1 else positions * rate
    if isinstance(rate, Fraction):
        # In Python's integers: Fraction(0.1) has a numerator of 52 bits.
        return np.asarray(positions.astype(object) * rate.numerator // rate.denominator, np.int64)
    return np.asarray(np.floor(positions * float(rate)), np.int64)


def first_position(window: Window) -> int:
    """The first at which the window fits in a clip that is long enough."""
    if not (window.inside and window.before):
        return 0
    return int(_last_up_to(window, np.array([window.before - 1]))[0]) + 1


def last_position(window: Window, lengths: Integers) -> Integers:
    """The last at which it fits in clips of these lengths. It is before the first if none is."""
    return _last_up_to(window, lengths - (window.length + window.after * window.inside))


def _last_up_to(window: Window, rows: Integers) -> Integers:
    """The last position whose row is not past each of these."""
    if window.rate == 1:
        return rows
    # The quotient is rounded, so start just past it and step back.
    last = np.floor((rows + 1) / float(window.rate)).astype(np.int64) + 1
    while (over := row_at(window, last) > rows).any():
        last -= over
    return last
