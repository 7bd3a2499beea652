"""From the disk tier to RAM

The clips are warmed to a disk tier under TMPDIR. Each round empties the RAM and times a warm, which
reads every copy, checks its checksums and parses it. It then reads the same copies one after
another with O_DIRECT, into one buffer that is reused, at the better of two block sizes.
"""

from __future__ import annotations

import errno
import functools
import mmap
import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row, Skipped, timed

BLOCK_MIB = (1, 16)


def read_directly(paths: list[Path], block_size: int) -> None:
    with mmap.mmap(-1, block_size, mmap.MAP_PRIVATE) as buffer:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        for path in paths:
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)
            except OSError as error:
                if error.errno == errno.EINVAL:
                    raise Skipped("TMPDIR's file system has no direct reads") from error
                raise
            while os.readv(descriptor, [buffer]) == block_size:
                pass
            os.close(descriptor)


def run(bench: Bench) -> Iterator[Row]:
    files = bench.workload()
    folder, tier = files.audio[0].parent, bench.directory() / "disk"
    flags = ["--capacity", 2 * files.size, "--disk", tier, "--disk-reserve", 0]
    daemon = bench.daemon("--source", files.root, *flags)
    size = fc.warm(folder, to="disk")["bytes"]
    os.sync()
    copies = [path for path in tier.rglob("*") if path.is_file()]

    def one_round() -> list[float]:
        fc.evict(all=True)
        reads = [functools.partial(read_directly, copies, mib << 20) for mib in BLOCK_MIB]
        return [timed(action) for action in (lambda: fc.warm(folder), *reads)]

    fetched = daemon.status()["source_bytes"]
    rounds = [one_round() for _ in range(bench.rounds(7))]
    if daemon.status()["source_bytes"] != fetched:
        raise AssertionError("the warm went to the source")
    seconds = list(map(statistics.median, zip(*rounds, strict=True)))
    names = ["warm", *(f"direct, {mib} MiB at a time" for mib in BLOCK_MIB)]
    figures = {
        name: Figure(size / taken / 1e6, "MB/s") for name, taken in zip(names, seconds, strict=True)
    }
    share = 100 * min(seconds[1:]) / seconds[0]
    yield Row("warm, as a share of a plain direct read", share, figures, "%", at_least=80)
