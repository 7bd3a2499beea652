"""Directories and globs, from the daemon's listings: the files need not be mounted on this host."""

from __future__ import annotations

import errno
import fnmatch
import os
from collections.abc import Iterator

from featurecache import _core
from featurecache._files import Path

_Listing = dict[str, int]  # each name's kind

_DIRECTORY_KINDS = (_core.KIND_DIRECTORY, _core.KIND_LINK)
_MAX_LINKS = 40  # in one path, for Linux and for the daemon
_MAX_PATH = 4095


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
        cause = "there are no files to make clips of"
        if not _has_wildcard(pattern):
            cause += " (for those in its subdirectories, give a glob such as DIR/**/*.npy)"
        raise FileNotFoundError(errno.ENOENT, cause, path)
    return sorted(set(found))


def _has_wildcard(text: str) -> bool:
    return any(character in text for character in "*?[")


def _match(directory: str, parts: list[str], must_exist: bool = False) -> Iterator[str]:
    part, *rest = parts
    if rest and not _has_wildcard(part):
        yield from _match(os.path.join(directory, part), rest)
    elif part == "**":
        for below, listing in _tree(directory, _list(directory), {}):
            pattern = rest or ["*"]
            if len(pattern) == 1 and pattern != ["**"]:  # spares a second listing
                yield from _match_names(below, listing, pattern)
            else:
                yield from _match(below, pattern)
    else:
        yield from _match_names(directory, _list(directory, must_exist), parts)


def _match_names(directory: str, listing: _Listing, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    wanted = _DIRECTORY_KINDS if rest else (_core.KIND_FILE,)
    prefix = os.path.join(directory, "")
    for name in fnmatch.filter(listing, part):
        if listing[name] in wanted and (part.startswith(".") or not name.startswith(".")):
            yield from _match(prefix + name, rest) if rest else [prefix + name]


def _list(directory: str, must_exist: bool = False) -> _Listing:
    """A link that leads nowhere, or only to itself, has no entries."""
    try:
        return dict(_core.list_directory(directory))
    except OSError as error:
        if must_exist or error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return {}


def _tree(
    directory: str, listing: _Listing, ancestors: dict[str, _Listing]
) -> Iterator[tuple[str, _Listing]]:
    """A directory and all beneath it. Links are followed, unless they lead back to an ancestor."""
    yield directory, listing
    ancestors = {**ancestors, directory: listing}
    for name, kind in listing.items():
        if kind in _DIRECTORY_KINDS and not name.startswith("."):
            child = os.path.join(directory, name)
            found = _list(child)
            if not any(
                found == seen and _leads_back(child, top) for top, seen in ancestors.items()
            ):
                yield from _tree(child, found, ancestors)


def _leads_back(directory: str, ancestor: str) -> bool:
    """Listings have no inode numbers. But only in a loop can the same steps be taken for ever."""
    steps = "/" + os.path.relpath(directory, ancestor)
    room = (_MAX_PATH - len(os.fsencode(ancestor))) // len(os.fsencode(steps))
    try:
        _core.list_directory(ancestor + steps * min(room, _MAX_LINKS + 1))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
    return True
