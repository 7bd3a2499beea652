"""An np.memmap on a cached file. It needs no descriptor and no map of its own."""

from __future__ import annotations

import mmap
import os
from typing import Any

import numpy as np

from featurecache import _core


class _CachedMap(np.ndarray[Any, Any]):
    """The file's bytes, in place of the mmap that is a memmap's `base` and `_mmap`.

    isinstance() takes it for an mmap. That is how joblib recognises a memmap, which it then sends
    to workers by name. Programs call close() or madvise() on it to save descriptors and RAM.
    """

    __class__ = mmap.mmap  # type: ignore[assignment]
    closed = False

    def close(self) -> None:
        self.closed = True

    def flush(self, *arguments: int) -> None:
        pass

    def madvise(self, *arguments: int) -> None:
        pass


def memmap(
    kind: type, file: _core.File, source: Any, dtype: Any, offset: int, shape: Any, order: Any
) -> Any:
    """`source` is what np.memmap was given: a path or an open file."""
    cached = file.buffer().view(_CachedMap)
    result: Any = np.ndarray.__new__(kind, shape, dtype, cached, offset, order=order)
    result._mmap = cached
    result.offset = offset
    result.mode = "r"
    result.filename = (
        source.resolve()  # type: ignore[attr-defined]
        if isinstance(source, os.PathLike)
        else os.path.abspath(getattr(source, "name", source))
    )
    return result
