"""28,000 clips of three small files, and then ten times as many

The files are on a tmpfs, served as a directory: on a small machine, nfs-ganesha would take
minutes over 840,000 of them and be most of what is timed. The `latency` group warms the smaller
set over NFS. Each round starts a new daemon. Rounds of the two sizes take turns, and the median
counts. `refresh` does the same work as one pass of the sweep, which is off so that it falls into no
other timing.

Overhead is the daemon's own memory once all that is done: its heap and its index. The arena is
counted apart, because `--capacity` bounds it. A hot read opens a random one of all the files and
slices it, so at the larger size it misses every CPU cache. The group takes about 8 GB of RAM.
"""

from __future__ import annotations

import os
import statistics
import subprocess
from collections.abc import Iterator

import numpy as np

import featurecache as fc
from benchmarks import crowd
from benchmarks.harness import Bench, Figure, Row, timed
from benchmarks.host import pss
from rig.build import FEATURECTL
from rig.daemon import Daemon
from rig.workload import Workload

GROWTH = 10
READS = 100_000


def index_size(daemon: Daemon) -> int:
    with os.scandir(f"/proc/{daemon.process.pid}/fd") as descriptors:
        indexes = [fd for fd in descriptors if "featurecache-index" in os.readlink(fd)]
        return sum(fd.stat().st_blocks * 512 for fd in indexes)


def hot_read(clips: Workload) -> float:
    folders = [str(clips.root / "audio"), str(clips.root / "emotion")]
    numbers = np.random.default_rng(0).integers(clips.count, size=READS).tolist()
    paths = [f"{folders[i % 2]}/clip{number:05}.npy" for i, number in enumerate(numbers)]

    def read() -> None:
        for path in paths:
            fc.open(path)[1:3]

    read()
    return timed(read) / READS


def one_round(bench: Bench, clips: Workload) -> dict[str, float]:
    flags = ["--source", clips.root, "--capacity", "8G", "--revalidate", 0]
    with Daemon(bench.directory(), *flags) as daemon:
        os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)

        def ls() -> None:
            subprocess.run([FEATURECTL, "ls", clips.root], stdout=subprocess.DEVNULL, check=True)

        def all_clips() -> None:
            fc.Clips(clips.root / "audio").lengths.sum()
            fc.Clips(clips.root / "motion", "motion/exp").lengths.sum()
            fc.Clips(clips.root / "emotion").lengths.sum()

        idle = pss([daemon.process.pid], "Pss_Anon")
        results = {
            "warm": timed(lambda: daemon.ctl("warm", clips.root)),
            "Clips()": timed(all_clips),
            "refresh": timed(lambda: daemon.ctl("refresh")),
            "ls": timed(ls),
            "hot read": hot_read(clips),
            "heap": pss([daemon.process.pid], "Pss_Anon") - idle,
            "index": index_size(daemon),
        }
        status = daemon.status()
        if status["files"] != 3 * clips.count:
            raise AssertionError(f"{status['files']} of {3 * clips.count} files are cached")
        return results | {"arena": status["memory"]["used"] - status["source_bytes"]}


def run(bench: Bench) -> Iterator[Row]:
    count = crowd.job_size(bench)
    sets = [crowd.small_clips(bench, count), crowd.small_clips(bench, GROWTH * count)]
    rounds = [[one_round(bench, clips) for clips in sets] for _ in range(bench.rounds(3))]
    small, large = (
        {name: statistics.median(result[name] for result in results) for name in results[0]}
        for results in zip(*rounds, strict=True)
    )

    def growth(name: str, unit: str, at_most: float) -> Row:
        figures = {
            f"{3 * clips.count:,} files": Figure(results[name], unit)
            for clips, results in zip(sets, (small, large), strict=True)
        }
        ratio = large[name] / small[name]
        return Row(f"{name}, for {GROWTH} times the files", ratio, figures, at_most=at_most)

    for name in ("warm", "refresh", "ls", "Clips()"):
        yield growth(name, "s", 12)
    yield growth("hot read", "s", 2)
    for clips, results in zip(sets, (small, large), strict=True):
        results["overhead"] = results["heap"] + results["index"]
        files = 3 * clips.count
        figures = {name: Figure(results[name] / files, "B") for name in ("heap", "index")}
        figures["the arena, beyond the file's bytes,"] = Figure(results["arena"] / files, "B")
        each = results["overhead"] / files
        yield Row(f"overhead a file, with {files:,}", each, figures, " B", at_most=1000)
    yield growth("overhead", "B", 12)
