"""The daemon's peak heap while 8 ranks open large pickles"""

from __future__ import annotations

import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from shutil import copy2

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row
from rig.usage import PeakHeap
from rig.workload import save_motions

RANKS = 8


def read_window(path: Path) -> None:
    fc.open(path, "clip7/motion/exp")[10:20]


def measure(bench: Bench, paths: Sequence[Path], capacity: int) -> tuple[int, int]:
    """The peak heap and the fetched bytes, when each rank reads one of `paths`."""
    daemon = bench.daemon("--source", bench.root, "--capacity", capacity)
    with (
        ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as ranks,
        PeakHeap(daemon.process.pid) as peak,
    ):
        list(ranks.map(read_window, paths))
    return peak.bytes, daemon.status()["source_bytes"]


def run(bench: Bench) -> Iterator[Row]:
    path = bench.directory() / "motions.pkl"
    save_motions(path, 100 if bench.quick else 1000)
    size = path.stat().st_size
    file = {"the file": Figure(size, "B")}

    alone, _ = measure(bench, [path], size // 2)
    yield Row("one rank, against the file", alone / size, {"heap": Figure(alone, "B"), **file})

    peak, fetched = measure(bench, [path] * RANKS, size // 2)
    figures = {"heap": Figure(peak, "B"), "one rank": Figure(alone, "B")}
    yield Row("one uncached file, against one rank", peak / alone, figures, at_most=1.2)
    figures = {"fetched": Figure(fetched, "B"), **file}
    yield Row("bytes fetched for it, against the file", fetched / size, figures, at_most=1.01)

    copies = [Path(copy2(path, path.with_stem(str(rank)))) for rank in range(RANKS)]
    peak, _ = measure(bench, copies, size // 2)
    figures = {"heap": Figure(peak, "B"), "one rank": Figure(alone, "B")}
    yield Row("an uncached file each, against one rank", peak / alone, figures)
