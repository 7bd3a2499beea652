"""What a process holds, to tell whether it leaks."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from pathlib import Path

# Not counted: each of a fixed number of threads makes its ring when it first has work.
_RING = "[io_uring]"


def kilobytes(report: Path, key: str) -> int:
    return int(report.read_text().split(f"{key}:")[1].split()[0])


def _is_counted(fd: Path) -> bool:
    try:
        return _RING not in os.readlink(fd)
    except FileNotFoundError:
        return False


@dataclass(frozen=True)
class Usage:
    fds: int
    maps: int
    shared_maps: int
    private_kilobytes: int

    @classmethod
    def of(cls, pid: int) -> Usage:
        process = Path(f"/proc/{pid}")
        maps = [line for line in (process / "maps").read_text().splitlines() if _RING not in line]
        return cls(
            sum(map(_is_counted, (process / "fd").iterdir())),
            len(maps),
            sum(line.split()[1].endswith("s") for line in maps),
            kilobytes(process / "status", "RssAnon"),
        )


class PeakHeap:
    """The most private memory that a process has during a `with` block, sampled every 2 ms.

    The kernel's own high-water mark would include the shared memory.
    """

    def __init__(self, pid: int) -> None:
        self.bytes = 0
        self._status = Path(f"/proc/{pid}/status")
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def _sample(self) -> None:
        while not self._ended.wait(0.002):
            self.bytes = max(self.bytes, 1024 * kilobytes(self._status, "RssAnon"))

    def __enter__(self) -> PeakHeap:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
