"""Replaces attributes of modules, now or as each is imported, and puts them back."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Function = Callable[..., Any]
    # The module to wait for, the dotted names of one function, and a function that wraps it.
    Hook = tuple[str, Sequence[str], Callable[[Function], Function]]

# A function that was replaced is pickled as a part of this module, so the name must not change.
_ORIGINALS = "featurecache._patch_hooks"
sys.modules[_ORIGINALS] = sys.modules[__name__]


class Hooks:
    """While installed, this is on sys.meta_path to see imports. Other finders do the finding."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = list(hooks)
        self._modules = {module for module, _, _ in self._hooks}
        self._replaced: list[tuple[object, str, object, object]] = []
        self._moved: list[tuple[Function, str]] = []  # originals, with their own __module__
        self._originals = {module: _module_of_originals(module) for module in self._modules}

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            for name in self._modules & sys.modules.keys():
                self._apply(name)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._replaced:
            owner, name, original, wrapper = self._replaced.pop()
            if vars(owner)[name] is wrapper:  # otherwise other code has wrapped our wrapper
                setattr(owner, name, original)
        while self._moved:
            function, module = self._moved.pop()
            function.__module__ = module

    def _apply(self, module: str) -> None:
        for awaited, names, wrap in self._hooks:
            places = [_find(name) for name in names] if awaited == module else []
            places = [(owner, name) for owner, name in places if hasattr(owner, name)]
            if not places:
                continue
            function = getattr(*places[0])
            wrapper: Any = wrap(function)
            if not isinstance(places[0][0], type):
                self._move(function, self._originals[module])
            for owner, name in places:
                original = vars(owner)[name]
                new = staticmethod(wrapper) if isinstance(original, staticmethod) else wrapper
                self._replaced.append((owner, name, original, new))
                setattr(owner, name, new)

    def _move(self, function: Function, originals: ModuleType) -> None:
        """Keeps a function picklable: pickle requires that its module and name lead back to it."""
        self._moved.append((function, function.__module__))
        function.__module__ = originals.__name__
        setattr(originals, function.__name__, function)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules or target is not None:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
                    # The loader of built-in modules is a class, which all of them share.
                    if isinstance(spec.loader, type):
                        spec.loader = spec.loader()
                    self._apply_after(spec.loader, name)
                return spec
        return None

    def _apply_after(self, loader: Any, name: str) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                self._apply(name)

        loader.exec_module = exec_module


def _module_of_originals(name: str) -> ModuleType:
    """A module for the replaced functions of another. It gives that one's if none was replaced."""

    def get(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        __import__(name)
        return getattr(sys.modules[name], attribute)

    originals = type(sys)(f"{_ORIGINALS}.{name.replace('.', '_')}")
    vars(originals)["__getattr__"] = get
    sys.modules[originals.__name__] = originals
    return originals


def _find(dotted: str) -> tuple[Any, str]:
    module, *owners, name = dotted.split(".")
    owner: Any = sys.modules.get(module)
    for depth, part in enumerate(owners, 1):
        # A submodule is not yet an attribute of its package while it is being imported.
        submodule = sys.modules.get(".".join([module, *owners[:depth]]))
        owner = submodule or getattr(owner, part, None)
    return owner, name
