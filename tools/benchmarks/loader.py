"""Batches of audio, motion pickles and emotion for one rank, all in RAM"""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable, Iterator

import torch

from benchmarks import feeds
from benchmarks.harness import Bench, Figure, Row, speedup, timed
from rig.workload import BATCH_SIZE

STEP_SECONDS = 0.030
EPOCH_STEPS = feeds.JOB_CLIPS // feeds.JOB_RANKS // BATCH_SIZE
MOST_WORKERS = 48


def hold_the_gil(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def waiting(measure: str, batches: feeds.Batches, step: Callable[[float], None], steps: int) -> Row:
    """Timed from outside, from the second batch on. The last batch is freed inside the timing."""
    held = [next(batches)]

    def fetch() -> None:
        held[0] = next(batches)

    stepping = waited = 0.0
    for _ in range(steps):
        stepping += timed(lambda: step(STEP_SECONDS))
        waited += timed(fetch)
    figures = {"wait": Figure(waited / steps, "s"), "step": Figure(stepping / steps, "s")}
    return Row(measure, 100 * waited / (waited + stepping), figures, unit="%", at_most=1)


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    files, daemon = bench.hot_workload()
    seconds = 0.3 if bench.quick else 3

    cpus = len(os.sched_getaffinity(0))
    counts = {min(count, MOST_WORKERS) for count in (0, cpus // 2, cpus, 2 * cpus)}
    mapped = {
        f"mmap, {count} workers": feeds.pace(
            feeds.mmap_data_loader(files, count), seconds, burst=max(count, 1)
        )
        for count in sorted({cpus} if bench.quick else counts)
    }
    paces = {
        "preload": feeds.pace(feeds.preload(files), seconds),
        "big tensor": feeds.pace(feeds.big_tensor(files), seconds),
        **mapped,
    }
    close = {"Loader": feeds.loader(files), "bare gather": feeds.bare_gather(files)}
    turns: dict[str, list[feeds.Pace]] = {name: [] for name in close}
    for _ in range(bench.rounds(7)):
        for name, batches in close.items():
            # A burst of an epoch: it drains what was made ahead, and each turn has its boundaries.
            turns[name].append(
                feeds.pace(batches, 0.5, EPOCH_STEPS, lambda: [os.getpid(), daemon.process.pid])
            )
    for name, taken in turns.items():
        paces[name] = feeds.Pace(*map(statistics.median, zip(*taken, strict=True)))

    wall = {name: pace.wall for name, pace in paces.items()}
    cpu = {name: pace.cpu for name, pace in paces.items()}
    yield speedup("batches a second, over a mmap DataLoader", wall, "Loader", *mapped, at_least=15)
    yield speedup("over bare gather", wall, "Loader", "bare gather", at_least=0.8)
    yield speedup("over preload", wall, "Loader", "preload")
    yield speedup("over one big tensor", wall, "Loader", "big tensor")
    yield speedup("less CPU time than a mmap DataLoader", cpu, "Loader", *mapped, at_least=15)

    steps = (1 if bench.quick else 5) * EPOCH_STEPS + 1
    yield waiting("waiting, beside a 30 ms step", feeds.loader(files), time.sleep, steps)
    yield waiting("waiting, if the step holds the GIL", feeds.loader(files), hold_the_gil, steps)
