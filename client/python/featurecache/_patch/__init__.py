"""patch(): routes other libraries' loads through the cache.

Each load first tries a function of `loads`. That function either returns exactly what the original
would, or raises, and then the original is called. `featurectl run` imports this package in every
Python process, so it avoids even `typing` and `functools`, which take milliseconds. `loads` needs
NumPy, and is imported at the first load that may be served.

hooks    puts the wrappers in place of other modules' functions
scope    which files may be served
loads    serves one load
memmap   an np.memmap on a cached file
audit    notes the files that this process changes
report   counts the loads, for `featurectl run`
shared   the settings, which the wrappers and `loads` both use
"""

from __future__ import annotations

import io
import os
import sys
from _thread import _local

from featurecache import _record
from featurecache._patch import audit
from featurecache._patch.hooks import Hooks
from featurecache._patch.report import Report
from featurecache._patch.scope import Roots
from featurecache._patch.shared import NEEDS_ORIGINAL, Declined, state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from featurecache._patch.hooks import Function


class _Thread(_local):
    counting = False  # loaders call each other, and only the outermost call counts


_thread = _Thread()


def patch(*paths: str | os.PathLike[str], check: bool = False) -> None:
    """Routes loads of the files under `paths` through the cache, until unpatch().

    That is numpy.load, read-only numpy.memmap, pickle.load, torch.load and safetensors' load_file.
    With no paths it covers the datasets that are warmed or pinned. Results and errors are the same
    as without the patch. The original function is called for whatever the cache cannot do, for
    files that this job is still writing, and while the daemon is unavailable. With `check`, each
    load also compares the file's attributes with the cached ones. A second call adds more paths.
    """
    names = [os.fsdecode(path) for path in paths]
    roots = state.roots or Roots()
    roots.follow |= not names
    roots.add(names)
    state.check |= check
    state.roots = roots
    audit.watch(count_opens=state.report is not None)
    _hooks.install()


def unpatch() -> None:
    """Puts the original functions back. What was loaded stays valid."""
    _hooks.remove()
    state.roots = None
    state.check = False


def patch_for_run(settings: dict[str, Any]) -> None:
    """Called by the sitecustomize that `featurectl run` installs."""
    state.report = Report(settings["report"])
    patch(*settings["paths"], check=settings["check"])


def is_wrapper(value: object) -> bool:
    """Whether patch() put this in place of a function, which is then its `__wrapped__`."""
    return (
        type(value) is type(patch)
        and value.__globals__ is globals()
        and hasattr(value, "__wrapped__")
    )


def _path_of(source: Any) -> str | None:
    """The absolute path of what a loader was given, if that is a path or a plain open file."""
    if type(source) is not str:
        raw = source.raw if type(source) is io.BufferedReader else source
        source = raw.name if type(raw) is io.FileIO else source
    if type(source) is not str:
        if not isinstance(source, (str, os.PathLike)):
            return None
        source = os.fsdecode(source)
    return source if source[:1] == "/" else f"{os.getcwd()}/{source.removeprefix('./')}"


def _may_hold_arrays(source: Any) -> bool:
    """A guess, so that a process that loads only plain pickles does not import NumPy."""
    if "numpy" in sys.modules:
        return True
    start = os.pread(source.fileno(), 1 << 16, 0)
    return b"numpy" in start or b"torch" in start


def _import_loads(source: Any) -> str | None:
    """Imports `loads` if it is needed. Returns None, or the reason for not importing it."""
    if state.loads is None:
        if not _may_hold_arrays(source):
            return "it holds no arrays"
        try:
            state.loads = __import__("featurecache._patch.loads", fromlist=["*"])
        except Exception as error:
            state.loads = False
            if state.report:
                state.report.problem(
                    f"this Python cannot import featurecache: {sys.executable}: {error}"
                )
    return None if state.loads else "featurecache cannot be imported"


def _reason_to_skip(roots: Roots, source: Any, path: str) -> str | None:
    """Returns the reason for not trying the cache, or None."""
    if not roots.contains(path):
        if roots.follow and (state.loads or not _import_loads(source)) and roots.update_is_due():
            roots.add(state.loads.warmed_roots())
        if not (roots.follow and roots.contains(path)):
            return "outside the cached paths"
    if path in state.refused and state.loads.is_still_refused(path):
        return NEEDS_ORIGINAL
    return None if state.loads else _import_loads(source)


