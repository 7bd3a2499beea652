"""fc.file(): one version of a file, for any library that reads from a file object."""

from __future__ import annotations

import errno
import io
import operator
from typing import Any

from featurecache._core import File
from featurecache._files import Path

_MOST_READ_AHEAD = 8 << 20
_LINE_CHUNK = 256


def file(path: Path) -> FileObject:
    """Opens one version of a file, read-only, binary and seekable.

    If the file is not cached, only the ranges that are read are fetched. If it changes meanwhile,
    the next fetch raises an OSError.
    """
    return FileObject(File(path))


class FileObject(io.BufferedIOBase):
    mode = "rb"

    def __init__(self, opened: File, whole: bool = False) -> None:
        self.name = opened.path
        # Libraries that read through C callbacks lose exceptions, and take them for the file's end.
        self.failure: BaseException | None = None
        self.bytes_read = 0
        self._file: File | None = opened
        self._size = opened.size
        self._position = 0
        # The bytes at hand: all of a cached file, or else those that were fetched last.
        self._buffer = opened.buffer().data if opened.mapped or whole else memoryview(b"")
        self._buffer_start = 0
        self._run_start = 0  # where the current run of consecutive reads began

    def __repr__(self) -> str:
        return f"<featurecache file {self.name!r}>"

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file, self._buffer = None, memoryview(b"")
        super().close()

    def tell(self) -> int:
        self._opened()
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        bases = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}
        if whence not in bases:
            raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
        if (position := bases[whence] + operator.index(offset)) < 0:
            raise OSError(errno.EINVAL, "cannot seek to before the start", self.name)
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        return self._take(size).tobytes()

    read1 = read

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        taken = self._take(len(target))
        target[: len(taken)] = taken
        return len(taken)

    def peek(self, size: int = 0) -> bytes:
        """readline() uses this, in place of reading one byte at a time."""
        return self._view(_LINE_CHUNK).tobytes()

    def _opened(self) -> File:
        if self._file is None:
            raise ValueError("I/O operation on closed file")
        return self._file

    def _take(self, size: int | None) -> memoryview:
        taken = self._view(self._size if size is None or size < 0 else size)
        self._position += len(taken)
        self.bytes_read += len(taken)
        return taken

    def _view(self, size: int) -> memoryview:
        opened, start = self._opened(), self._position
        end = min(start + size, self._size)
        if start >= end:
            return memoryview(b"")
        buffer_end = self._buffer_start + len(self._buffer)
        if start < self._buffer_start or end > buffer_end:
            if not self._buffer_start <= start <= buffer_end:
                self._run_start = start
            self._fetch(opened, start, end)
        return self._buffer[start - self._buffer_start : end - self._buffer_start]

    def _fetch(self, opened: File, start: int, end: int) -> None:
        """Each fetch is a round trip, so a run of reads is read ahead by as much as it has read."""
        end = max(end, min(start + min(start - self._run_start, _MOST_READ_AHEAD), self._size))
        try:
            self._buffer = opened.buffer(False, False, start, end - start).data
        except BaseException as error:
            self.failure = error
            raise
        self._buffer_start = start
