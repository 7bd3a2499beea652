"""A dataset as one array per clip, and batches of windows from it."""

from __future__ import annotations

import functools
import operator
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featurecache import _clip_table, _core, _dtypes, _listing, _members
from featurecache._arguments import Integers, check_choice, integers, whole_number
from featurecache._array import Array, stored_keys
from featurecache._batch import GatherOptions
from featurecache._caller import FOREGROUND, Caller
from featurecache._clip_reader import ClipReader
from featurecache._clip_table import ALL_ROWS, ArraySpec, Clip, ClipTable
from featurecache._core import FormatError, NotDecoded
from featurecache._decoding.decoder import Decoder, as_decoder, for_one_file
from featurecache._files import Key, Path, shown_key, stored_key
from featurecache._layout import Layout
from featurecache._progress_bar import with_progress_bar
from featurecache._sampling.ranks import own_cpus

_Keys: TypeAlias = "Key | list[Key] | list[str]"

_BOOL = _dtypes.element(bool)


@dataclass(slots=True)
class _LastGather:
    """The options of the last call, and what makes further batches with them."""

    dtype: Any
    pad: Any
    framework: str
    batcher: _core.Batcher
    element: _dtypes.Element

    def has(self, dtype: Any, pad: Any, framework: str) -> bool:
        # By identity, because 0.0 equals -0.0, and None equals NumPy's float64.
        return dtype is self.dtype and pad is self.pad and framework is self.framework


