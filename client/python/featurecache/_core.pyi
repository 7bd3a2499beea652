"""The C extension. Every name here is private to the package."""

import os
from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer, Self

_Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
_T = TypeVar("_T")
# A source's path and a decoder's tag, "NAME:DIGEST": at most 100 bytes, and 32 hex digits.
_Result: TypeAlias = tuple[_Path, str]
_Version: TypeAlias = tuple[int, int, int, int, int]
# Open files, by their index in a ClipSet's paths, that are used in place of opening those paths.
_Held: TypeAlias = dict[int, File] | None
_Shape: TypeAlias = tuple[int, ...]
# Asked about ten times a second during a wait, which it ends with InterruptedError.
_Cancelled: TypeAlias = Callable[[], bool] | None

VERSION: str
KEY_SEPARATOR: str
MAX_COPY: int  # a writable buffer of more bytes is mapped, if it can be

WHOLE: int  # cache the file first, if it fits
CHECK: int  # look at the source now
NO_WAIT: int  # raise Unavailable at once while the daemon or the source is away
NO_START: int  # do not start the user's own daemon
NO_FILL: int  # for a file's bytes: neither opening nor reading caches or parses it
REUSE_DESCRIPTION: int  # an unmapped file may get a saved description, which only a read checks

class FormatError(ValueError): ...
class NotServed(OSError): ...
class Unavailable(OSError): ...

class NotDecoded(OSError):
    """The source can be read, but the cache has no such result of it."""

class Stale(OSError):
    """A file that is not mapped changed after it was opened. Open it again."""

class File:
    """One version of one file. It holds its segment, and so does each buffer taken from it."""

    def __new__(cls, path: _Path | _Result, flags: int = 0, /) -> File: ...
    @property
    def path(self) -> str: ...
    @property
    def size(self) -> int: ...
    @property
    def mapped(self) -> bool:
        """Whether its bytes are in this process, so that a read needs no request."""
    @property
    def shared(self) -> bool:
        """Whether those bytes are the cache's own."""
    @property
    def unverified(self) -> bool: ...
    @property
    def version(self) -> _Version:
        """Volume, inode, size, mtime_ns, ctime_ns. For a result, all but the size are hashes."""
    @property
    def format(self) -> str:
        """One of npy, npz, safetensors, pickle, torch and unknown."""
    @property
    def refusal(self) -> str | None: ...
    def apply(self, function: Callable[[File], _T], cancelled: _Cancelled = None, /) -> _T:
        """Returns function(self). After a FormatError it checks the source, and tries once more."""
    def stored_keys(self) -> list[str]:
        """With KEY_SEPARATOR between their parts."""
    def layout(self, key: str | None, /) -> tuple[str, int, _Shape, _Shape, int, bool]:
        """The dtype's text, item size, shape, strides, offset, and whether it is in the table."""
    def raw_layout(self, raw: _RawLayout, /) -> tuple[str, int, _Shape, _Shape, int, bool]:
        """The same, for a file with no header."""
    def buffer(
        self, in_table: bool = False, writable: bool = False, offset: int = 0, length: int = -1, /
    ) -> NDArray[np.uint8]:
        """Bytes of the file or of its table: read-only, or private and writable. May be Stale."""
    def fetch(
        self, offsets: bytes, shape: _Shape, strides: _Shape, item_size: int, /
    ) -> tuple[NDArray[np.uint8], _Shape]:
        """Copies a strided box from each int64 offset, end to end. Returns a box's new strides."""

class Claim:
    """Asks to be the one who decodes a file. Ask before opening the source, and always close it."""

    def __new__(cls, name: _Result, /, wait: bool, cancelled: _Cancelled = None) -> Claim: ...
    @property
    def state(self) -> Literal["granted", "done", "busy"]:
        """Never "busy" with `wait`. After "done", the result may be lost before it is opened."""
    def store(self, version: _Version, data: Buffer, /) -> File:
        """Stores the result of that version of the source, and ends the claim.

        The File is on the first result that was stored, or on a copy of `data` if RAM has no room.
        It raises Stale if the version is not current, and FormatError if `data` does not parse.
        After either, `store` may be called again.
        """
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

class Reader:
    """The hot half of Array: it indexes a mapped array itself, and leaves the rest to _read()."""

    _plain: bool  # False sends every read to _read()
    def __new__(cls, path: _Path | _Result, key: str | None, /) -> Self: ...
    @property
    def path(self) -> str: ...
    @property
    def _key(self) -> str | None: ...
    def _is_hot(self) -> bool: ...
    def _open(self, flags: int, /) -> File: ...
    def __getitem__(self, index: Any, /) -> Any: ...

