"""A control request, while the daemon warms, parses and evicts

A process of its own asks for `status` every millisecond over one connection, and times each
answer. A slow answer hides the requests that would have been made meanwhile, so those are counted
too, each with the wait that it would have had. The source is nfs-ganesha on loopback, which shares
the CPUs. The work is 28,000 clips of three small files, full-sized audio, and full-sized motion
pickles, which cost the most to parse. The memory for the audio is touched and freed just before.
"""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import numpy as np

from benchmarks import crowd, host
from benchmarks.harness import Bench, Figure, Row, timed
from featurecache import _core

INTERVAL = 0.001


def ask_until_told(pipe: Connection) -> None:
    connection = _core.Connection()
    waits: list[float] = []
    pipe.send("ready")
    pipe.recv()
    while not pipe.poll():
        wait = timed(lambda: connection.control('{"verb": "status"}'))
        waits += np.arange(wait, 0, -INTERVAL).tolist()
        time.sleep(max(INTERVAL - wait, 0))
    pipe.send(waits)


def while_doing(measure: str, work: Callable[[], object], fills: int = 0) -> Row:
    ours, theirs = multiprocessing.Pipe()
    asker = multiprocessing.get_context("spawn").Process(
        target=ask_until_told, args=(theirs,), daemon=True
    )
    asker.start()
    theirs.close()
    ours.recv()
    if fills:
        host.touch_memory(2 * fills)
    ours.send("start")
    seconds = timed(work)
    ours.send("stop")
    median, tail, slowest = np.percentile(ours.recv(), [50, 99, 100]).tolist()
    asker.join()
    figures = {"median": median, "slowest": slowest, "the work took": seconds}
    shown = {name: Figure(value, "s") for name, value in figures.items()}
    return Row(f"99th percentile, {measure}", 1000 * tail, shown, " ms", at_most=10)


def run(bench: Bench) -> Iterator[Row]:
    large = bench.workload()
    small = crowd.small_clips(bench, crowd.job_size(bench))
    pickles = small.root / "pickles"
    pickles.mkdir()
    crowd.replicate(large.motion[0], [pickles / f"{i}.pkl" for i in range(20 * large.count)])
    sources = [f"--source={root}={bench.nfs_server(root).url}" for root in (small.root, large.root)]
    daemon = bench.daemon(*sources, "--capacity", "4G")

    folders = [small.root / name for name in ("audio", "motion", "emotion")]
    files = 3 * small.count
    yield while_doing(f"warming {files:,} small files", lambda: daemon.ctl("warm", *folders))
    yield while_doing("warming large files", lambda: daemon.ctl("warm", large.root), large.size)
    yield while_doing("parsing pickles", lambda: daemon.ctl("warm", pickles))
    yield while_doing("checking them all", lambda: daemon.ctl("refresh"))
    yield while_doing("evicting them all", lambda: daemon.ctl("evict", "--all"))
