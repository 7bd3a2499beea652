"""What the wrappers and `loads` share: the settings of patch(), and how a load is declined."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from featurecache._patch.report import Report
    from featurecache._patch.scope import Roots

NEEDS_ORIGINAL = "its content needs the original"


class Declined(Exception):
    """The cache cannot serve this call, so the original must. The argument says why."""


class _State:
    def __init__(self) -> None:
        self.roots: Roots | None = None  # None while nothing is patched
        self.check = False
        self.refused: set[str] = set()  # files that the daemon could not parse
        self.report: Report | None = None
        self.loads: Any = None  # the module, once imported; False if it cannot be


state = _State()
