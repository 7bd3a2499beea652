"""A memory cgroup (v1 or v2) inside our own."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


class CgroupUnavailable(Exception):
    pass


def _own_cgroup() -> tuple[Path, str]:
    """Its directory, and the name of a limit there."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in groups:
        return Path("/sys/fs/cgroup/memory" + groups["memory"]), "memory.limit_in_bytes"
    return Path("/sys/fs/cgroup" + groups[""]), "memory.max"


class MemoryCgroup:
    def __init__(self, limit: int) -> None:
        parent, name = _own_cgroup()
        try:
            self.path = Path(tempfile.mkdtemp(prefix="fc-", dir=parent))
        except OSError as error:
            raise CgroupUnavailable(f"cannot make a memory cgroup: {error}") from error
        self._limit = self.path / name
        if not self._limit.exists():
            self.path.rmdir()
            raise CgroupUnavailable("the memory controller is not delegated to this cgroup")
        self.set_limit(limit)

    def set_limit(self, limit: int) -> None:
        self._limit.write_text(str(limit))

    def enter(self) -> None:
        """Moves the calling process in. It suits `preexec_fn`."""
        (self.path / "cgroup.procs").write_text(str(os.getpid()))

    def __enter__(self) -> MemoryCgroup:
        return self

    def __exit__(self, *_: object) -> None:
        self.path.rmdir()