# The output dtype's text, whether to convert to it, the row's shape, its place in the output, and
# one element of padding. The place is an offset, and `row_stride`, `time_axis` and `time_stride` of
# the C library's `struct gather_column`.
_Column: TypeAlias = tuple[str, str | None, _Shape, tuple[int, int, int, int], bytes]

# The clips, index, start, length, columns, their outputs, pad mode, mask and held files.
_Job: TypeAlias = tuple[
    ClipSet,
    NDArray[np.int64],
    NDArray[np.int64],
    int,
    tuple[_Column, ...],
    tuple[NDArray[Any], ...],
    int,
    NDArray[np.bool_],
    _Held,
]

# The C `struct raw_layout`.
_RawLayout: TypeAlias = tuple[str, int, _Shape, int, int]
# A key for each column, the time axis, and the layout of a file with no header.
_ArraySpec: TypeAlias = tuple[tuple[bytes | None, ...], int, _RawLayout | None]

class ClipSet:
    """The C half of a ClipReader. The arguments are those of a ClipTable."""

    def __new__(
        cls,
        paths: tuple[str | _Result, ...],
        arrays: tuple[_ArraySpec, ...],
        entries: NDArray[np.int64],
        /,
    ) -> ClipSet: ...
    def map_cached(self) -> None: ...
    def open(
        self, files: NDArray[np.int64], flags: int, cancelled: _Cancelled = None, /
    ) -> list[File | Exception]: ...
    def measure(self, index: NDArray[np.int64], cancelled: _Cancelled, /) -> NDArray[np.int64]:
        """The number of rows in each clip's array, or -1 if something is wrong with it."""
    @staticmethod
    def converts(source: str, made: str, /) -> bool:
        """Whether gather() can convert between these dtypes, spelled as in a table."""
    @staticmethod
    def gather(jobs: tuple[_Job, ...], threads: int, cancelled: _Cancelled, /) -> int:
        """Gives up the GIL once for them all. Returns how many windows were hits."""
    def prefetch(self, index: NDArray[np.int64], cancelled: _Cancelled, /) -> bool:
        """Opens these clips for a later gather. True if it must open some of them again."""

PAD_VALUE: int
PAD_EDGE: int
PAD_WRAP: int

class Batcher:
    def __new__(
        cls,
        clips: ClipSet,
        pool: BufferPool,
        dtype: np.dtype[Any],
        row: _Shape,
        time_axis: int,
        columns: tuple[_Column, ...],
        pad_mode: int,
        /,
    ) -> Batcher: ...
    def gather(
        self, index: object, start: object, length: object, threads: object, /
    ) -> tuple[NDArray[Any], NDArray[np.bool_]] | None:
        """The batch and its mask, or None if an argument needs converting or is wrong."""

class BufferPool:
    """Aligned memory that comes back for reuse once nothing refers to it."""

    def take(self, shape: _Shape, dtype: np.dtype[Any], /) -> NDArray[Any]: ...

class Connection:
    def __new__(cls, flags: int = 0, /) -> Connection: ...
    def control(self, request: str, /) -> str: ...
    def close(self) -> None: ...

class RetryTimer:
    """A wait that began when this was made."""

    def __new__(cls, flags: int = 0, /) -> RetryTimer: ...
    def pause(self, cause: str, /) -> None:
        """Returns when it is time to try again, or raises Unavailable."""
    def count_lost_version(self, path: str, size: int, mtime_ns: int, /) -> None:
        """Raises OSError for the third version of the file that changed during a read."""

def absolute(path: _Path, /) -> str:
    """The path as the daemon is asked for it."""

def is_refused(path: str, /) -> bool:
    """Whether it is mapped, and could not be parsed. It never asks the daemon."""

def list_directory(path: _Path, /) -> list[tuple[str, int]]:
    """Each name and its kind, sorted."""

KIND_FILE: int
KIND_DIRECTORY: int
KIND_LINK: int

def open_fd(path: _Path, flags: int, /) -> int: ...
def path_shard(path: _Path, rule: str, count: int, /) -> int: ...
def parse_size(text: str, /) -> int: ...
def parse_time(text: str, /) -> float: ...
def format_size(size: int, /) -> str: ...
def make_error(code: int, text: str, path: str, /) -> Exception: ...
def set_program(path: _Path, /) -> None:
    """Names the featurecached to start as the user's own daemon."""

def uniform(keys: NDArray[np.int64], stream: int, /) -> NDArray[np.float64]:
    """A number in [0, 1) for each key, by SplitMix64."""

def build(file: File, makers: object, keep_read_only: bool, child: int = -1, /) -> Any:
    """The file's whole object, or that child of it. `makers` is a _load.Makers."""

def outline(file: File, latin1: bool = False, /) -> tuple[int, int, bool, bool] | None:
    """The tree's end, its root's count of children, TREE_INEXACT and TREE_NEEDS_TRUST."""
