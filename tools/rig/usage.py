"""What a process holds, to tell whether it leaks."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path


def kilobytes(report: Path, key: str) -> int:
    return int(report.read_text().split(f"{key}:")[1].split()[0])


@dataclass(frozen=True)
class Usage:
    fds: int
    maps: int
    shared_maps: int
    private_kilobytes: int

    @classmethod
    def of(cls, pid: int) -> Usage:
        process = Path(f"/proc/{pid}")
        modes = [line.split()[1] for line in (process / "maps").read_text().splitlines()]
        return cls(
            len(os.listdir(process / "fd")),
            len(modes),
            sum(mode.endswith("s") for mode in modes),
            kilobytes(process / "status", "RssAnon"),
        )
