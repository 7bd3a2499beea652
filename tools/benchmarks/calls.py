"""The file server's calls for each layout of a dataset

A proxy counts the calls of a warm, and then those of the periodic checks while a process is
reading. The checks are counted over two whole rounds, after the first, which also finds each
directory's handle. `--check-rate` is off, so that the count is what the layout needs. These are
counts, so a busy machine does not change them.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import featurecache as fc
from benchmarks import crowd
from benchmarks.harness import Bench, Figure, Row
from rig import workload

DEPTH = 400
ROUND = 0.9  # of --revalidate, from one check of a directory to the next

LAYOUTS: dict[str, Callable[[int], list[str]]] = {
    "one directory": lambda count: [f"{i}.npy" for i in range(count)],
    "a directory for each file": lambda count: [f"{i}/a.npy" for i in range(count)],
    "a directory for each 3 files": lambda count: [f"{i // 3}/{i % 3}.npy" for i in range(count)],
    "speaker/video/clip": lambda count: [f"{i // 100}/{i // 5}/{i}.npy" for i in range(count)],
    f"{DEPTH} levels": lambda _: ["d/" * level + "a.npy" for level in range(DEPTH)],
}


def measure(bench: Bench, model: Path, layout: str) -> Iterator[Row]:
    top = crowd.ram_directory(bench)
    paths = [top / name for name in LAYOUTS[layout](crowd.job_size(bench) // 4)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
    crowd.replicate(model, paths)
    directories = 1 + sum(path.is_dir() for path in top.rglob("*"))
    entries = directories + len(paths)
    interval = 2 if bench.quick else 4
    proxy = bench.nfs(top)
    flags = ["--source", f"{top}={proxy.url}", "--capacity", "1G", "--check-rate", 0]
    bench.daemon(*flags, "--revalidate", interval)

    def row(what: str, calls: float, at_most: float) -> Row:
        figures = {
            "calls": Figure(calls, ""),
            "files": Figure(len(paths), ""),
            "directories": Figure(directories, ""),
        }
        return Row(f"{what}, {layout}", calls / entries, figures, " each", at_most=at_most)

    fc.warm(top)
    yield row("warm", proxy.calls.total(), at_most=3)

    fc.Clips(paths).lengths  # noqa: B018 (only a dataset that a process reads is checked)
    time.sleep(interval)
    before = proxy.calls.total()
    time.sleep(2 * ROUND * interval)
    yield row("a round of checks", (proxy.calls.total() - before) / 2, at_most=1)


def run(bench: Bench) -> Iterator[Row]:
    model = workload.generate(crowd.ram_directory(bench), [1], width=64).audio[0]
    for layout in LAYOUTS:
        with contextlib.ExitStack() as stack:
            yield from measure(Bench(bench.root, bench.quick, stack), model, layout)
