"""Serving again after kill -9, with 28,000 files in --arena-dir

The clock starts as the new daemon is spawned. A client that has never connected, and so has nothing
mapped, then reads one file, and after it a row of every file. The source is nfs-ganesha on
loopback: the new daemon checks each file there before it serves it, and must fetch none. The files
are small, since taking over a file does not touch its bytes.
"""

from __future__ import annotations

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import featurecache as fc
from benchmarks import crowd
from benchmarks.harness import Bench, Figure, Row


def get_ready() -> None:
    """Running this makes a new process import what it needs."""


def read_one(path: Path) -> None:
    fc.open(path)[0].copy()


def read_all(folder: Path) -> None:
    clips = fc.Clips(folder)
    clips.gather(np.arange(len(clips)), np.zeros(len(clips), int), 1)


def run(bench: Bench) -> Iterator[Row]:
    clips = crowd.small_clips(bench, crowd.job_size(bench))
    first = clips.audio[0]
    source = f"{clips.root}={bench.nfs_server(clips.root).url}"
    arena = crowd.ram_directory(bench) / "arena"
    daemon = bench.daemon("--source", source, "--capacity", "1G", "--arena-dir", arena)
    daemon.ctl("warm", first.parent)

    def restart() -> tuple[float, float]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client:
            client.submit(get_ready).result()
            daemon.kill()
            began = time.perf_counter()
            daemon.start()
            client.submit(read_one, first).result()
            one = time.perf_counter() - began
            client.submit(read_all, first.parent).result()
            every = time.perf_counter() - began
        if fetched := daemon.status()["source_bytes"]:
            raise AssertionError(f"the new daemon fetched {fetched} bytes")
        return one, every

    rounds = [restart() for _ in range(bench.rounds(5))]
    one, every = map(statistics.median, zip(*rounds, strict=True))
    figures = {"the first file": Figure(one, "s")}
    yield Row(f"until all {clips.count:,} have been read again", every, figures, " s", at_most=1)
