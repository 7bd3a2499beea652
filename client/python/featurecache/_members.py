"""Finds the keys of one file that match a pattern."""

from __future__ import annotations

import fnmatch
import re
import reprlib

from featurecache import _core
from featurecache._files import Key, shown_key, stored_key

_WILDCARD = re.compile(r"(\*+|\?|\[!?.[^]]*\])")
_IN_PART = f"[^{_core.KEY_SEPARATOR}]"


def match(path: str, keys: list[str], patterns: list[Key]) -> list[tuple[str, ...]]:
    """For each key that the first pattern matches, that key and its partner under each other one.

    Keys are partners if their patterns' wildcards matched the same text.
    """
    first, *others = (_matches(path, keys, pattern) for pattern in patterns)
    partners = [dict(found) for found in others]
    for pattern, found in zip(patterns[1:], partners, strict=True):
        for wildcards, key in first:
            if wildcards not in found:
                raise KeyError(f"{path}: no array matches {pattern!r} beside {shown_key(key)!r}")
    return [(key, *(found[wildcards] for found in partners)) for wildcards, key in first]


def _matches(path: str, keys: list[str], pattern: Key) -> list[tuple[tuple[str, ...], str]]:
    expression = _compile(pattern)
    found = [(one.groups(), one.string) for one in map(expression.fullmatch, keys) if one]
    if not found:
        some = reprlib.Repr()
        some.maxlist, some.maxstring = 4, 100
        listed = some.repr([shown_key(key) for key in keys])
        raise KeyError(f"{path}: no array matches {pattern!r}; its keys are {listed}")
    return found


def _compile(pattern: Key) -> re.Pattern[str]:
    """A wildcard stays within one part of a key. A part may hold "/", as a file's path does."""
    text = stored_key(pattern)
    if text is None:
        raise TypeError("a pattern is a str or a tuple of its parts, not None")
    slash = "/" if isinstance(pattern, tuple) else f"[/{_core.KEY_SEPARATOR}]"
    expression = ""
    for at, piece in enumerate(_WILDCARD.split(text)):
        if at % 2 == 0:
            expression += re.escape(piece).replace("/", slash)
        elif piece.startswith("*"):
            expression += f"({_IN_PART}*)"
        else:
            one_character = fnmatch.translate(piece)[: -len(r"\Z")]
            expression += f"((?={_IN_PART}){one_character})"
    return re.compile(expression)
