"""Real descriptors of cached files

One C program takes turns at two loops over 100 kB files that were cached from an NFS server. One
calls fc_open_fd, read and close. The other makes a memfd, fills it from memory, seals it, reads it
and closes it, which is the least that a private copy costs. A proxy counts the NFS calls.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Figure, Row
from rig.build import BUILD
from rig.workload import backdate

SMALL_FILES = 64
SMALL_SIZE = 100_000


def small_files(bench: Bench) -> Iterator[Row]:
    folder = bench.directory()
    paths = [folder / f"{i}.bin" for i in range(SMALL_FILES)]
    for seed, path in enumerate(paths):
        path.write_bytes(np.random.default_rng(seed).bytes(SMALL_SIZE))
        backdate(path)
    proxy = bench.nfs(folder)
    # With no periodic checks, any NFS call would be one that an open made.
    flags = "--source", f"{folder}={proxy.url}", "--capacity", "1G", "--revalidate", 0
    bench.daemon(*flags).ctl("warm", folder)

    def measure(rounds: int) -> list[str]:
        command = [BUILD / "bin" / "bench-open-fd", str(rounds), *paths]
        return subprocess.check_output(command, text=True).splitlines()

    measure(1)
    before = proxy.calls.total()
    ours, theirs = np.median(np.loadtxt(measure(bench.rounds(51)), ndmin=2), axis=0).tolist()
    figures = {"fc_open_fd": Figure(ours, "s"), "memfd": Figure(theirs, "s")}
    yield Row("open, read and close 100 kB, against a memfd", ours / theirs, figures, at_most=1.3)
    yield Row("NFS calls meanwhile", proxy.calls.total() - before, {}, unit="", at_most=0)


def run(bench: Bench) -> Iterator[Row]:
    yield from small_files(bench)
