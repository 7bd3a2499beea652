"""Replaces attributes of modules, now or as each is imported, and puts them back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
# The module to wait for, the dotted names of one function, and a function that wraps it.
Hook = tuple[str, Sequence[str], Callable[[Function], Function]]


class Hooks:
    """While installed, this is on sys.meta_path to see imports. Other finders do the finding."""

    def __init__(self, hooks: Iterable[Hook]) -> None:
        self._hooks = list(hooks)
        self._modules = {module for module, _, _ in self._hooks}
        self._replaced: list[tuple[object, str, object, object]] = []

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

    def _apply(self, module: str) -> None:
        for awaited, names, wrap in self._hooks:
            places = [_find(name) for name in names] if awaited == module else []
            places = [(owner, name) for owner, name in places if hasattr(owner, name)]
            if not places:
                continue
            wrapper: Any = wrap(getattr(*places[0]))
            for owner, name in places:
                original = vars(owner)[name]
                new = staticmethod(wrapper) if isinstance(original, staticmethod) else wrapper
                self._replaced.append((owner, name, original, new))
                setattr(owner, name, new)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules or target is not None:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader:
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


def _find(dotted: str) -> tuple[Any, str]:
    module, *owners, name = dotted.split(".")
    owner: Any = sys.modules.get(module)
    for depth, part in enumerate(owners, 1):
        # A submodule is not yet an attribute of its package while it is being imported.
        submodule = sys.modules.get(".".join([module, *owners[:depth]]))
        owner = submodule or getattr(owner, part, None)
    return owner, name
