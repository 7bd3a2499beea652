"""Fields whose entries are not in the cache: arrays in memory, and the results of a function."""

from __future__ import annotations

import array
import collections
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from featurecache import _dtypes
from featurecache._arguments import check_callable

_STORED_SEQUENCES = (list, tuple, range, array.array, collections.deque, memoryview, bytearray)


@dataclass(frozen=True, eq=False)
class PerSample:
    """A field whose entries are `fn(index, start)`, stacked as by PyTorch's default collation.

    A Loader calls `fn` ahead of time, on its `workers` threads.
    """

    fn: Callable[[int, int], Any]

    def __post_init__(self) -> None:
        check_callable("PerSample's argument", self.fn)


@dataclass
class _ItemOf:
    dataset: Any

    def __call__(self, index: int, start: int) -> Any:
        return self.dataset[index]


def of_dataset(field: Any) -> PerSample | None:
    """A dataset may give another item each time it is asked, so it is asked for each sample."""
    is_stored = isinstance(field, (*_STORED_SEQUENCES, str, bytes, dict))
    if is_stored or hasattr(field, "__array__"):
        return None
    is_dataset = isinstance(field, Sized) and hasattr(field, "__getitem__")
    return PerSample(_ItemOf(field)) if is_dataset else None


def in_memory(name: str, field: Any) -> Any:
    """The field as something that an array of indices picks from."""
    if _dtypes.is_tensor(field):
        tensor = field.detach().cpu()
        entries = tensor if _dtypes.element(tensor.dtype).foreign else tensor.numpy()
    else:
        try:
            entries = np.asarray(field)
        except ValueError:  # its entries differ in shape
            entries = np.fromiter(field, object)
    if not entries.ndim:
        raise TypeError(
            f"field {name!r} must be a Window, Clips, PerSample or an array with one entry per "
            f"clip, not {type(field).__name__}"
        )
    return entries


def stack(name: str, entries: list[Any], for_torch: bool) -> Any:
    try:
        if not for_torch:
            return _stack_arrays(entries)
        from torch.utils.data import default_collate

        return default_collate(entries)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"the entries of field {name!r} cannot be stacked: {error}") from error


def _stack_arrays(entries: list[Any]) -> Any:
    """Gives the structure that PyTorch would, without needing it."""
    first = entries[0]
    if isinstance(first, (str, bytes)):
        return list(entries)
    if isinstance(first, Mapping):
        return {key: _stack_arrays([entry[key] for entry in entries]) for key in first}
    if isinstance(first, (list, tuple)):
        columns = [_stack_arrays(list(column)) for column in zip(*entries, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else columns
    return np.stack(entries)
