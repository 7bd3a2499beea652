"""Tells the run's record which files this process changes and opens, from Python's audit events."""

from __future__ import annotations

import os
import sys

from featurecache import _record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# For each event, its kind of write, and the positions of each name that changes and of its dir_fd.
_CHANGES: dict[str, tuple[int, list[tuple[int, int | None]]]] = {
    "os.chmod": (_record.WRITE_CONTENT, [(0, 2)]),
    "os.link": (_record.WRITE_NAME, [(1, 3)]),
    "os.remove": (_record.WRITE_NAME, [(0, 1)]),
    "os.rename": (_record.WRITE_NAME, [(0, 2), (1, 3)]),
    "os.symlink": (_record.WRITE_NAME, [(1, 2)]),
    "os.truncate": (_record.WRITE_CONTENT, [(0, None)]),
}

_watching = False


def note_write(target: object, kind: int = _record.WRITE_CONTENT, dir_fd: int = -1) -> None:
    """Called just before `target`, a path or a descriptor, is changed."""
    if not isinstance(target, int):
        _record.note_write(target, kind, dir_fd)
    elif 0 <= target < 1 << 31:
        _record.note_write("", kind, target)


def watch(count_opens: bool) -> None:
    """It never stops, because an audit hook cannot be removed."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            target, _, flags = arguments
            if flags & os.O_RDWR:
                note_write(target, _record.WRITE_MAPPABLE)
            elif flags & (os.O_WRONLY | os.O_TRUNC):
                note_write(target)
            elif count_opens:
                _record.count_open(target)
        elif event in _CHANGES:
            kind, names = _CHANGES[event]
            for name, dir_fd in names:
                note_write(arguments[name], kind, arguments[dir_fd] if dir_fd else -1)

    global _watching
    if not _watching:
        _watching = True
        sys.addaudithook(audit)
