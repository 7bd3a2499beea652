"""Fields pair up by index. A missing or extra file would shift one against another."""

from __future__ import annotations

import warnings
from collections.abc import Sequence


def warn_if_unpaired(lists: Sequence[Sequence[str]], stacklevel: int) -> None:
    """Each list has one field's paths."""
    if len(lists) < 2 or len(lists[0]) < 2:
        return
    names = _clip_names(lists[0])
    for other in lists[1:]:
        pairs = enumerate(zip(names, _clip_names(other), strict=True))
        if odd := [at for at, (one, another) in pairs if one != another]:
            warnings.warn(
                f"the file names of {len(odd)} clips do not pair up: clip {odd[0]} is "
                f"{lists[0][odd[0]]!r} and {other[odd[0]]!r}",
                stacklevel=stacklevel + 1,
            )


def _clip_names(paths: Sequence[str]) -> list[str]:
    """Each file's name up to its first dot, or else up to its last, or else its folder's name.

    The first of these that is not the same for all files is used.
    """
    parts = [path.rsplit("/", 2) for path in paths]
    names = [part[-1].partition(".")[0] for part in parts]
    if len(set(names)) == 1:
        names = [part[-1].rpartition(".")[0] for part in parts]
    if len(set(names)) == 1:
        names = [part[-2].partition(".")[0] for part in parts]
    return names
