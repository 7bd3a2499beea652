"""Where each clip is: its file, its array in that file, and its rows. Nothing here opens a file."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from featurecache._arguments import Integers
from featurecache._decoding.decoder import Decoder
from featurecache._files import shown_key
from featurecache._layout import RawLayout

ALL_ROWS = -1

# The columns of ClipTable.entries, as in the C library's `struct clip`.
FILE, ARRAY, FIRST, ROWS = range(4)

_DIGEST_CHUNK = 1 << 16


class ArraySpec(NamedTuple):
    """How to find a clip's array in its file."""

    keys: tuple[str | None, ...]
    joined: bool = False  # the keys' rows are flattened and put side by side
    axis: int = 0
    raw: RawLayout | None = None


class Clip(NamedTuple):
    path: str
    array: ArraySpec
    first: int = 0
    rows: int = ALL_ROWS
    decoder: Decoder | None = None  # the array is then in its result, and not in the file


@dataclass(frozen=True, eq=False)
class ClipTable:
    """Each clip is four integers, so a hundred million documents in one file fit in memory."""

    files: list[str]
    arrays: list[ArraySpec]
    entries: Integers
    keep_axis: bool = False
    skipped: dict[int, str] = field(default_factory=dict)  # the reason for each; they have no rows
    decoders: dict[int, Decoder] = field(default_factory=dict)  # for each file that has one

    def __post_init__(self) -> None:
        if len({(array.joined, len(array.keys)) for array in self.arrays}) > 1:
            raise ValueError("these clips cannot be combined: their lists of keys differ in length")
        if self.keep_axis and len({array.axis for array in self.arrays}) > 1:
            raise ValueError("with keep_axis=True, every clip must have the same axis")

    @classmethod
    def of_files(cls, files: list[str], array: ArraySpec) -> ClipTable:
        entries = np.zeros((len(files), 4), np.int64)
        entries[:, FILE], entries[:, ROWS] = np.arange(len(files)), ALL_ROWS
        return cls(files, [array], entries)

    @classmethod
    def of_clips(cls, clips: Iterable[Clip]) -> ClipTable:
        files: dict[tuple[str, Decoder | None], int] = {}
        arrays: dict[ArraySpec, int] = {}
        entries = []
        for path, array, first, rows, decoder in clips:
            file = files.setdefault((path, decoder), len(files))
            entries.append((file, arrays.setdefault(array, len(arrays)), first, rows))
        return cls(
            [path for path, _ in files],
            list(arrays),
            np.array(entries, np.int64).reshape(-1, 4),
            decoders={file: decoder for (_, decoder), file in files.items() if decoder},
        )

    @classmethod
    def of_pieces(cls, whole: Clip, lengths: Integers) -> ClipTable:
        """Clips that lie end to end in `whole`."""
        entries = np.zeros((len(lengths), 4), np.int64)
        entries[:, FIRST], entries[:, ROWS] = whole.first + lengths.cumsum() - lengths, lengths
        return cls(
            [whole.path],
            [whole.array],
            entries,
            decoders={0: whole.decoder} if whole.decoder else {},
        )

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, clip: int) -> Clip:
        file, array, first, rows = self.entries[clip].tolist()
        return Clip(self.files[file], self.arrays[array], first, rows, self.decoders.get(file))

    def __add__(self, other: ClipTable) -> ClipTable:
        if self.keep_axis != other.keep_axis:
            raise ValueError("these clips cannot be combined: only one side has keep_axis=True")
        arrays = {array: at for at, array in enumerate(dict.fromkeys(self.arrays + other.arrays))}
        appended = other.entries.copy()
        appended[:, FILE] += len(self.files)
        renumbered = np.array([arrays[array] for array in other.arrays], np.int64)
        appended[:, ARRAY] = renumbered[appended[:, ARRAY]]
        return ClipTable(
            self.files + other.files,
            list(arrays),
            np.concatenate([self.entries, appended]),
            self.keep_axis,
            self.skipped | {len(self) + clip: reason for clip, reason in other.skipped.items()},
            self.decoders | {len(self.files) + file: one for file, one in other.decoders.items()},
        )

    def take(self, index: Integers) -> ClipTable:
        """The clips at these indices, which are not negative."""
        entries = self.entries[index]
        files, entries[:, FILE] = np.unique(entries[:, FILE], return_inverse=True)
        arrays, entries[:, ARRAY] = np.unique(entries[:, ARRAY], return_inverse=True)
        skipped = np.flatnonzero(np.isin(index, list(self.skipped))).tolist()
        return ClipTable(
            [self.files[file] for file in files.tolist()],
            [self.arrays[array] for array in arrays.tolist()],
            entries,
            self.keep_axis,
            {at: self.skipped[int(index[at])] for at in skipped},
            {
                at: self.decoders[file]
                for at, file in enumerate(files.tolist())
                if file in self.decoders
            },
        )

    def skipping(self, reasons: dict[int, str]) -> ClipTable:
        entries = self.entries.copy()
        entries[list(reasons), ROWS] = 0
        return replace(self, entries=entries, skipped=self.skipped | reasons)

    def paths(self, clips: slice = slice(None)) -> list[str]:
        return [self.files[file] for file in self.entries[clips, FILE].tolist()]

    def per_clip(self, per_file: list[int]) -> Integers:
        return np.array(per_file, np.int64)[self.entries[:, FILE]]

    @functools.cached_property
    def is_packed(self) -> bool:
        """Whether some clip is only a part of its array."""
        return int((self.entries[:, ROWS] != ALL_ROWS).sum()) > len(self.skipped)

    @property
    def has_file_per_clip(self) -> bool:
        shares_files = bool(self.decoders) and len(set(self.files)) < len(self.files)
        return len(self.files) == len(self) and not (self.is_packed or shares_files)

    def errors(self) -> dict[str, str]:
        """Why clips were skipped, by path."""
        return {self[clip].path: reason for clip, reason in sorted(self.skipped.items())}

    def name(self, clip: int) -> str:
        """For a message."""
        path, array = self[clip][:2]
        key = array.keys[0]
        has_own_key = key is not None and len(self.arrays) > 1
        return f"clip {clip} ({path}{f', {shown_key(key)!r}' if has_own_key else ''})"

    def digest(self) -> bytes:
        """Identifies the list of clips in a Loader's saved state, so it must never change."""
        digest = hashlib.sha256()
        for first in range(0, len(self), _DIGEST_CHUNK):
            digest.update(_joined([*self.paths(slice(first, first + _DIGEST_CHUNK)), ""]))
        digest.update(_joined(["", *self.errors()]))
        if self.is_packed:
            firsts, rows = self.entries[:, FIRST], self.entries[:, ROWS]
            digest.update(rows.astype("<i8").tobytes())
            if not np.array_equal(firsts, rows.cumsum() - rows):
                digest.update(firsts.astype("<i8").tobytes())
        if len(self.arrays) > 1:
            keys = (self.arrays[array].keys for array in self.entries[:, ARRAY].tolist())
            digest.update(_joined([key or "" for key in itertools.chain.from_iterable(keys)]))
        return digest.digest()

    def __reduce__(self) -> tuple[Any, ...]:
        """Compressed, because each spawned worker is sent a copy."""
        files = zlib.compress(_joined(self.files), 1)
        steps = np.diff(self.entries, axis=0, prepend=0).T  # mostly runs of 0 or 1
        entries = zlib.compress(steps.tobytes(), 1)
        return _unpickle, (files, self.arrays, entries, self.keep_axis, self.skipped, self.decoders)


def _joined(names: Sequence[str]) -> bytes:
    return os.fsencode("\0".join(names))


def _split(compressed: bytes) -> list[str]:
    names = os.fsdecode(zlib.decompress(compressed))
    return names.split("\0") if names else []


def _unpickle(files: bytes, arrays: list[ArraySpec], entries: bytes, *rest: Any) -> ClipTable:
    steps = np.frombuffer(zlib.decompress(entries), np.int64).reshape(4, -1)
    return ClipTable(_split(files), arrays, np.ascontiguousarray(steps.cumsum(1).T), *rest)


def from_version_1(
    files: bytes, key: Any, axis: int, lengths: bytes | None, errors: dict[str, str]
) -> ClipTable:
    """From the state that release 0.1.0 pickled for a Clips."""
    joined = isinstance(key, list)
    paths, array = _split(files), ArraySpec(tuple(key) if joined else (key,), joined, axis)
    if lengths is not None:
        counts = np.frombuffer(zlib.decompress(lengths), np.int64)
        return ClipTable.of_pieces(Clip(paths[0], array), counts)
    reasons = {clip: errors[path] for clip, path in enumerate(paths) if path in errors}
    return ClipTable.of_files(paths, array).skipping(reasons)
