"""The replacements for other libraries' loaders.

Each takes the file's absolute path and then the original's arguments. It returns what the original
would, or it raises without having changed anything. The original is then called, so every error and
warning that the user sees comes from the original.
"""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import re
import sys
import time
import zipfile
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from featurecache import _core, _record
from featurecache._load import Makers, TorchMakers
from featurecache._patch.memmap import memmap
from featurecache._patch.shared import NEEDS_ORIGINAL, Declined, state

T = TypeVar("T")

_AWAY = "the daemon or the source is away"
_ARGUMENTS = "its arguments need the original"
_UNUSUAL = "the original treats this file specially"
_NOT_CACHED = "not in the cache"
_MAPPED_EARLY = "it was mapped before it was cached; --pin or --any-reader would wait for it"
_BEING_WRITTEN = "this job has it open for writing"

_MAX_MEMMAP_FETCH = 64 << 20  # a memmap should open quickly, so it does not wait for a larger file
_RETRY_SECONDS = 30  # the longest pause before the cache is tried again
_QUICK_SECONDS = 0.5
_MAX_HEADER_SIZE = 10000  # np.load's default
_MAX_NOTICES = 3
_PYTHON2_INTEGER = re.compile(rb"\dL")  # NumPy warns of a header that has one
_EMPTY_ZIP = b"PK\5\6" + bytes(18)

is_refused = _core.is_refused  # for the wrappers, which do not import the extension

_makers = Makers()
_unfit: dict[str, float] = {}  # files that did not fit, and when to try each one again
_mapped_early: set[str] = set()


class _Outage:
    """After a request that failed slowly, makes none for ten times as long (30 s at most)."""

    until = 0.0

    @classmethod
    def ask(cls, request: Callable[..., T], *arguments: Any) -> T:
        began = time.monotonic()
        if began < cls.until:
            raise Declined(_AWAY)
        try:
            return request(*arguments)
        except _core.Unavailable:
            spent = time.monotonic() - began
            if spent > _QUICK_SECONDS:
                cls.until = began + spent + min(10 * spent, _RETRY_SECONDS)
            raise Declined(_AWAY) from None
        except _core.NotServed:
            raise Declined("outside the daemon's sources") from None


def _status() -> Any:
    with contextlib.closing(_core.Connection(_core.NO_WAIT | _core.NO_START)) as connection:
        return json.loads(connection.control('{"verb": "status"}'))


def warmed_roots() -> list[str]:
    datasets = _Outage.ask(_status)["datasets"]
    return [root for dataset in datasets if dataset["warmed"] for root in dataset["roots"]]


def _open_once(path: str, flags: int) -> _core.File:
    return _Outage.ask(_core.File, path, flags | _core.NO_WAIT)


def is_still_refused(path: str) -> bool:
    """Whether the current version is still one that the daemon could not parse."""
    try:
        file = _core.File(path, _core.NO_WAIT)
        if file.mapped and file.refusal and not _record.may_have_changed(path, file.version[1]):
            return True
    except OSError:
        pass
    state.refused.discard(path)
    return False


