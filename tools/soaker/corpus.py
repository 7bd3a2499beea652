"""Files that describe themselves, and the board on which every process sees their versions.

Each element holds its file's number, its version and its own position, so one row from the wrong
place or the wrong version shows. threads.c reads the same files and the same board.
"""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]

WIDTH = 64
SLOTS = 64

# Folder, suffix and the fewest rows of each file. A row is 512 bytes, so the sizes lie on both
# sides of what is fetched whole, of a segment and of a fill's piece.
FOLDERS = (
    ("nfs/large", ".npy", [20000, 9000, 5000, 3000, 2000, 2000, 1000, 1000, 700, 600]),
    ("nfs/small", ".npy", list(range(20, 500, 30))),
    ("nfs/zipped", ".npz", [30, 100, 300, 900]),
    ("nfs/pickled", ".pkl", [30, 100, 300, 900]),
    ("local/mixed", ".npy", [18000, 4000, 1000, 600, 300, 100, 50, 20]),
)


class WrongBytes(Exception):
    pass


@dataclass(frozen=True)
class Clip:
    number: int
    path: Path
    fewest_rows: int

    def rows(self, version: int) -> int:
        return self.fewest_rows + version // 2 % 3

    def content(self, version: int, start: int = 0, stop: int | None = None) -> Rows:
        stop = self.rows(version) if stop is None else min(stop, self.rows(version))
        positions = np.arange(start * WIDTH, stop * WIDTH, dtype=np.int64).reshape(-1, WIDTH)
        return positions + (self.number << 48 | version << 32)

    def encode(self, version: int) -> bytes:
        stream = io.BytesIO()
        if self.path.suffix == ".npy":
            np.save(stream, self.content(version))
        elif self.path.suffix == ".npz":
            np.savez_compressed(stream, rows=self.content(version))
        else:
            pickle.dump({"rows": self.content(version)}, stream)
        return stream.getvalue()

    def check(self, rows: Rows, start: int, stop: int | None, oldest: int, newest: int) -> None:
        """Raises unless these are rows [start, stop) of one version, between those two."""
        version = int(rows[0, 0]) >> 32 & 0xFFFF
        expected = self.content(version, start, stop)
        what = f"{self.path}[{start}:{stop}]"
        if rows.shape != expected.shape:
            raise WrongBytes(f"{what} of version {version} has shape {rows.shape}")
        if (wrong := rows != expected).any():
            raise WrongBytes(f"{what} has {rows[wrong][0]:#x} for {expected[wrong][0]:#x}")
        if not oldest <= version <= newest:
            raise WrongBytes(f"{what} is version {version}, and must be {oldest} to {newest}")


def clips_under(root: Path) -> list[Clip]:
    files = [
        (root / folder / f"clip{position:02}{suffix}", rows)
        for folder, suffix, lengths in FOLDERS
        for position, rows in enumerate(lengths)
    ]
    return [Clip(number, path, rows) for number, (path, rows) in enumerate(files)]


class Board:
    """Counters in a shared file, each with one writer."""

    def __init__(self, root: Path) -> None:
        path = root / "board"
        lines = np.asarray(
            np.memmap(path, np.int64, "r+" if path.exists() else "w+", 0, (6, SLOTS))
        )
        # For each clip. `oldest` rises once a refresh has returned, and `newest` before a write.
        self.fewest_rows, self.oldest, self.newest = lines[:3]
        # For each rank. One that is asked to rest lets go of all its views, and then says so.
        self.batches, self.should_rest, self.is_resting = lines[3:]
