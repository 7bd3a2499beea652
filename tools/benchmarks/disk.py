"""From the disk tier to RAM

The clips are warmed to a disk tier under TMPDIR. Each round empties the RAM and times a warm, which
reads every copy, checks its checksums and parses it. It then reads the same copies one after
another with O_DIRECT, into one buffer that is reused, at the better of two block sizes. That is
the target's peer. Another figure shows what keeping the bytes costs anyone: the same read, on a
thread for each CPU, into new huge pages, with nothing checked.
"""

from __future__ import annotations

import errno
import functools
import mmap
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import featurecache as fc
from benchmarks import host
from benchmarks.harness import Bench, Figure, Row, Skipped, timed

BLOCK_MIB = (1, 16)
HUGE_PAGE = 2 << 20


def new_buffer(size: int) -> mmap.mmap:
    buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    buffer.madvise(mmap.MADV_HUGEPAGE)
    return buffer


def read_through(path: Path, buffer: mmap.mmap) -> mmap.mmap:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
    except OSError as error:
        if error.errno == errno.EINVAL:
            raise Skipped("TMPDIR's file system has no direct reads") from error
        raise
    while os.readv(descriptor, [buffer]) == len(buffer):
        pass
    os.close(descriptor)
    return buffer


def read_directly(paths: list[Path], block_size: int) -> None:
    with new_buffer(block_size) as buffer:
        for path in paths:
            read_through(path, buffer)


def read_and_keep(paths: list[Path]) -> list[mmap.mmap]:
    sizes = [-(-path.stat().st_size // HUGE_PAGE) * HUGE_PAGE for path in paths]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        return list(threads.map(read_through, paths, map(new_buffer, sizes)))


def run(bench: Bench) -> Iterator[Row]:
    files = bench.workload()
    folder, tier = files.audio[0].parent, bench.directory() / "disk"
    flags = ["--capacity", 2 * files.size, "--disk", tier, "--disk-reserve", 0]
    daemon = bench.daemon("--source", files.root, *flags)
    size = fc.warm(folder, to="disk")["bytes"]
    os.sync()
    copies = [path for path in tier.rglob("*") if path.is_file()]

    def one_round() -> list[float]:
        host.touch_memory(size)
        warming = timed(lambda: fc.warm(folder))
        fc.evict(all=True)
        host.touch_memory(size)
        kept: list[mmap.mmap] = []
        keeping = timed(lambda: kept.extend(read_and_keep(copies)))
        reads = [functools.partial(read_directly, copies, mib << 20) for mib in BLOCK_MIB]
        return [warming, keeping, *map(timed, reads)]

    fetched = daemon.status()["source_bytes"]
    rounds = [one_round() for _ in range(bench.rounds(7))]
    if daemon.status()["source_bytes"] != fetched:
        raise AssertionError("the warm went to the source")
    seconds = list(map(statistics.median, zip(*rounds, strict=True)))
    names = ["warm", "direct, kept", *(f"direct, {mib} MiB at a time" for mib in BLOCK_MIB)]
    figures = {
        name: Figure(size / taken / 1e6, "MB/s") for name, taken in zip(names, seconds, strict=True)
    }
    share = 100 * min(seconds[2:]) / seconds[0]
    yield Row("warm, as a share of a plain direct read", share, figures, "%", at_least=80)
