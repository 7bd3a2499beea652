"""Directories and globs, from the daemon's listings: the files need not be mounted on this host."""

from __future__ import annotations

import errno
import fnmatch
import os
from collections.abc import Iterator

from featurecache import _core
from featurecache._files import Path


def expand(where: Path) -> list[str]:
    """The files of a directory or a glob, sorted, without hidden ones."""
    pattern = os.fsdecode(where)
    path = _core.absolute(pattern)
    try:
        # A directory's own name may look like a glob.
        found = list(_match(path, ["*"], must_exist=True))
    except NotADirectoryError:
        return [path]
    except FileNotFoundError:
        if not _has_wildcard(pattern):
            raise
        top = "/" if os.path.isabs(pattern) else _core.absolute(".")
        found = list(_match(top, [part for part in pattern.split("/") if part not in ("", ".")]))
    if not found:
        raise FileNotFoundError(errno.ENOENT, "there are no files to make clips of", path)
    return sorted(set(found))


def _has_wildcard(text: str) -> bool:
    return any(character in text for character in "*?[")


def _match(directory: str, parts: list[str], must_exist: bool = False) -> Iterator[str]:
    part, *rest = parts
    if rest and not _has_wildcard(part):
        yield from _match(os.path.join(directory, part), rest)
        return
    try:
        kinds = dict(_core.list_directory(directory))
    except (FileNotFoundError, NotADirectoryError):
        if must_exist:
            raise
        return

    prefix = os.path.join(directory, "")
    if part == "**":
        # As in glob.glob(), but links to directories are not followed, so there are no cycles.
        yield from _match(directory, rest or ["*"])
        rest, wanted = parts, {_core.KIND_DIRECTORY}
    else:
        wanted = {_core.KIND_DIRECTORY, _core.KIND_LINK} if rest else {_core.KIND_FILE}
    for name in fnmatch.filter(kinds, part):
        if kinds[name] in wanted and (part.startswith(".") or not name.startswith(".")):
            yield from _match(prefix + name, rest) if rest else [prefix + name]
