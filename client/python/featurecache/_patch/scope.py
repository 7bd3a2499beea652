"""Which files patch() may serve: those under its paths."""

from __future__ import annotations

import os
import time

from featurecache import _record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_MAX_DIRECTORIES = 100_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0


def _spellings(path: str) -> set[str]:
    return {os.path.abspath(path), os.path.realpath(path)}


class Roots:
    """The paths to serve: those given, and with `follow` the warmed or pinned datasets too."""

    def __init__(self) -> None:
        self.follow = False
        self.outside: set[str] = set()  # directories that contain no file to serve
        self._paths: set[str] = set()
        self._parents: set[str] = set()
        self._prefixes: tuple[str, ...] = ()
        self._directories: dict[str, bool] = {}
        self._pause = _FIRST_PAUSE
        self._next_update = 0.0

    def add(self, paths: Iterable[str]) -> None:
        names = {name for path in paths for name in _spellings(path)}
        for name in names - self._paths:
            _record.add_root(name)
        self._paths = self._paths | names
        self._prefixes = tuple(os.path.join(path, "") for path in self._paths)
        self._parents = {os.path.dirname(path) for path in self._paths}
        self._directories, self.outside = {}, set()

    def contains(self, path: str) -> bool:
        """Whether to serve this absolute path. Links are resolved once for each directory."""
        directory = path.rpartition("/")[0]
        inside = self._directories.get(directory)
        if inside is None:
            if len(self._directories) > _MAX_DIRECTORIES:
                self._directories, self.outside = {}, set()
            inside = self._directories[directory] = any(
                os.path.join(name, "").startswith(self._prefixes)
                for name in _spellings(directory or "/")
            )
            if directory and not inside and not self.follow and directory not in self._parents:
                self.outside.add(directory)
        return inside or path in self._paths

    def update_is_due(self) -> bool:
        """Whether it is time to ask the daemon for its datasets. The interval doubles each time."""
        if time.monotonic() < self._next_update:
            return False
        self._next_update = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return True
