"""Which files patch() may serve: those under its paths that this process has not written."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable
from typing import Any

_MAX_DIRECTORIES = 100_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0

# For each audit event that changes a file, which of its arguments are the names that it changes.
_CHANGES = {
    "open": (0,),
    "os.link": (1,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.chmod": (0,),
    "shutil.rmtree": (0,),
}
# These events do not change the files inside a directory. (tempfile opens directories to write.)
_SHALLOW = ("open", "os.chmod")


def _spellings(path: str) -> set[str]:
    return {os.path.abspath(path), os.path.realpath(path)}


def _may_have_dir_fd(event: str, arguments: tuple[Any, ...]) -> bool:
    """Whether a relative name in the event may start from a dir_fd, and not the current directory.

    The event of os.open, whose mode is None, does not include its dir_fd. The other events have
    theirs as the last arguments, with -1 for none.
    """
    if event == "open":
        return arguments[1] is None
    ends = arguments[-2:] if event in ("os.link", "os.rename") else arguments[-1:]
    return event != "os.truncate" and any(fd not in (-1, None) for fd in ends)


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
        self._paths = self._paths | {name for path in paths for name in _spellings(path)}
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


class Writes:
    """The files that this process has changed. The daemon may still have their old version."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._trees: set[str] = set()
        self._leaves: set[str] = set()  # base names of paths that may be relative to a dir_fd
        self._inodes: set[int] = set()  # to recognise a file through a link
        self._watching = False

    def watch(self) -> None:
        """Starts recording changes. It never stops, because an audit hook cannot be removed."""

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _CHANGES and (event != "open" or arguments[2] & os.O_ACCMODE):
                for position in _CHANGES[event]:
                    self.note(arguments[position], deep=event not in _SHALLOW)
                    if _may_have_dir_fd(event, arguments):
                        self._note_leaf(arguments[position])

        if not self._watching:
            self._watching = True
            sys.addaudithook(audit)

    def note(self, target: Any, deep: bool = False) -> None:
        """Called just before `target`, a path or a descriptor, is changed. Never raises."""
        try:
            if not isinstance(target, int):
                name = os.path.abspath(os.fsdecode(target))
                self._names.add(name)
                if deep and os.path.isdir(name):
                    self._trees.add(name)
            self._inodes.add(os.stat(target).st_ino)
        except (OSError, TypeError, ValueError):
            pass

    def _note_leaf(self, target: Any) -> None:
        if isinstance(target, (str, bytes, os.PathLike)) and not os.path.isabs(target):
            self._leaves.add(os.path.basename(os.fsdecode(target)))

    def has_name(self, path: str) -> bool:
        if "/." in path or "//" in path:
            path = os.path.normpath(path)
        if path in self._names or (self._leaves and path.rpartition("/")[2] in self._leaves):
            return True
        while self._trees and (path := path.rpartition("/")[0]):
            if path in self._trees:
                return True
        return False

    def has_inode(self, inode: int) -> bool:
        return inode in self._inodes
