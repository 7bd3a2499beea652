"""Whole files, and the rule for reading one version of one."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from featurecache import _core
from featurecache._core import File, NotDecoded, Stale, Unavailable

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Key: TypeAlias = "str | int | tuple[str | int, ...] | None"
T = TypeVar("T")


def stored_key(key: Key) -> str | None:
    if key is None or isinstance(key, str):
        return key
    if isinstance(key, tuple):
        return _core.KEY_SEPARATOR.join(map(str, key))
    if hasattr(key, "__index__"):
        return str(key)
    raise TypeError(f"a key is a str or a tuple of its parts, not {type(key).__name__}")


def shown_key(key: str | None) -> str:
    """A stored key as users write it."""
    return (key or "").replace(_core.KEY_SEPARATOR, "/")


def with_opened(open_file: Callable[[int], File], flags: int, use: Callable[[File], T]) -> T:
    """Calls `use` on a file, and again on a newly opened one for as long as that may do better."""
    retry = None
    while True:
        file = open_file(flags)
        try:
            return file.apply(use)
        except (Stale, NotDecoded):  # a result is dropped when its source changes
            retry = retry or _core.RetryTimer(flags)
            if not file.unverified:
                retry.count_lost_version(file.path, *file.version[2:4])
            retry.pause(f"{file.path} keeps changing")
        except (LookupError, OSError) as error:
            if not file.unverified or isinstance(error, Unavailable):
                raise
        flags &= ~_core.REUSE_DESCRIPTION


def with_file(path: Path, flags: int, use: Callable[[File], T]) -> T:
    return with_opened(functools.partial(File, path), flags, use)


def read_bytes(path: Path) -> memoryview:
    """Any file's bytes, read-only. If it is cached they are the shared copy itself."""
    return with_file(path, _core.WHOLE, File.buffer).data


def open_fd(path: Path) -> int:
    """A real, read-only descriptor with the bytes of one version of a file. The caller closes it.

    A file of over 1 MiB is the host's one copy, also when it is mapped. A smaller one is private.
    """
    return _core.open_fd(path, 0)
