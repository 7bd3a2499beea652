"""fc.open() and the Array that it returns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featurecache import _core, _dtypes
from featurecache._clip_table import ALL_ROWS, ArraySpec, Clip
from featurecache._core import File, NotDecoded, Stale
from featurecache._decoding import results
from featurecache._decoding.decoder import Decoder, for_one_file
from featurecache._decoding.results import Source
from featurecache._files import Key, Path, shown_key, stored_key, with_opened
from featurecache._layout import Layout, RawLayout, Selection


class Array(_core.Reader):
    """One array of one file, indexed like an ndarray.

    It holds no memory itself. Each read is of the version that is current then, and its result
    stays unchanged for as long as it is referenced.
    """

    # Defaults live in the class, so that opening a plain array sets nothing.
    _torch = False
    _writable = False
    _raw: RawLayout | None = None
    _axis: int | None = None
    _span: tuple[int, int] | None = None
    _decoder: Decoder | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._describe().shape

    @property
    def dtype(self) -> Any:
        """A NumPy dtype, or with framework="torch" PyTorch's."""
        element = self._describe().element
        return element.torch if self._torch else self._numpy_dtype(element)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        layout = self._describe()
        return math.prod(layout.shape) * layout.element.numpy.itemsize

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise TypeError(f"{self.path}: a 0-d array has no len()")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        yield from self[...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self[...]
        return np.array(array, dtype) if copy else np.asarray(array, dtype)

    def __repr__(self) -> str:
        key = "" if self._key is None else f" {shown_key(self._key)!r}"
        try:
            layout = self._describe(_core.NO_WAIT | _core.NO_START)
        except (OSError, LookupError, ValueError):
            return f"<featurecache.Array {self.path!r}{key}>"
        return f"<featurecache.Array {self.path!r}{key} {layout.element} {layout.shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        name = Source(self.path, self._decoder).name if self._decoder else self.path
        return type(self), (name, self._key), vars(self)

    def __setstate__(self, options: dict[str, Any]) -> None:
        """Any option but a decoder leaves the reading to _read()."""
        vars(self).update(options)
        self._plain = vars(self).keys() <= {"_decoder"}

    @staticmethod
    def _decoded(path: str, key: str | None, decoder: Decoder | None) -> Array:
        array = Array(Source(path, decoder).name if decoder else path, key)
        array.__setstate__({"_decoder": decoder} if decoder else {})
        return array

    @staticmethod
    def _of_clip(clip: Clip) -> Array:
        """For a clip of one key."""
        array = Array._decoded(clip.path, clip.array.keys[0], clip.decoder)
        span = None if clip.rows == ALL_ROWS else (clip.first, clip.rows)
        options = {"_raw": clip.array.raw, "_axis": clip.array.axis, "_span": span}
        array.__setstate__({name: value for name, value in options.items() if value})
        return array

    def _as_clip(self) -> Clip:
        array = ArraySpec((self._key,), False, self._axis or 0, self._raw)
        return Clip(self.path, array, *(self._span or (0, ALL_ROWS)), self._decoder)

    def _open_file(self, flags: int) -> File:
        try:
            return self._open(flags)
        except NotDecoded:
            if flags & _core.NO_WAIT or not self._decoder:
                raise
        return results.open_result(Source(self.path, self._decoder), flags)

    def _layout(self, file: File) -> Layout:
        layout = Layout.of_array(file, self._key, self._raw)
        if self._axis is not None:
            layout = layout.time_first(file, self._axis)
        return layout.rows(file, *self._span) if self._span else layout

    def _describe(self, flags: int = 0) -> Layout:
        return with_opened(self._open_file, flags, self._layout)

    def _numpy_dtype(self, element: _dtypes.Element) -> np.dtype[Any]:
        if element.foreign:
            raise TypeError(f"{self.path}: NumPy has no {element}; use framework='torch'")
        return element.numpy

    def _read(self, index: Any) -> Any:
        try:
            return with_opened(
                self._open_file, _core.REUSE_DESCRIPTION, functools.partial(self._pick, index)
            )
        except IndexError as error:
            raise IndexError(f"{self.path}: {error}") from None

    def _pick(self, index: Any, file: File, may_cache: bool = True) -> Any:
        layout = self._layout(file)
        if not self._torch:
            self._numpy_dtype(layout.element)
        if file.mapped or layout.in_table:
            buffer = file.buffer(layout.in_table)
            result = layout.over(buffer)[index]
            if self._writable:
                result = _private(result, file, layout.in_table, buffer)
        else:
            selection = Selection(layout, index)
            if file.unverified and not selection.nbytes:
                raise Stale("only a read can prove an unverified description")
            if may_cache and selection.nbytes and selection.nbytes >= file.size // 4:
                return self._pick(index, self._open_file(_core.WHOLE), may_cache=False)
            part = selection.fetch(file)
            part.flags.writeable = self._writable
            result = part[selection.rest]
            if self._writable and not _is_dense(result):
                result = result.copy()
        return _dtypes.to_torch(np.asarray(result), layout.element) if self._torch else result


def _is_dense(array: Any) -> bool:
    # NumPy overlooks the stride of a dimension of one element. PyTorch does not.
    return bool(array.flags.forc and array.flags.aligned and min(array.strides, default=0) >= 0)


def _private(shared: Any, file: File, in_table: bool, buffer: NDArray[np.uint8]) -> Any:
    """What indexing `buffer` gave, in memory that nobody else sees."""
    if shared.nbytes <= _core.MAX_COPY or not shared.ndim or not _is_dense(shared):
        return shared.copy("K")
    if shared.flags.writeable:
        return shared
    offset = shared.__array_interface__["data"][0] - buffer.__array_interface__["data"][0]
    own = file.buffer(in_table, True, offset, shared.nbytes)
    return np.ndarray(shared.shape, shared.dtype, own.data, 0, shared.strides)


def _raw_layout(dtype: Any, shape: int | Sequence[int] | None, offset: int) -> RawLayout:
    lengths = tuple(map(operator.index, np.ravel(-1 if shape is None else shape).tolist()))
    if min(lengths, default=0) < -1 or lengths.count(-1) > 1:
        raise ValueError(f"{shape} is not a shape")
    if offset < 0:
        raise ValueError(f"offset must not be negative, and is {offset}")
    return _dtypes.element("uint8" if dtype is None else dtype), lengths, operator.index(offset)


def open(
    path: Path,
    key: Key = None,
    *,
    framework: str = "numpy",
    writable: bool = False,
    dtype: Any = None,
    shape: int | Sequence[int] | None = None,
    offset: int = 0,
    decode: Callable[..., Any] | None = None,
) -> Array:
    """Opens one array of a file. `key` may be left out if there is only one.

    Results are read-only views of the shared copy. With `writable`, and always with
    framework="torch", they are safe to write to, and nobody else sees the write. For a file with no
    header, `dtype`, `shape` and `offset` say what it holds, as for np.memmap. With `decode`, the
    array is in what that function returns for the file. It runs once for the whole host.
    """
    if decode is None:
        array = Array(path, key if key is None else stored_key(key))
    elif dtype is not None or shape is not None or offset:
        raise TypeError("dtype, shape and offset are for a file with no header, not for decode=")
    else:
        source = Source(_core.absolute(path), for_one_file(decode))
        array = Array._decoded(source.path, stored_key(key), source.decoder)
        if source.decoder._check.is_due:
            results.open_result(source)
            results.check(source)
    if framework != "numpy" or writable:
        array.__setstate__({"_torch": _dtypes.wants_torch(framework), "_writable": True})
    if dtype is not None or shape is not None or offset:
        if key is not None:
            raise TypeError("dtype, shape and offset are for a file with no header, and so no keys")
        array.__setstate__({"_raw": _raw_layout(dtype, shape, offset)})
    elif array._is_hot():
        return array
    array._describe()
    return array


def keys(path: Path, *, decode: Callable[..., Any] | None = None) -> list[str]:
    """The keys of a file's arrays, in its own order. That of a bare array is ""."""
    return list(map(shown_key, stored_keys(_core.absolute(path), decode and for_one_file(decode))))


def stored_keys(path: str, decoder: Decoder | None) -> list[str]:
    found = with_opened(Array._decoded(path, None, decoder)._open_file, 0, File.stored_keys)
    if decoder:
        results.check(Source(path, decoder))
    return found
