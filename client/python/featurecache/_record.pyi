"""The record of the run that this process is in, or else one that it shares with its forks.

A function that takes an `object` ignores one that is not a path, so it is safe in an audit hook.
"""

ANY_READER: int  # whether the run has --any-reader

WRITE_CONTENT: int
WRITE_MAPPABLE: int
WRITE_NAME: int

def add_root(path: str, /) -> None: ...
def note_write(path: object, kind: int, dir_fd: int, /) -> None:
    """Call it just before the change. `dir_fd` is -1 for none, and the path "" is its own file."""

def may_have_changed(path: str, inode: int = 0, /) -> bool:
    """Whether a process that shares the record may have changed what `path` leads to."""

def closed_version(path: str, /) -> tuple[int, ...] | None:
    """Its inode, size, mtime_ns and ctime_ns. () if it is not found, None while it is written."""

def count_open(path: object, /) -> None:
    """Counts a file that is about to be opened for reading at its source."""

def count_served(path: str, was_opened: bool, /) -> None: ...
def count_notice() -> int:
    """Returns how many times any process has called this, now included."""
