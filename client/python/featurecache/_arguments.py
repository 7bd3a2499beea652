"""Checks of the arguments that several classes take."""

from __future__ import annotations

import operator
import reprlib
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_INT64 = np.dtype(np.int64)


def whole_number(name: str, value: SupportsIndex, least: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def check_choice(name: str, value: Any, *choices: str | None) -> None:
    if not isinstance(value, (str, type(None))) or value not in choices:
        listed = ", ".join(map(repr, choices[:-1]))
        raise ValueError(f"{name} must be {listed} or {choices[-1]!r}, not {reprlib.repr(value)}")


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, not {reprlib.repr(value)}")


def integers(values: Any, name: str) -> Integers:
    """As a contiguous array, which the C library can read."""
    array = np.asarray(values)
    if array.dtype is _INT64 and array.ndim == 1 and array.flags.carray:
        return array
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.ndim > 1:
        raise ValueError(f"{name} must have one dimension, and has shape {array.shape}")
    if array.dtype == np.uint64 and array.size and int(array.max()) >> 63:
        raise IndexError(f"{name} {array.max()} is out of range")
    array = np.ascontiguousarray(array, np.int64)
    return array if array.flags.aligned else array.copy()
