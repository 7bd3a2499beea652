"""Opens the results of decoders, and decodes those that are missing.

To decode a file, a process claims it from the daemon, so that no other decodes it at the same time.
It takes the free files first, and only then waits for those that others have claimed. So ranks that
need the same files divide the work. A claim ends with its holder, and a failure is never stored.
"""

from __future__ import annotations

import collections
import contextlib
import errno
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from featurecache import _control, _core
from featurecache._caller import FOREGROUND, Caller
from featurecache._core import File, NotDecoded, Stale, Unavailable
from featurecache._decoding import encoding
from featurecache._decoding.decoder import Decoder
from featurecache._file_object import FileObject

_UNCACHED_BYTES = 64 << 20
# A file up to these sizes is fetched whole, while another is being decoded. The larger size is for
# a decoder that read most of its last file.
_SMALL_FILE = 4 << 20
_LARGE_FILE = 128 << 20


class Source(NamedTuple):
    """A file, and the decoder that it is read through."""

    path: str
    decoder: Decoder

    @property
    def name(self) -> tuple[str, str]:
        """What _core calls its result."""
        return self.path, self.decoder._tag


def open_result(source: Source, flags: int = 0) -> File:
    try:
        return File(source.name, flags)
    except NotDecoded:
        (result,) = decode_all([source], FOREGROUND)
    if isinstance(result, Exception):
        raise result
    return result


def decode_all(
    sources: Sequence[Source], caller: Caller, wait: bool = True
) -> list[File | Exception]:
    """Each one's result or error. Without `wait`, NotDecoded where another process is at work."""
    found = caller.map(functools.partial(_obtain, caller, False), sources)
    busy = [at for at, one in enumerate(found) if isinstance(one, NotDecoded) and wait]
    waited = caller.map(functools.partial(_obtain, caller, True), [sources[at] for at in busy])
    for at, one in zip(busy, waited, strict=True):
        found[at] = one
    return found


def _obtain(caller: Caller, wait: bool, source: Source) -> File | Exception:
    retry = _core.RetryTimer()
    try:
        while True:
            with _core.Claim(source.name, wait, caller.cancelled) as claim:
                if claim.state == "busy":
                    return NotDecoded(errno.EBUSY, "another process is decoding it", source.path)
                if claim.state == "done":
                    with contextlib.suppress(NotDecoded):  # it has been evicted already
                        return File(source.name)
                else:
                    opened = File(source.path, _core.NO_FILL)
                    try:
                        return _decode(source, opened, claim, caller)
                    except Stale:
                        retry.count_lost_version(source.path, *opened.version[2:4])
            retry.pause(f"{source.path} keeps changing")
    except InterruptedError:
        raise
    except Exception as error:
        return error


def _decode(source: Source, opened: File, claim: _core.Claim, caller: Caller) -> File:
    key = source.name, opened.version
    data = _uncached.pop(key) or encoding.encode(_run(source, opened, caller))
    result = claim.store(opened.version, data)
    if not result.shared:
        _uncached.add(key, data)
    return result


def _run(source: Source, opened: File, caller: Caller) -> Any:
    decoder = source.decoder
    whole = opened.size <= (_LARGE_FILE if decoder._reads_most_of_a_file else _SMALL_FILE)
    with FileObject(opened, whole) as file, caller.turn():
        try:
            result = encoding.plain(decoder.fn(file))
        except Exception as error:
            if file.failure is None:
                raise _naming(error, source) from error.__cause__
        if file.failure is not None:  # whatever the decoder made of it
            raise file.failure
    decoder._reads_most_of_a_file = file.bytes_read > opened.size // 2
    return result


def _naming(error: Exception, source: Source) -> Exception:
    """The decoder's own exception, with the file in its message."""
    where = f"{source.path}: decoder {source.decoder.name!r}"
    if isinstance(error, StopIteration):  # which would pass for the end of an epoch
        return RuntimeError(f"{where} raised StopIteration").with_traceback(error.__traceback__)
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{where}: {error.args[0]}",)
    if source.path not in str(error):  # add_note() is new in Python 3.11
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"{where} raised this"]
    return error


class _Uncached:
    """The newest results that the cache had no room for. One is often read twice in a row."""

    def __init__(self) -> None:
        self._results: collections.OrderedDict[Any, memoryview] = collections.OrderedDict()

    def pop(self, key: Any) -> memoryview | None:
        return self._results.pop(key, None)

    def add(self, key: Any, data: memoryview) -> None:
        self._results[key] = data
        with contextlib.suppress(KeyError):  # another thread may take them meanwhile
            while sum(map(len, list(self._results.values())[:-1])) > _UNCACHED_BYTES:
                self._results.popitem(last=False)


_uncached = _Uncached()
_checking = threading.Lock()


def _is_down(path: str) -> bool:
    prefixes = (one["prefix"] for one in _control.status()["sources"] if not one["up"])
    return path.startswith(tuple(os.path.join(prefix, "") for prefix in prefixes))


def check(source: Source, caller: Caller = FOREGROUND) -> None:
    """If the decoder's check is due, decodes this file again and compares the cached result."""
    state = source.decoder._check
    if not state.is_due or not _checking.acquire(blocking=False):
        return
    flags = _core.CHECK | _core.NO_WAIT
    try:
        # If the source is silent, this gives up after a moment, but opening the source would not.
        File(source.name, flags)
        if _is_down(source.path):
            state.postpone()
            return
        opened = File(source.path, flags | _core.NO_FILL)
        cached = encoding.decoded(File(source.name, _core.NO_WAIT | _core.WHOLE))
        found = encoding.difference(cached, _run(source, opened, caller))
        if found and File(source.path, flags | _core.NO_FILL).version != opened.version:
            return
    except (NotDecoded, Stale):  # it is tried again on another file
        return
    except Unavailable:
        state.postpone()
        return
    finally:
        _checking.release()
    if found:
        name = source.decoder.name
        raise ValueError(
            f"{source.path}: decoder {name!r} does not give the result that is cached: {found}. "
            "If it is random, move that part to prepare=. If it has changed, give it a new "
            "version=. To skip this check, pass check=False to fc.Decoder"
        )
    state.is_pending = False
