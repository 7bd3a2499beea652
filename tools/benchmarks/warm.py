"""Filling the cache from an NFS server 5 ms away"""

from __future__ import annotations

import shutil
import statistics
import subprocess
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, Row, Skipped, timed

ROUND_TRIP_MS = 5


def run(bench: Bench) -> Iterator[Row]:
    if not shutil.which("nfs-cat"):
        raise Skipped("nfs-cat is missing; it comes with libnfs-utils")
    files = bench.workload()
    folder = files.audio[0].parent
    size = sum(path.stat().st_size for path in files.audio)
    link = bench.nfs(files.root, ROUND_TRIP_MS)
    daemon = bench.daemon("--source", f"{files.root}={link.url}", "--capacity", 2 * size)

    def warm() -> float:
        daemon.ctl("evict", "--all")
        return timed(lambda: daemon.ctl("warm", folder))

    def cat() -> None:
        for path in files.audio:
            url = link.url.replace("?", f"/{path.relative_to(files.root)}?")
            subprocess.run(["nfs-cat", url], stdout=subprocess.DEVNULL, check=True)

    warm()  # a virtual machine is slow to give a page for the first time
    ours = statistics.median(warm() for _ in range(bench.rounds(5)))
    theirs = timed(cat)
    figures = {
        "warm": Figure(size / ours / 1e6, "MB/s"),
        "nfs-cat": Figure(size / theirs / 1e6, "MB/s"),
    }
    yield Row("warm, over nfs-cat file by file", theirs / ours, figures, at_least=6)
