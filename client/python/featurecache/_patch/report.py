"""Counts the loads that patch() served or did not serve, as JSON lines for `featurectl run`.

A process appends one line for each kind of outcome, maps that line, and updates the count in place.
So the file stays small, and it is correct without an exit handler. DataLoader workers run none,
because they end with os._exit or are killed.
"""

from __future__ import annotations

import _thread
import os

_WIDTH = 16


class _Counter:
    def __init__(self, path: str, name: str, **details: str) -> None:
        import json
        import mmap

        head = json.dumps({**details, name: 0}).removesuffix("0}")
        line = f"{head}{0:{_WIDTH}}}}\n".encode()
        descriptor = os.open(path, os.O_RDWR | os.O_APPEND)
        try:
            os.write(descriptor, line)
            end = os.lseek(descriptor, 0, os.SEEK_CUR)
            self._map = mmap.mmap(descriptor, end)
        finally:
            os.close(descriptor)
        start = end - len(line) + len(head)
        self._digits = slice(start, start + _WIDTH)
        self._count = 0

    def add(self) -> None:
        self._count += 1
        self._map[self._digits] = b"%*d" % (_WIDTH, self._count)


class Report:
    """Ignores a file that cannot be written, since a process may outlive `featurectl run`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = _thread.RLock()  # a signal handler may load a file
        self._counters: dict[str | None, _Counter | None] = {}

    def count(self, reason: str | None, example: str) -> None:
        """Counts one load. `reason` is None if it was served, or else says why it was not."""
        with self._lock:
            if reason not in self._counters:
                self._counters[reason] = (
                    self._append("passed", reason=reason, example=_shown(example))
                    if reason
                    else self._append("served")
                )
            if counter := self._counters[reason]:
                counter.add()

    def problem(self, text: str) -> None:
        self._append("processes", problem=_shown(text))

    def _append(self, name: str, **details: str) -> _Counter | None:
        try:
            return _Counter(self._path, name, **details)
        except OSError:
            return None


def _shown(text: str) -> str:
    """Escapes the bytes of a name that are not UTF-8, which JSON cannot hold."""
    return os.fsencode(text).decode(errors="backslashreplace")