class Clips:
    """One array per clip.

    `paths` is a sequence of paths or of Arrays, or a directory or glob, which is sorted and leaves
    out hidden files. `axis` is the time axis. Results have it first, or with `keep_axis` where the
    file has it. A list of keys gives each key's row flattened, side by side. With on_error="skip",
    bad files are found now and listed in `skipped`, with the reasons in `errors`; they keep their
    index, and have no rows. With `decode`, a clip's array is in what that function returns for its
    file. It may be a list, with one function for each path.
    """

    _reader: ClipReader
    _last: _LastGather | None = None

    def __init__(
        self,
        paths: Path | Iterable[Path | Array],
        key: _Keys = None,
        *,
        axis: int = 0,
        on_error: str = "raise",
        keep_axis: bool = False,
        decode: Callable[..., Any] | list[Callable[..., Any]] | None = None,
    ) -> None:
        check_choice("on_error", on_error, "raise", "skip")
        table = _table_of(paths, _array_spec(key, axis), decode)
        self._reader = ClipReader(replace(table, keep_axis=keep_axis))
        self._reader.files.map_cached()
        self._reader.files.check_decoder()
        if on_error == "skip":
            self._reader = self._reader.without_bad_clips()

    @classmethod
    def packed(cls, path: Path | Array, lengths: ArrayLike, key: _Keys = None) -> Clips:
        """Many clips that lie end to end in one array, with these numbers of rows."""
        counts = integers(lengths, "lengths")
        if (counts < 0).any():
            raise ValueError("lengths must not be negative")
        whole = _table_of([path], _array_spec(key))
        rows = ClipReader(whole).describe(0).length
        if counts.sum(dtype=np.float64) > rows:  # which cannot overflow
            total = sum(counts.tolist())
            raise FormatError(f"{whole.files[0]}: it has {rows} rows, and lengths add to {total}")
        return cls._of(ClipTable.of_pieces(whole[0], counts))

    @classmethod
    def members(
        cls,
        path: Path,
        pattern: _Keys,
        *,
        axis: int = 0,
        keep_axis: bool = False,
        decode: Callable[..., Any] | None = None,
    ) -> Clips:
        """One clip for each array of one file whose key matches, in the file's order.

        The parts of `pattern` are globs. A list of patterns puts rows side by side.
        """
        file, array = _core.absolute(path), _array_spec(pattern, axis)
        patterns: list[Any] = pattern if isinstance(pattern, list) else [pattern]
        decoder = None if decode is None else as_decoder(decode)
        found = _members.match(file, stored_keys(file, decoder), patterns)
        table = ClipTable.of_clips(
            Clip(file, array._replace(keys=keys), decoder=decoder) for keys in found
        )
        return cls._of(replace(table, keep_axis=keep_axis))

    @classmethod
    def _of(cls, table: ClipTable) -> Clips:
        clips = cls.__new__(cls)
        clips._reader = ClipReader(table)
        return clips

    def __getstate__(self) -> dict[str, Any]:
        return {"_reader": self._reader}

    def __setstate__(self, state: dict[str, Any] | tuple[Any, ...]) -> None:
        if isinstance(state, tuple):
            state = {"_reader": ClipReader(_clip_table.from_version_1(*state))}
        vars(self).update(state)

    def __len__(self) -> int:
        return len(self._reader)

    def __repr__(self) -> str:
        first = f" from {self._reader.table[0].path!r}" if len(self) else ""
        return f"<featurecache.Clips: {len(self)}{first}>"

    def __iter__(self) -> Iterator[Array]:
        return map(self._array, range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Array: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> Clips: ...

    def __getitem__(self, index: Any) -> Array | Clips:
        """One clip as an Array. A slice, a list of indices or a mask gives a Clips."""
        if isinstance(index, slice):
            return self._of(self._reader.table.take(np.arange(*index.indices(len(self)))))
        if np.ndim(index):
            return self._of(self._reader.table.take(self._selected(np.asarray(index))))
        return self._array(index)

    def __add__(self, other: Clips) -> Clips:
        if not isinstance(other, Clips):
            return NotImplemented
        return self._of(self._reader.table + other._reader.table)

    @functools.cached_property
    def paths(self) -> list[str]:
        """Each clip's file."""
        return self._reader.table.paths()

    @functools.cached_property
    def keys(self) -> list[Any]:
        """Each clip's key, or its list of keys. It is None where none was named."""
        table = self._reader.table
        shown = [[key and shown_key(key) for key in array.keys] for array in table.arrays]
        named = [
            keys if array.joined else keys[0]
            for array, keys in zip(table.arrays, shown, strict=True)
        ]
        return [named[array] for array in table.entries[:, _clip_table.ARRAY].tolist()]

    @functools.cached_property
    def errors(self) -> dict[str, str]:
        return self._reader.table.errors()

    @property
    def skipped(self) -> list[str]:
        return list(self.errors)

    @property
    def lengths(self) -> Integers:
        """Each clip's number of rows, as it was when first asked for."""
        return self._reader.lengths()

    def warm(self, workers: int | None = None) -> None:
        """Fetches or decodes every clip. Processes that call it together divide the work.

        `workers` threads decode, by default one for each of this rank's CPUs.
        """
        caller = Caller(
            workers=own_cpus() if workers is None else whole_number("workers", workers, 1)
        )
        count = len(self._reader.files.in_use())
        fitted = sum(with_progress_bar(self._reader.files.cache_all(caller), count, "files"))
        if fitted < count:
            warnings.warn(f"only {fitted} of {count} files fit in the cache", stacklevel=2)

    def gather(
        self,
        index: ArrayLike,
        start: ArrayLike,
        length: int,
        *,
        dtype: Any = None,
        out: Any = None,
        pad: float | str = 0,
        framework: str = "numpy",
        threads: int | None = None,
    ) -> tuple[Any, Any]:
        """Returns batch[b, t] = self[index[b]][start[b] + t], and a mask of the real rows.

        Rows before 0 or past a clip's end are `pad`: a number, "edge" or "wrap". Without `out`, the
        batch's memory is reused, but never while anything refers to it.
        """
        last = self._last
        if last and out is None and last.has(dtype, pad, framework):
            try:
                if made := last.batcher.gather(index, start, length, threads):
                    return _as_tensors(*made, last.element) if framework == "torch" else made
            except (FormatError, NotDecoded):
                last = None  # the reader handles these, and may find another kind of row

        as_torch = _dtypes.wants_torch(framework)
        clips, starts = integers(index, "index"), integers(start, "start")
        if len(starts) != len(clips):
            if np.ndim(start):
                raise ValueError(f"there are {len(clips)} indices but {len(starts)} starts")
            starts = starts.repeat(len(clips))
        if (length := operator.index(length)) < 0:
            raise ValueError(f"length must not be negative, and is {length}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, and is {threads}")

        for_torch = as_torch or (out is not None and _dtypes.is_tensor(out))
        options = GatherOptions(length, dtype, pad, for_torch, threads or 0, FOREGROUND)
        element, batch, mask, _ = self._reader.gather(options, clips, starts, out)
        if out is not None:
            return out, _dtypes.to_torch(mask, _BOOL) if as_torch else mask
        if not (last and last.has(dtype, pad, framework)):
            batcher = self._reader.batcher(options)
            self._last = batcher and _LastGather(dtype, pad, framework, *batcher)
        return _as_tensors(batch, mask, element) if as_torch else (batch, mask)

    def _selected(self, index: NDArray[Any]) -> Integers:
        if index.dtype == bool:
            if index.shape != (len(self),):
                raise IndexError(f"the mask has shape {index.shape}, for {len(self)} clips")
            return np.flatnonzero(index)
        clips = integers(index, "index")
        for extreme in (clips.min(), clips.max()) if len(clips) else ():
            self._checked(extreme)
        return clips % max(len(self), 1)

    def _checked(self, index: SupportsIndex) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} clips")
        return operator.index(index) % len(self)

    def _array(self, index: SupportsIndex) -> Array:
        number, table = self._checked(index), self._reader.table
        clip = table[number]
        if table.keep_axis and clip.rows == ALL_ROWS and not clip.array.joined:
            return Array._of_clip(clip._replace(array=clip.array._replace(axis=0)))
        if not (table.keep_axis or clip.array.joined or number in table.skipped):
            return Array._of_clip(clip)
        array = _GatheredArray(clip.path, None)
        array.__setstate__({"_clips": self, "_clip": number})
        return array


