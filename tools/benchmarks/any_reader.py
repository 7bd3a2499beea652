"""Unchanged programs under `featurectl run --any-reader`

An HDF5 file and an LMDB file of 1 GB are cached. One process takes turns at reading random records
of 16 KiB from the served file, and from a copy in the page cache that is outside the run's paths.
Then 8 ranks each read all of both served files. Their copies are the growth of the host's shared
memory since before the daemon started, and of the ranks' heaps.

opens.c times single opens. Python's start-up is that of `python -c pass`, with the run's variables
and without them, in turns.
"""

from __future__ import annotations

import contextlib
import functools
import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import lmdb
import numpy as np

from benchmarks.harness import Bench, Figure, Row
from benchmarks.host import meminfo, pss
from rig.build import BUILD, FEATURECTL
from rig.workload import backdate

RANKS = 8
RECORD = 16 << 10
RECORDS = 61_000
QUICK_RECORDS = 2_000


def make_files(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    database = lmdb.open(str(folder / "LMDB"), 2 * count * RECORD, subdir=False, lock=False)
    with h5py.File(folder / "HDF5", "w") as file, database, database.begin(write=True) as writer:
        rows = file.create_dataset("rows", (count, RECORD), "u1")
        for index in range(count):
            record = rng.bytes(RECORD - 16)  # with LMDB's header, it fills whole pages
            rows[index, : len(record)] = np.frombuffer(record, "u1")
            writer.put(b"%08d" % index, record, append=True)
    (folder / "small").write_bytes(rng.bytes(100_000))
    for path in folder.iterdir():
        backdate(path)


@functools.cache
def reader_of(path: Path) -> Callable[[int], Any]:
    """It stays open, so that what it holds is counted."""
    if path.name == "HDF5":
        return h5py.File(path)["rows"].__getitem__
    transaction = lmdb.open(str(path), subdir=False, readonly=True, lock=False).begin()
    return lambda index: transaction.get(b"%08d" % index)


def read_all(path: Path, count: int) -> int:
    """Returns the rank's pid."""
    for index in range(count):
        reader_of(path)(index)
    return os.getpid()


def race_reads(paths: dict[str, Path], count: int, quick: bool) -> dict[str, float]:
    def runner(path: Path) -> Callable[[], Any]:
        read_all(path, count)
        read = reader_of(path)
        return lambda: read(random.randrange(count))

    runners = {name: runner(path) for name, path in paths.items()}
    return Bench(Path(), quick, contextlib.ExitStack()).race(runners, rounds=51, calls=500)


def start_run(bench: Bench, data: Path) -> dict[str, str]:
    """Starts a run that lasts as long as the group. A process joins it by taking its variables."""
    script = (
        "import json, os, sys; print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
    )
    command = [FEATURECTL, "run", "--any-reader", "--pin", data, sys.executable, "-c", script]
    run = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    bench.stack.enter_context(run)
    assert run.stdout
    return dict(json.loads(run.stdout.readline()))


def time_opens(bench: Bench, kind: str, path: Path) -> list[float]:
    command = [BUILD / "bin" / "bench-opens", kind, str(bench.rounds(101)), path]
    rounds = subprocess.check_output(command, text=True).splitlines()
    return list(np.median(np.loadtxt(rounds, ndmin=2), axis=0).tolist())


def run(bench: Bench) -> Iterator[Row]:
    data, local = bench.directory(), bench.directory()
    count = QUICK_RECORDS if bench.quick else RECORDS
    make_files(data, count)
    shutil.copytree(data, local, dirs_exist_ok=True)
    os.sync()
    before = meminfo("Shmem")
    bench.daemon("--source", data, "--capacity", "3G")
    # Installed packages have their bytecode, so let the build's be written.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    outside = dict(os.environ)
    os.environ.update(start_run(bench, data))

    ours, theirs = time_opens(bench, "served", data / "small")
    figures = {"open": Figure(ours, "s"), "memfd": Figure(theirs, "s")}
    yield Row("open, read and close 100 kB, against a memfd", ours / theirs, figures, at_most=1.3)
    ours, theirs = time_opens(bench, "outside", local / "small")
    figures = {"preloaded": Figure(ours, "s"), "libc": Figure(theirs, "s")}
    yield Row(
        "added to an open outside the paths", (ours - theirs) * 1e6, figures, " us", at_most=0.3
    )

    start = functools.partial(subprocess.check_call, [sys.executable, "-c", "pass"])
    seconds = bench.race({"in the run": start, "plain": functools.partial(start, env=outside)}, 101)
    added = (seconds["in the run"] - seconds["plain"]) * 1e3
    figures = {name: Figure(value, "s") for name, value in seconds.items()}
    yield Row("added to Python's start-up", added, figures, " ms", at_most=5)

    spawn = multiprocessing.get_context("spawn")
    ranks = [bench.stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(RANKS)]
    size = 0
    for name in "HDF5", "LMDB":
        paths = {"served": data / name, "local": local / name}
        seconds = ranks[0].submit(race_reads, paths, count, bench.quick).result()
        figures = {key: Figure(value, "s") for key, value in seconds.items()}
        ratio = seconds["served"] / seconds["local"]
        yield Row(f"random reads of {name}, against a local file", ratio, figures, at_most=1.1)
        size += (data / name).stat().st_size

    pids = [rank.submit(read_all, data / "HDF5", 1).result() for rank in ranks]
    heaps = pss(pids, "Pss_Anon")
    for name in "HDF5", "LMDB":
        for reading in [rank.submit(read_all, data / name, count) for rank in ranks]:
            reading.result()
    parts = {"shared": meminfo("Shmem") - before, "heaps": pss(pids, "Pss_Anon") - heaps}
    figures = {name: Figure(value, "B") for name, value in {**parts, "one copy": size}.items()}
    yield Row("copies of both files for 8 ranks", sum(parts.values()) / size, figures, at_most=1.05)
