"""A digest of a value, which covers the user's own code in it and all that this code uses.

pickle walks the values, so whatever can be pickled can be hashed. But pickle stores a function or
a class by its name, as do joblib, and cloudpickle and dill for one that is imported. An edit would
then go unnoticed. So here the user's code is replaced by what it consists of, and only the code of
installed libraries by its name and version.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import importlib
import importlib.util
import os
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from featurecache import _dtypes
from featurecache._patch import is_wrapper

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, tuple)
_RUN_UNKNOWN_CODE = (eval, exec, globals, __import__, importlib.import_module)
_METHOD_WRAPPERS = (types.FunctionType, staticmethod, classmethod)
# A code object's fields, without those that say where it is in its file.
_CODE_FIELDS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
)


class UnknownIdentity(Exception):
    """Its message says which part cannot be hashed."""


def digest(value: Any) -> bytes:
    """The same in every process for equal values."""
    hashed = hashlib.sha256()
    try:
        _Hasher(hashed).dump(value)
    except UnknownIdentity:
        raise
    except Exception as error:  # an object's __reduce__ may raise anything
        raise UnknownIdentity(str(error)) from error
    return hashed.digest()


class _Hasher(pickle.Pickler):
    def __init__(self, hashed: Any) -> None:
        super().__init__(types.SimpleNamespace(write=hashed.update), protocol=5)
        # pickle's own memo would tell equal strings apart by their addresses. `_seen` ends cycles.
        self.fast = True
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, value: Any) -> Any:
        """pickle asks this about each object, and stores the answer in its place unless None."""
        if type(value) in _IMMUTABLE:
            return None
        if is_wrapper(value):  # it returns what the original does
            return self.persistent_id(value.__wrapped__)
        if isinstance(value, np.dtype):
            return "dtype", str(value.descr)
        if isinstance(value, (set, frozenset)):
            return "set", *sorted(map(digest, value))
        if id(value) in self._seen:
            return "seen", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return _stand_in(value)


def _stand_in(value: Any) -> tuple[Any, ...] | None:
    if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
        data = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return "array", value.dtype, value.shape, hashlib.sha256(data.data).digest()
    if _dtypes.is_tensor(value):  # without its device, which differs between ranks
        dense = (value.to_dense() if value.is_sparse else value).detach().cpu()
        return "tensor", str(value.dtype), _dtypes.from_torch(dense.resolve_conj().resolve_neg())
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].device):
        return "device", value.type
    if isinstance(value, types.FunctionType):
        return _function(value)
    if isinstance(value, types.CodeType):
        return "code", *(getattr(value, field, None) for field in _CODE_FIELDS)
    if isinstance(value, types.MethodType):
        return "method", value.__func__, value.__self__
    if isinstance(value, types.ModuleType):
        return _module(value)
    if isinstance(value, type):
        return _class(value)
    if isinstance(value, property):
        return "property", value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return "property", value.func
    if isinstance(value, types.MappingProxyType):
        return "mapping", *value.items()
    if "__wrapped__" in getattr(value, "__dict__", ()) or isinstance(value, _METHOD_WRAPPERS):
        # Such as functools.cache() makes. pickle would store only its name.
        state = [item for item in vars(value).items() if not item[0].startswith("__")]
        return "wrapper", type(value), value.__wrapped__, *state
    return None


def _function(function: types.FunctionType) -> tuple[Any, ...]:
    code = function.__code__
    if _is_library_file(code.co_filename):
        name = *_library(function.__globals__.get("__name__", "")), code.co_name
        home = sys.modules.get(function.__module__)
        is_exported = getattr(home, function.__name__, None) is function
        # One that a library made for the user, such as a decorator's wrapper, holds their values.
        held = () if is_exported and not _is_user_module(home) else _bound_values(function)
        return "library", *name, function.__qualname__, held
    used = tuple(_globals_used(code, function.__globals__))
    return "function", code, _bound_values(function), used, *vars(function).items()


def _bound_values(function: types.FunctionType) -> tuple[Any, ...]:
    values: list[Any] = [function.__defaults__, *(function.__kwdefaults__ or {}).items()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    return tuple(values)


def _globals_used(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """What the code loads or imports. Of a module, that is only the attribute that it names."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            value: Any = namespace.get(step.argval, vars(sys.modules["builtins"]).get(step.argval))
            for following in steps[at + 1 :]:
                is_attribute = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not (is_attribute and (_is_user_module(value) or value is importlib)):
                    break
                value = getattr(value, following.argval, None)
            if any(value is unknown for unknown in _RUN_UNKNOWN_CODE):
                raise UnknownIdentity(f"{code.co_name}() calls {value.__name__}()")
            yield value
        elif step.opname == "IMPORT_NAME":
            level, names = steps[at - 2].argval, steps[at - 1].argval
            yield from _imported("." * level + step.argval, names, namespace.get("__package__"))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals_used(inner, namespace)


def _imported(name: str, names: tuple[str, ...] | None, package: str | None) -> Iterator[Any]:
    """What an import inside a function takes from the user's modules. No library is imported."""
    name = importlib.util.resolve_name(name, package)
    top = name.partition(".")[0]
    spec = None if top == "__main__" else importlib.util.find_spec(top)
    place = spec and (next(iter(spec.submodule_search_locations or ()), None) or spec.origin)
    if top != "__main__" and (not place or _is_library_file(place)):
        return
    module = __import__(name, fromlist=names or ())
    yield from (getattr(module, one, None) for one in names) if names else [module]


def _module(module: types.ModuleType) -> tuple[Any, ...]:
    if not _is_user_module(module):
        return "library", *_library(module.__name__)
    return "module", *sorted(item for item in vars(module).items() if not item[0].startswith("__"))


def _class(kind: type) -> tuple[Any, ...]:
    if kind.__module__ in sys.modules and not _is_user_module(sys.modules[kind.__module__]):
        return "library", *_library(kind.__module__), kind.__qualname__
    members = [
        (name, member)
        for name, member in sorted(vars(kind).items())
        # Python adds other special members as it pleases, some only once the class is used.
        if not name.startswith(("__", "_abc_"))
        or (isinstance(member, _METHOD_WRAPPERS) and not name.startswith("__annotate"))
    ]
    return "class", kind.__name__, kind.__bases__, *members


def _library(module: str) -> tuple[str, str]:
    top = sys.modules.get(module.partition(".")[0])
    return module, str(vars(top).get("__version__", "")) if top else ""


def _is_user_module(value: Any) -> bool:
    if not isinstance(value, types.ModuleType):
        return False
    place = vars(value).get("__file__") or next(iter(vars(value).get("__path__", ())), None)
    return value.__name__ in ("__main__", "__mp_main__") or bool(
        place and not _is_library_file(place)
    )


@functools.cache
def _is_library_file(path: str) -> bool:
    if path.startswith("<"):  # typed into an interpreter, or else frozen into it
        return path.startswith("<frozen")
    if path in ("built-in", "frozen"):
        return True
    real = os.path.realpath(path)
    is_installed = any(part in ("site-packages", "dist-packages") for part in real.split("/"))
    return is_installed or real.startswith(_library_directories())


@functools.cache
def _library_directories() -> tuple[str, ...]:
    package = os.path.dirname(os.path.dirname(__file__))
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), package]
    return tuple(os.path.realpath(directory) + "/" for directory in directories)
