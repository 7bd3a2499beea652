"""This machine, its memory and its processes."""

from __future__ import annotations

import mmap
import platform
import time
from collections.abc import Iterable
from pathlib import Path


def _fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def _size(path: str, name: str) -> int:
    return int(_fields(path)[name].removesuffix("kB")) * 1024


def cpu_model() -> str:
    return _fields("/proc/cpuinfo").get("model name", platform.machine())


def meminfo(name: str) -> int:
    return _size("/proc/meminfo", name)


def touch_memory(size: int) -> None:
    """A hypervisor backs a page when it is first written, and stops the whole CPU to do it."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(-(-size // mmap.PAGESIZE))


def pss(pids: Iterable[int], kind: str = "Pss") -> int:
    """Bytes of RAM, with each shared page divided among those who map it."""
    return sum(_size(f"/proc/{pid}/smaps_rollup", kind) for pid in pids)


def cpu_seconds(pids: Iterable[int]) -> float:
    """Of all their threads. The clock's id is what clock_getcpuclockid(3) would give."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
