"""A dataset as one array per clip, and batches of windows from it."""

from __future__ import annotations

import collections
import contextlib
import operator
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featurecache import _batch, _core, _dtypes, _listing
from featurecache._array import Array
from featurecache._batch import Blank, Cancelled, Order, Part, Recipe, Row
from featurecache._core import File, FormatError, NotServed, Unavailable
from featurecache._files import Key, Path, stored_key
from featurecache._layout import Layout

_Made: TypeAlias = "tuple[_dtypes.Element, NDArray[Any], NDArray[np.bool_], int]"
_Keys: TypeAlias = "Key | list[Key] | list[str]"

_BOOL = _dtypes.element(bool)
_OPEN_BATCH = 256
_UNKNOWN = -1


class Clips:
    """One array per clip.

    `paths` is a sequence, or a directory or glob, which is sorted and leaves out hidden files.
    `axis` is the time axis, and results have it first. A list of keys gives each key's row
    flattened, side by side. With on_error="skip", bad files are found now and listed in `skipped`,
    with the reasons in `errors`; they keep their index, and have no rows.
    """

    def __init__(
        self,
        paths: Path | Iterable[Path],
        key: _Keys = None,
        *,
        axis: int = 0,
        on_error: str = "raise",
    ) -> None:
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
        if isinstance(paths, (str, bytes, os.PathLike)):
            files = _listing.expand(paths)
        else:
            files = [_core.absolute(path) for path in paths]
        self._set_up(files, key, operator.index(axis), None, {})
        # Mapped now, they are inherited by forked workers.
        with contextlib.suppress(Unavailable):
            self._set.map_cached()
        if on_error == "skip":
            self._skip_bad_files()

    @classmethod
    def packed(cls, path: Path, lengths: ArrayLike, key: _Keys = None) -> Clips:
        """Many clips that lie end to end in one array, with these numbers of rows."""
        counts = _batch.integers(lengths, "lengths")
        if (counts < 0).any():
            raise ValueError("lengths must not be negative")
        clips = cls.__new__(cls)
        clips._set_up([_core.absolute(path)], key, 0, counts.copy(), {})
        rows, clips._last_row = clips._inspect(0)
        if (total := sum(map(int, counts))) > rows:
            raise FormatError(f"{clips._files[0]}: it has {rows} rows, and lengths add to {total}")
        return clips

    def _set_up(
        self,
        files: list[str],
        key: _Keys,
        axis: int,
        packed_lengths: NDArray[np.int64] | None,
        errors: dict[str, str],
    ) -> None:
        if isinstance(key, list) and not key:
            raise ValueError("the list of keys is empty")
        self._files = files
        self._joined = isinstance(key, list)
        self._keys = [stored_key(one) for one in (key if isinstance(key, list) else [key])]
        self._axis = axis
        self._is_packed = packed_lengths is not None
        self.errors = errors

        self._spans = None
        if packed_lengths is not None:
            self._lengths = packed_lengths
            self._spans = np.stack([packed_lengths.cumsum() - packed_lengths, packed_lengths], 1)
        else:
            self._lengths = np.array([0 if f in errors else _UNKNOWN for f in files], np.int64)
            if errors:
                self._spans = np.stack([np.zeros_like(self._lengths), self._lengths], 1)
        self._set = _core.ClipSet(tuple(files), self._spans)
        self._pool = _core.BufferPool()
        self._last_row: Row | None = None

    def __getstate__(self) -> tuple[Any, ...]:
        files = zlib.compress(os.fsencode("\0".join(self._files)), 1)
        lengths = zlib.compress(self._lengths.tobytes(), 1) if self._is_packed else None
        key = self._keys if self._joined else self._keys[0]
        return files, key, self._axis, lengths, self.errors

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        files, key, axis, lengths, errors = state
        names = os.fsdecode(zlib.decompress(files))
        counts = lengths and np.frombuffer(zlib.decompress(lengths), np.int64).copy()
        self._set_up(names.split("\0") if names else [], key, axis, counts, errors)

    def __len__(self) -> int:
        return len(self._lengths)

    def __repr__(self) -> str:
        first = f" from {self._files[0]!r}" if self._files else ""
        return f"<featurecache.Clips: {len(self)}{first}>"

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Array:
        clip = self._position(index)
        path = self._files[0 if self._is_packed else clip]
        options: dict[str, Any] = {}
        if self._joined or path in self.errors:
            array: Array = _GatheredArray(path, None)
            options.update(_clips=self, _clip=clip)
        else:
            array = Array(path, self._keys[0])
            if self._axis:
                options.update(_axis=self._axis)
            if self._is_packed and self._spans is not None:
                options.update(_span=tuple(self._spans[clip].tolist()))
        array.__setstate__(options)
        return array

    @property
    def paths(self) -> list[str]:
        """Each clip's file."""
        return self._files * len(self) if self._is_packed else self._files

    @property
    def skipped(self) -> list[str]:
        return list(self.errors)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each clip's number of rows, as it was when first asked for."""
        self._learn_lengths(np.flatnonzero(self._lengths == _UNKNOWN))
        lengths = self._lengths.view()
        lengths.flags.writeable = False
        return lengths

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
        return self._gather(index, start, length, dtype, out, pad, framework, threads)[:2]

    def _position(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} clips")
        return operator.index(index) % len(self)

    def _measure(self, file: File | Exception) -> tuple[int, Row] | Exception:
        if isinstance(file, Exception):
            return file
        try:
            layouts = [Layout.of_key(file, key).time_first(file, self._axis) for key in self._keys]
        except (FormatError, KeyError) as error:
            return error.with_traceback(None)  # whose frames would hold the file's segment
        rows = [layout.shape[0] for layout in layouts]
        if len(set(rows)) > 1:
            return FormatError(f"{file.path}: {self._keys} have different numbers of rows: {rows}")
        parts = zip(self._keys, layouts, strict=True)
        return rows[0], _batch.row_of(
            tuple(Part(key, layout.element, layout.shape[1:]) for key, layout in parts),
            self._joined,
        )

    def _survey(
        self, files: NDArray[np.int64], cancelled: Cancelled = None, flags: int = 0
    ) -> Iterator[tuple[int, Row] | Exception]:
        """The length and the row of each of these files, or what is wrong with it."""
        for first in range(0, len(files), _OPEN_BATCH):
            batch = files[first : first + _OPEN_BATCH]
            found = list(map(self._measure, self._set.open(batch, flags, cancelled)))
            # These may have been cached while they were half written.
            doubtful = [at for at, one in enumerate(found) if isinstance(one, FormatError)]
            if doubtful and not flags:
                again = self._survey(batch[doubtful], cancelled, _core.CHECK)
                for at, one in zip(doubtful, again, strict=True):
                    found[at] = one
            yield from found

    def _inspect_all(self, files: Any, cancelled: Cancelled = None) -> Iterator[tuple[int, Row]]:
        for found in self._survey(np.asarray(files, np.int64), cancelled):
            if isinstance(found, Exception):
                raise found
            yield found

    def _inspect(self, file: int, cancelled: Cancelled = None) -> tuple[int, Row]:
        return next(self._inspect_all([file], cancelled))

    def _skip_bad_files(self) -> None:
        survey = list(self._survey(np.arange(len(self))))
        shapes = collections.Counter(_shapes(one[1]) for one in survey if isinstance(one, tuple))
        usual = max(shapes, key=shapes.__getitem__, default=None)
        errors = {}
        for path, found in zip(self._files, survey, strict=True):
            if isinstance(found, NotServed):
                raise found
            if isinstance(found, Exception):
                errors[path] = found.args[0] if isinstance(found, KeyError) else str(found)
            elif _shapes(found[1]) != usual:
                errors[path] = f"{path}: its rows are {_shapes(found[1])}, and most are {usual}"
        key: Any = self._keys if self._joined else self._keys[0]
        if errors:
            self._set_up(self._files, key, self._axis, None, errors)
        for clip, found in enumerate(survey):
            if isinstance(found, tuple) and self._files[clip] not in errors:
                self._lengths[clip], self._last_row = found

    def _learn_lengths(self, clips: NDArray[np.int64], cancelled: Cancelled = None) -> None:
        self._lengths[clips] = [rows for rows, _ in self._inspect_all(clips, cancelled)]

    def _lengths_of(self, index: ArrayLike, cancelled: Cancelled = None) -> NDArray[np.int64]:
        """Opens no other clip's file, which may be another node's to fetch."""
        clips = _batch.integers(index, "index")
        unknown = clips[self._lengths[clips] == _UNKNOWN]
        if len(unknown):
            # In C, because a Loader does this beside the training loop. Python explains failures.
            key = _batch.key_bytes(self._keys[0])
            rows = self._lengths[unknown] = self._set.measure(unknown, key, self._axis, cancelled)
            self._learn_lengths(np.unique(unknown[rows == _UNKNOWN] % len(self)), cancelled)
        return self._lengths[clips]

    def _row(self, index: int, cancelled: Cancelled = None) -> Row:
        """The row of this clip, or if it has no file to look at, of the first that has."""
        if self._is_packed:
            return self._inspect(0, cancelled)[1]
        clip = self._position(index)
        if self._files[clip] in self.errors:
            good = (at for at, path in enumerate(self._files) if path not in self.errors)
            clip = next(good, clip)
        return self._inspect(clip, cancelled)[1]

    def _prefetch(self, index: ArrayLike, cancelled: Cancelled = None) -> None:
        self._set.prefetch(_batch.integers(index, "index"), cancelled)

    def _gather(
        self,
        index: ArrayLike,
        start: ArrayLike,
        length: int,
        dtype: Any = None,
        out: Any = None,
        pad: float | str = 0,
        framework: str = "numpy",
        threads: int | None = None,
        cancelled: Cancelled = None,
    ) -> tuple[Any, Any, int]:
        """As gather(), with the number of hits. `cancelled` ends a wait by returning true."""
        as_torch = _dtypes.wants_torch(framework)
        clips, starts = _batch.integers(index, "index"), _batch.integers(start, "start")
        if len(starts) != len(clips):
            if np.ndim(start):
                raise ValueError(f"there are {len(clips)} indices but {len(starts)} starts")
            starts = starts.repeat(len(clips))
        if (length := operator.index(length)) < 0:
            raise ValueError(f"length must not be negative, and is {length}")
        if threads is not None and threads < 1:
            raise ValueError(f"threads must be at least 1, and is {threads}")
        order = Order(
            length, dtype, pad, as_torch or _dtypes.is_tensor(out), threads or 0, cancelled
        )

        if not self._last_row:  # one round trip for every header, not first one for the row's
            self._prefetch(clips, cancelled)
        row = self._last_row or self._row(int(clips[0]) if len(clips) else 0, cancelled)
        try:
            made = self._fill(order, row, clips, starts, out)
        except FormatError:
            # The files may have changed since that row was seen, or may differ only in dtype.
            if not (groups := self._group_by_row(order, clips)):
                raise
            row = next(iter(groups))
            made = self._fill_by_group(order, groups, clips, starts, out)
        self._last_row = row

        element, batch, mask, hits = made
        if as_torch:
            tensor = _dtypes.to_torch(batch, element) if out is None else out
            return tensor, _dtypes.to_torch(mask, _BOOL), hits
        return batch if out is None else out, mask, hits

    def _allocate(
        self, order: Order, recipe: Recipe, count: int, out: Any
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        shape = (count, order.length, *recipe.row.shape)
        if out is None:
            batch = self._pool.take(shape, recipe.element.numpy)
        else:
            batch = _batch.checked_out(out, shape, recipe.element)
        return batch, np.empty(shape[:2], bool)

    def _blank(
        self, order: Order, row: Row, clips: NDArray[np.int64], starts: NDArray[np.int64], out: Any
    ) -> Blank:
        recipe = order.recipe_for(row)
        batch, mask = self._allocate(order, recipe, len(clips), out)
        stages = recipe.stages(self._pool, mask.shape) if recipe.staged else ()
        outputs = stages or (batch,) * len(row.parts)
        windows = (self._set, clips, starts, order.length, self._axis)
        job = (*windows, recipe.columns, outputs, recipe.pad_mode, mask)
        return Blank(recipe, batch, mask, stages, job)

    def _fill(
        self, order: Order, row: Row, clips: NDArray[np.int64], starts: NDArray[np.int64], out: Any
    ) -> _Made:
        blank = self._blank(order, row, clips, starts, out)
        hits = _batch.fill([blank], order.threads, order.cancelled)
        return blank.recipe.element, blank.batch, blank.mask, hits

    def _group_by_row(self, order: Order, clips: NDArray[np.int64]) -> dict[Row, list[int]]:
        """The places in a batch that each kind of row has. Raises if they cannot share one."""
        files = np.zeros_like(clips) if self._is_packed else clips % len(self)
        paths = [self._files[file] for file in files]
        places = [at for at, path in enumerate(paths) if path not in self.errors]
        groups: dict[Row, list[int]] = {}
        found = self._inspect_all(files[places], order.cancelled)
        for at, (_, row) in zip(places, found, strict=True):
            groups.setdefault(row, []).append(at)
            first = next(iter(groups))
            if row.shape != first.shape or (order.dtype is None and row.dtype != first.dtype):
                raise FormatError(
                    f"{paths[at]} has rows of {row.dtype} {row.shape}, but "
                    f"{paths[places[0]]} has rows of {first.dtype} {first.shape}"
                ) from None
        if groups:
            next(iter(groups.values())).extend(set(range(len(clips))) - set(places))
        return groups

    def _fill_by_group(
        self,
        order: Order,
        groups: dict[Row, list[int]],
        clips: NDArray[np.int64],
        starts: NDArray[np.int64],
        out: Any,
    ) -> _Made:
        recipe = order.recipe_for(next(iter(groups)))
        batch, mask = self._allocate(order, recipe, len(clips), out)
        hits = 0
        for row, places in groups.items():
            made = self._fill(order, row, clips[places], starts[places], None)
            _, batch[places], mask[places], group_hits = made
            hits += group_hits
        return recipe.element, batch, mask, hits


def _shapes(row: Row) -> str:
    return " + ".join(str(part.shape) for part in row.parts)


class _GatheredArray(Array):
    """A clip that is no one array of its file: it joins several keys, or was skipped."""

    _clips: Clips
    _clip: int

    def _describe(self, flags: int = 0) -> Layout:
        clips = self._clips
        if clips._is_packed or self.path in clips.errors:
            rows, row = int(clips._lengths[self._clip]), clips._row(self._clip)
        else:
            rows, row = clips._inspect(self._clip)
        return Layout(row.dtype, (rows, *row.shape), (), 0, False)

    def _read(self, index: Any) -> Any:
        span = range(len(self))
        if isinstance(index, slice) and index.step in (None, 1):
            span, index = span[index], ...
        batch, mask = self._clips.gather([self._clip], span.start, len(span))
        rows = batch[0, : mask.sum()]
        rows.flags.writeable = False
        return rows[index]
