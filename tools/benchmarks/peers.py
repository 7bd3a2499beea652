"""128 x 15 x 9216 float16 on one thread, beside the tools that a user would weigh

Each runs in a process of its own, set up as stores.py shows. All start from the same .npy files on
the local disk, dropped from the page cache. The time to the first batch includes starting a server
and converting the files, but not importing. Every row is then read once and checked against the
files, and what was written is flushed, before the hot batches are timed. CPU time and RAM include
any server's. RAM is the growth in anonymous and shared memory, and the files that hot batches are
read from, which must be in the page cache whether they are mapped or not.

`tools/setup bench` installs each peer in a folder of its own under build/peers.
"""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

from benchmarks.gather import Method
from benchmarks.harness import Bench, Figure, Row, Skipped, timed
from benchmarks.host import cpu_seconds, pss
from benchmarks.stores import STORES, Site
from rig.build import BUILD
from rig.scratch import interruptible, scratch_directory
from rig.workload import BATCH_SIZE, FRAMES, WINDOW, Workload

OURS = "featurecache"
BATCH, CPU, RAM, FIRST, DISK = "a batch", "CPU", "RAM", "first batch", "second copy on disk"


def isolate(package: str | None, scratch: Path) -> None:
    """The peer writes only under `scratch`, its chatter included, and asks nothing of the net."""
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    os.environ["HOME"] = os.environ["TMPDIR"] = str(scratch)
    with (scratch / "output").open("w") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
    if package:
        sys.path.append(str(BUILD / "peers" / package))
        importlib.import_module(package)


def drop_from_page_cache(paths: list[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_every_row(method: Method, files: Workload) -> None:
    start = np.minimum(np.arange(BATCH_SIZE) * WINDOW, FRAMES - WINDOW)
    for i, path in enumerate(files.audio):
        expected = np.load(path)[start[:, None] + np.arange(WINDOW)]
        found = np.asarray(method(np.full(BATCH_SIZE, i), start))
        if not np.array_equal(found.view(np.uint16), expected.view(np.uint16)):
            raise AssertionError(f"wrong rows from {path}")


def memory_of(site: Site) -> int:
    return pss(site.pids, "Pss_Anon") + pss(site.pids, "Pss_Shmem")


def size_of(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


def measure(name: str, files: Workload, root: Path, seconds: float) -> dict[str, Figure]:
    set_up, package = STORES[name]
    random = np.random.default_rng(0)
    torch.set_num_threads(1)
    with interruptible(), contextlib.ExitStack() as stack:
        copies, scratch = (stack.enter_context(scratch_directory(f"{root}/")) for _ in range(2))
        site = Site(files, copies, scratch, stack, [os.getpid()])
        isolate(package, scratch)

        def batch() -> None:
            method(*random.integers([[files.count], [FRAMES - WINDOW + 1]], size=(2, BATCH_SIZE)))

        np.ones(2 * files.size, np.uint8)  # a virtual machine is slow to give a page the first time
        drop_from_page_cache(files.audio)
        idle, began = memory_of(site), time.perf_counter()
        method = set_up(site)
        batch()
        first = time.perf_counter() - began

        check_every_row(method, files)
        os.sync()
        times: list[float] = []
        cpu = cpu_seconds(site.pids)
        while sum(times) < seconds:
            times.append(timed(batch))
        converted = size_of(copies.rglob("*"))
        page_cache = size_of(files.audio) if site.reads_originals else converted
        return {
            BATCH: Figure(statistics.median(times), "s"),
            CPU: Figure((cpu_seconds(site.pids) - cpu) / len(times), "s"),
            RAM: Figure(memory_of(site) - idle + page_cache, "B"),
            FIRST: Figure(first, "s"),
            DISK: Figure(converted, "B"),
        }


def version_of(package: str | None) -> str:
    found = metadata.distributions(name=package, path=[str(BUILD / "peers" / str(package))])
    return "".join(f" ({distribution.version})" for distribution in found) if package else ""


def verdict(results: dict[str, dict[str, Figure]], key: str, what: str) -> Row:
    best = min((name for name in results if name != OURS), key=lambda name: results[name][key])
    ratio = results[best][key].value / results[OURS][key].value
    outcome = "a peer wins" if ratio < 1 else "over the best peer"
    return Row(f"{what}: {outcome}", ratio, {name: results[name][key] for name in (OURS, best)})


def run(bench: Bench) -> Iterator[Row]:
    files, spawn = bench.workload(), multiprocessing.get_context("spawn")
    results, missing = {}, []
    for name, (_, package) in STORES.items():
        with ProcessPoolExecutor(1, spawn) as process:
            trial = process.submit(measure, name, files, bench.root, 0.2 if bench.quick else 2)
            try:
                results[name] = figures = trial.result()
            except ImportError as cause:
                missing.append(f"{name} ({cause})")
                continue
        yield Row(name + version_of(package), 1 / figures[BATCH].value, figures, "/s")
    if len(results) > 1:
        yield verdict(results, BATCH, "batches a second")
        yield verdict(results, CPU, "less CPU time")
        yield verdict(results, RAM, "less RAM")
        yield verdict(results, FIRST, "sooner to the first batch")
    if missing:
        raise Skipped(f"tools/setup bench could not install {'; '.join(missing)}")
