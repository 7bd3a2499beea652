"""A hot slice through the C API

One C program takes turns at two loops over the same cached files. One calls fc_open, fc_slice,
fc_slice_release and fc_close, in the shared library. The other calls open, mmap, munmap and close
on a local file, and is spared the fstat, the header and the page faults that a real reader has.
Neither touches the rows.
"""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Bench, Row, speedup
from rig.build import BUILD


def run(bench: Bench) -> Iterator[Row]:
    files, _ = bench.hot_workload()
    command = [BUILD / "bin" / "bench-slices", str(bench.rounds(51)), *files.audio]
    rounds = subprocess.check_output(command, text=True).splitlines()
    ours, theirs = np.median(np.loadtxt(rounds, ndmin=2), axis=0).tolist()
    seconds = {"slice": ours, "mmap": theirs}
    yield speedup("over open, mmap, munmap and close", seconds, "slice", "mmap", at_least=20)