def _as_tensors(
    batch: NDArray[Any], mask: NDArray[Any], element: _dtypes.Element
) -> tuple[Any, Any]:
    return _dtypes.to_torch(batch, element), _dtypes.to_torch(mask, _BOOL)


def reader_of(clips: Clips) -> ClipReader:
    """What the Loader reads a Clips through."""
    return clips._reader


def _array_spec(key: _Keys, axis: int = 0) -> ArraySpec:
    if isinstance(key, list) and not key:
        raise ValueError("the list of keys is empty")
    keys = tuple(stored_key(one) for one in (key if isinstance(key, list) else [key]))
    return ArraySpec(keys, isinstance(key, list), operator.index(axis))


def _table_of(
    paths: Path | Iterable[Path | Array], array: ArraySpec, decode: Any = None
) -> ClipTable:
    if isinstance(paths, (str, bytes, os.PathLike)):
        files = _listing.expand(paths)
    else:
        items: list[Any] = [paths] if isinstance(paths, Array) else list(paths)
        if any(isinstance(item, Array) for item in items):
            if decode is not None:
                raise TypeError("an Array is opened already, so give decode= to fc.open()")
            return _table_of_arrays(items, array)
        files = [_core.absolute(path) for path in items]
    return replace(ClipTable.of_files(files, array), decoders=_decoders(decode, len(files)))


def _decoders(decode: Any, count: int) -> dict[int, Decoder]:
    if not isinstance(decode, list):
        return {} if decode is None else dict.fromkeys(range(count), as_decoder(decode))
    if len(decode) != count:
        raise ValueError(f"decode has {len(decode)} functions, but there are {count} paths")
    return dict(enumerate(map(for_one_file, decode)))


def _table_of_arrays(items: list[Path | Array], array: ArraySpec) -> ClipTable:
    table = ClipTable.of_clips(
        _clip_of(item, array) if isinstance(item, Array) else Clip(_core.absolute(item), array)
        for item in items
    )
    reasons = {
        at: reason
        for at, item in enumerate(items)
        if isinstance(item, _GatheredArray) and (reason := item._skip_reason)
    }
    return table.skipping(reasons)


def _clip_of(item: Array, asked: ArraySpec) -> Clip:
    if asked.keys != (None,):
        raise TypeError("an Array has its key already, so key= cannot be given with one")
    clip = item._as_clip()
    if not asked.axis:
        return clip
    if clip.array.axis or clip.array.joined or clip.rows != ALL_ROWS:
        raise ValueError(f"{item.path}: this Array is a clip, and has its time axis already")
    return clip._replace(array=clip.array._replace(axis=asked.axis))


class _GatheredArray(Array):
    """A clip that is no plain view of its file: it joins several keys, say, or was skipped."""

    _clips: Clips
    _clip: int

    @property
    def _skip_reason(self) -> str | None:
        return reader_of(self._clips).table.skipped.get(self._clip)

    def _as_clip(self) -> Clip:
        return reader_of(self._clips).table[self._clip]

    def _describe(self, flags: int = 0) -> Layout:
        length, row = reader_of(self._clips).describe(self._clip)
        return Layout(row.dtype, row.window_shape(length), (), 0, False)

    def _read(self, index: Any) -> Any:
        length, row = reader_of(self._clips).describe(self._clip)
        span = range(length)
        if isinstance(index, slice) and index.step in (None, 1) and not row.time_axis:
            span, index = span[index], ...
        batch, mask = self._clips.gather([self._clip], span.start, len(span))
        rows = batch[0][(slice(None),) * row.time_axis + (slice(mask.sum()),)]
        rows.flags.writeable = False
        return rows[index]