def _is_same(file: _core.File, opened: Any) -> bool:
    """Whether a file object reads this version. It may have been open for a long time."""
    status = os.fstat(opened.fileno())
    return file.version[2:] == (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _open_current(path: str, flags: int) -> _core.File:
    """Opens a version that has all of this job's writes, which the daemon may not have noticed."""
    if not _record.may_have_changed(path):
        file = _open_once(path, flags)
        if not _record.may_have_changed(path, file.version[1]):
            return file

    version = _record.closed_version(path)
    if version is None:
        raise Declined(_BEING_WRITTEN)
    if version and (file := _open_once(path, flags)).version[1:] == version:
        return file
    file = _open_once(path, flags | _core.CHECK)
    if version and file.version[1:] != version:
        raise Declined(_BEING_WRITTEN)
    return file


def _say_mapped_early(path: str) -> None:
    """A program may keep its map until it ends, so the report at the end would come too late."""
    if path not in _mapped_early and _record.count_notice() <= _MAX_NOTICES:
        _mapped_early.add(path)
        advice = "`featurectl run --pin` or `--any-reader`" if state.report else "fc.warm()"
        print(
            f"featurecache: {path!r} is not served: it is not cached yet, so this map reads "
            f"from the source for as long as it is open. {advice} would wait for the file, "
            "if the cache has room for it.",
            file=sys.stderr,
        )


def _open(path: str, source: Any, formats: tuple[str, ...] = (), lazy: bool = False) -> _core.File:
    """Returns the cached file. Unless `formats` is empty, it was parsed as one of them."""
    if _unfit and _unfit.get(path, 0) > time.monotonic():
        raise Declined(_NOT_CACHED)

    opened = isinstance(source, io.IOBase)
    flags = _core.CHECK if state.check and not opened else 0
    file = _open_current(path, flags if lazy else flags | _core.WHOLE)
    if lazy and not file.mapped:
        if file.size > _MAX_MEMMAP_FETCH and _record.ANY_READER:
            raise Declined(_NOT_CACHED)  # the original's open() waits for it
        if file.size > _MAX_MEMMAP_FETCH:
            _say_mapped_early(path)
            raise Declined(_MAPPED_EARLY)
        file = _open_current(path, _core.WHOLE)
    if not file.mapped:
        _unfit[path] = time.monotonic() + _RETRY_SECONDS
        raise Declined(_NOT_CACHED)

    if formats and (file.refusal or file.format not in formats):
        if file.refusal and file.format != "unknown" and not state.check:  # np.memmap reads these
            state.refused.add(path)
        raise Declined(NEEDS_ORIGINAL)
    if opened and (source.writable() or source.tell()):
        raise Declined("it is open for writing, or partly read")
    if opened and not _is_same(file, source):
        _open_once(path, _core.CHECK)  # so that the next load finds the new version
        raise Declined("it has changed since it was cached")
    return file


def _build(
    file: _core.File, source: Any, makers: Makers, trusted: bool = True, latin1: bool = False
) -> Any:
    """Builds the file's object. An open file is left at the position the original leaves it."""
    outline = _core.outline(file, latin1)
    assert outline
    end, _, inexact, needs_trust = outline
    if inexact:
        raise Declined(_UNUSUAL)
    if needs_trust and not trusted:
        raise Declined("weights_only is for the original to judge")
    result = _core.build(file, makers, True)
    if isinstance(source, io.IOBase):
        source.seek(end)
    return result


def numpy_memmap(
    path: str,
    subtype: type,
    filename: Any,
    dtype: Any = np.uint8,
    mode: str = "r+",
    offset: int = 0,
    shape: Any = None,
    order: str = "C",
) -> Any:
    dtype = np.dtype(dtype)
    if mode not in ("r", "readonly"):
        raise Declined("the map is writable")
    file = _open(path, filename, lazy=True)
    if shape is None and (file.size - offset) % dtype.itemsize == 0:
        shape = (file.size - offset) // dtype.itemsize
    if shape is None or dtype.hasobject or not 0 <= offset < file.size:
        raise Declined(_ARGUMENTS)

    result = memmap(subtype, file, filename, dtype, offset, shape, order)
    if not result.size or -1 in (shape if isinstance(shape, (tuple, list)) else [shape]):
        raise Declined(_ARGUMENTS)  # ndarray accepts these shapes, but np.memmap may not
    if isinstance(filename, io.IOBase):
        filename.seek(0, os.SEEK_END)
    return result


class _NoObjects(Makers):
    def object_array(self, shape: tuple[int, ...], fortran: bool, *items: Any) -> NDArray[Any]:
        raise Declined("it needs allow_pickle")


class CachedZip:
    """Replaces an NpzFile's ZipFile. It opens a real one only for uses other than member()."""

    def __init__(self, file: _core.File, name: str, count: int) -> None:
        self.name = name
        self.keys = [_core.build(file, _makers, True, child) for child in range(0, count, 2)]
        self._children = {
            key + suffix: 2 * number + 1
            for suffix in ("", ".npy")
            for number, key in enumerate(self.keys)
        }
        self._file = file
        self._zip: zipfile.ZipFile | None = None

    def member(self, key: str, allow_pickle: bool) -> Any:
        makers = _makers if allow_pickle else _NoObjects()
        return _core.build(self._file, makers, True, self._children[key])

    def close(self) -> None:
        """The cached file itself is released when the NpzFile drops this object."""
        if self._zip and (stream := self._zip.fp):
            self._zip.close()
            stream.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._zip is None:
            self._zip = zipfile.ZipFile(io.BytesIO(self._file.buffer().data))
            self._zip.filename = self.name
        return getattr(self._zip, name)


def _npz(file: _core.File, source: Any, allow_pickle: bool, pickle_kwargs: dict[str, Any]) -> Any:
    outline = _core.outline(file, pickle_kwargs["encoding"] == "latin1")
    assert outline
    _, count, inexact, _ = outline
    if inexact or isinstance(source, io.IOBase):
        raise Declined(_UNUSUAL if inexact else _ARGUMENTS)

    # Let NumPy build an NpzFile of an empty archive, and then replace the archive.
    npz: Any = np.lib.npyio.NpzFile(
        io.BytesIO(_EMPTY_ZIP), allow_pickle=allow_pickle, pickle_kwargs=pickle_kwargs
    )
    npz.zip = npz.fid = archive = CachedZip(file, os.fspath(source), count)
    npz.files = list(archive.keys)
    names = [f"{key}.npy" for key in archive.keys]
    if isinstance(npz._files, dict):
        npz._files.update(zip(archive.keys + names, names + names, strict=True))
    else:
        npz._files.extend(names)
    return npz


def numpy_load(
    path: str,
    file: Any,
    mmap_mode: str | None = None,
    allow_pickle: bool = False,
    fix_imports: bool = True,
    encoding: str = "ASCII",
    **others: Any,
) -> Any:
    if others or not fix_imports or encoding not in ("ASCII", "latin1"):
        raise Declined(_ARGUMENTS)
    if mmap_mode and mmap_mode not in ("r", "readonly"):
        raise Declined("the map is writable")

    cached = _open(path, file, ("npy", "npz", "pickle"), lazy=bool(mmap_mode))
    if cached.format == "npz":
        return _npz(cached, file, allow_pickle, {"encoding": encoding, "fix_imports": True})
    if _core.outline(cached):
        if mmap_mode or not allow_pickle:
            raise Declined(_ARGUMENTS)
        return _build(cached, file, _makers, latin1=encoding == "latin1")

    text, item_size, shape, strides, offset, _ = cached.layout(None)
    opened = isinstance(file, io.IOBase)
    if offset > _MAX_HEADER_SIZE or (mmap_mode and (opened or not all(shape))):
        raise Declined(_UNUSUAL)
    if _PYTHON2_INTEGER.search(cached.buffer().data[:offset]):
        raise Declined(_UNUSUAL)
    if mmap_mode:
        order = "F" if len(shape) > 1 and strides[0] < strides[-1] else "C"
        return memmap(
            np.memmap, cached, file, _makers.array_dtype(text, item_size), offset, shape, order
        )

    array = _core.build(cached, _makers, True)
    if opened:
        file.seek(offset + item_size * math.prod(shape))
    return array


class _MapLocationMakers(Makers):
    """Puts each storage where torch.load would."""

    def __init__(self, map_location: Any = None) -> None:
        self._map_location = map_location

    def storage(self, data: NDArray[np.uint8], device: str) -> Any:
        import torch

        find: Callable[[Any], Any] = torch.serialization._get_restore_location
        return find(self._map_location)(super().storage(data, device), device)


def pickle_load(
    path: str, file: Any, *, fix_imports: bool = True, encoding: str = "ASCII", **others: Any
) -> Any:
    latin1 = encoding.lower() in ("latin1", "latin-1", "iso-8859-1")
    plain = latin1 or encoding.lower() in ("ascii", "utf-8", "utf8")
    if others or not fix_imports or not plain or not isinstance(file, io.IOBase):
        raise Declined(_ARGUMENTS)
    return _build(_open(path, file, ("pickle",)), file, _MapLocationMakers(), latin1=latin1)


def torch_load(
    path: str,
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **others: Any,
) -> Any:
    if others or pickle_module or mmap or path.endswith(".safetensors"):
        raise Declined(_ARGUMENTS)
    if os.getenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        weights_only = True
    return _build(
        _open(path, f, ("torch",)), f, _MapLocationMakers(map_location), weights_only is False
    )


def safetensors_numpy(path: str, filename: Any, **others: Any) -> Any:
    if others or isinstance(filename, io.IOBase):
        raise Declined(_ARGUMENTS)
    return _build(_open(path, filename, ("safetensors",)), filename, _makers)


def safetensors_torch(path: str, filename: Any, device: Any = "cpu", **others: Any) -> Any:
    if others or isinstance(filename, io.IOBase) or device != "cpu":
        raise Declined(_ARGUMENTS)
    return _build(_open(path, filename, ("safetensors",)), filename, TorchMakers())