def _disguise(wrapper: Function, original: Function) -> Function:
    """Gives a wrapper the original's name, and keeps it out of the locations of warnings."""
    import functools

    # A warning names the caller by counting frames, and skips those with these two words in their
    # file's name. Otherwise it would name the wrapper, and filters by module or line would drop it.
    name = "<featurecache.patch, which warnings skip like importlib._bootstrap>"
    wrapper.__code__ = wrapper.__code__.replace(co_filename=name)
    return functools.update_wrapper(wrapper, original)


def _loader(name: str, parameter: str, position: int = 0) -> Callable[[Function], Function]:
    """Makes a wrapper that tries loads.<name>. `parameter` is the one with the file."""

    def wrap(original: Function) -> Function:
        def load(*args: Any, **kwargs: Any) -> Any:
            roots, report = state.roots, state.report
            if roots is None or (report and _thread.counting):
                return original(*args, **kwargs)

            source = args[position] if len(args) > position else kwargs.get(parameter)
            given = (
                getattr(source.raw, "name", None) if type(source) is io.BufferedReader else source
            )
            # A fast path for the two most common reasons to call the original.
            if (
                not report
                and type(given) is str
                and (
                    state.loads.is_refused(given)
                    if given in state.refused
                    else given.rpartition("/")[0] in roots.outside
                )
            ):
                return original(*args, **kwargs)

            path = reason = None
            try:
                path = _path_of(source)
                if path and not (reason := _reason_to_skip(roots, source, path)):
                    result = getattr(state.loads, name)(path, *args, **kwargs)
                    if report:
                        report.count(None, path)
                        _record.count_served(path, isinstance(source, io.IOBase))
                    return result
            except Declined as declined:
                reason = declined.args[0]
            except Exception as error:  # the original either succeeds or raises its own error
                reason = f"the cache raised {type(error).__name__}"

            if not (report and path):
                return original(*args, **kwargs)
            report.count(reason, path)
            _thread.counting = True
            try:
                return original(*args, **kwargs)
            finally:
                _thread.counting = False

        return _disguise(load, original)

    return wrap


def _saver(parameter: str) -> Callable[[Function], Function]:
    """Wraps a function that writes a file from native code, which raises no audit event."""

    def wrap(original: Function) -> Function:
        def save(*args: Any, **kwargs: Any) -> Any:
            audit.note_write(args[1] if len(args) > 1 else kwargs.get(parameter))
            return original(*args, **kwargs)

        return _disguise(save, original)

    return wrap


def _reader(parameter: str) -> Callable[[Function], Function]:
    """Wraps a class that opens (file, mode) in native code, only to count it for the report."""

    def wrap(original: Function) -> Function:
        def init(*args: Any, **kwargs: Any) -> Any:
            if state.report and (args[2] if len(args) > 2 else kwargs.get("mode")) in ("r", None):
                _record.count_open(args[1] if len(args) > 1 else kwargs.get(parameter))
            return original(*args, **kwargs)

        return _disguise(init, original)

    return wrap


def _npz_getitem(original: Function) -> Function:
    def getitem(npz: Any, key: Any) -> Any:
        if state.loads and type(npz.zip) is state.loads.CachedZip:
            try:
                return npz.zip.member(key, npz.allow_pickle)
            except Exception:  # the original either succeeds or raises its own error
                pass
        return original(npz, key)

    return _disguise(getitem, original)


_hooks = Hooks(
    [
        ("numpy", ["numpy.load"], _loader("numpy_load", "file")),
        ("numpy", ["numpy.memmap.__new__"], _loader("numpy_memmap", "filename", position=1)),
        ("numpy", ["numpy.lib.npyio.NpzFile.__getitem__"], _npz_getitem),
        # If pickle is imported later, it takes its load from _pickle.
        ("_pickle", ["_pickle.load", "pickle.load"], _loader("pickle_load", "file")),
        ("h5py", ["h5py.File.__init__"], _reader("name")),
        ("soundfile", ["soundfile.SoundFile.__init__"], _reader("file")),
        ("torch", ["torch.load", "torch.serialization.load"], _loader("torch_load", "f")),
        ("torch", ["torch.save", "torch.serialization.save"], _saver("f")),
        *(
            hook
            for module in ("safetensors.numpy", "safetensors.torch")
            for hook in (
                (module, [f"{module}.load_file"], _loader(module.replace(".", "_"), "filename")),
                (module, [f"{module}.serialize_file"], _saver("filename")),
            )
        ),
    ]
)
