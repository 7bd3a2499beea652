"""The user's function, and the tag under which its results are cached."""

from __future__ import annotations

import functools
import os
import sys
import time
import types
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from featurecache._arguments import check_callable
from featurecache._decoding.identity import UnknownIdentity, digest

_MAX_NAME_BYTES = 100
_CHECK_RETRY_SECONDS = 60
_HASHING_WARNING_SECONDS = 2


@dataclass
class Check:
    """Whether a decoder has been compared with a cached result yet."""

    is_pending: bool
    pid: int = field(default_factory=os.getpid)
    not_before: float = 0

    @property
    def is_due(self) -> bool:
        if not self.is_pending or self.pid != os.getpid() or time.monotonic() < self.not_before:
            return False
        data = sys.modules.get("torch.utils.data")
        return not (data and data.get_worker_info())

    def postpone(self) -> None:
        """While the source is down, each attempt may wait for it."""
        self.not_before = time.monotonic() + _CHECK_RETRY_SECONDS


class Decoder:
    """A function from a binary file object to an array, or to nested dicts and lists of arrays.

    Its results are reused only by a decoder with the same code, bound arguments and values that
    the code uses, as they were when this was made. If those cannot be worked out, `version` stands
    for all but the bound arguments. With `check`, this process decodes one cached file again, once,
    and raises ValueError if the result differs.
    """

    _reads_most_of_a_file = False

    def __init__(
        self, fn: Callable[..., Any], *, version: str | int | None = None, check: bool = True
    ) -> None:
        check_callable("a decoder", fn)
        if not isinstance(version, (str, int, float, tuple, type(None))):
            raise TypeError(f"version must be text or a number, not a {type(version).__name__}")
        core, arguments = _unbound(fn)
        self.fn = fn
        self.name: str = core.name if isinstance(core, Decoder) else _name_of(core)
        # Decoders that only bind arguments to one Decoder share its check.
        self._check: Check = core._check if isinstance(core, Decoder) and check else Check(check)
        self._tag: str = f"{self.name}:{_identity(core, arguments, version, self.name).hex()[:32]}"

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.fn(*arguments, **keywords)

    def __repr__(self) -> str:
        return f"<featurecache.Decoder {self._tag}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decoder) and self._tag == other._tag

    def __hash__(self) -> int:
        return hash(self._tag)


def _unbound(fn: Any) -> tuple[Any, tuple[Any, ...]]:
    """What a callable calls, and the arguments that it has bound."""
    if isinstance(fn, functools.partial):
        core, arguments = _unbound(fn.func)
        return core, (*arguments, fn.args, tuple(sorted(fn.keywords.items())))
    return fn, ()


def _name_of(core: Any) -> str:
    name = str(getattr(core, "__name__", None) or type(core).__name__).strip("<>")
    return name.encode(errors="replace")[:_MAX_NAME_BYTES].decode(errors="ignore")


def _identity(core: Any, arguments: tuple[Any, ...], version: Any, name: str) -> bytes:
    if isinstance(core, Decoder):
        code: Any = core._tag, version
    elif version is None:
        code = core
    elif isinstance(core, types.FunctionType):
        code, arguments = (
            (core.__qualname__, version),
            (*arguments, core.__defaults__, core.__kwdefaults__),
        )
    else:  # the object of a method, or a callable object, is a bound argument
        code, arguments = (name, version), (*arguments, _state_of(getattr(core, "__self__", core)))
    try:
        return digest((code, arguments))
    except UnknownIdentity as error:
        advice = (
            'Use fc.Decoder(fn, version="1"), and raise the version when the results change'
            if version is None
            else "A version does not stand for bound arguments: let the function close over it"
        )
        raise TypeError(
            f"cannot tell when the decoder {name!r} changes: {str(error)[:200]}. {advice}"
        ) from error.__cause__


def _state_of(instance: Any) -> Any:
    is_code = isinstance(instance, (type, types.ModuleType))
    return None if is_code else getattr(instance, "__dict__", None)


def as_decoder(decode: Callable[..., Any]) -> Decoder:
    return decode if isinstance(decode, Decoder) else Decoder(decode)


# fc.open() wraps a bare function on each call, but its check is due only once.
_checks: weakref.WeakKeyDictionary[Any, Check] = weakref.WeakKeyDictionary()
_seconds_hashing = 0.0


def for_one_file(decode: Callable[..., Any]) -> Decoder:
    """As as_decoder(), for a call that may be made for every file, or for every sample."""
    global _seconds_hashing
    if isinstance(decode, Decoder):
        return decode
    began = time.thread_time()
    decoder, core = Decoder(decode), _unbound(decode)[0]
    if not isinstance(core, Decoder):
        decoder._check = _checks.setdefault(getattr(core, "__code__", type(core)), decoder._check)

    before, _seconds_hashing = _seconds_hashing, _seconds_hashing + time.thread_time() - began
    if before < _HASHING_WARNING_SECONDS <= _seconds_hashing and before:
        warnings.warn(
            "a function that is passed as decode= is hashed on each call, which has taken "
            f"{_seconds_hashing:.0f} s so far: make an fc.Decoder of it once, and pass that",
            stacklevel=3,
        )
    return decoder
