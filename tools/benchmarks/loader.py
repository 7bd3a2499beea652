"""Batches of audio, motion pickles and emotion for one rank, all in RAM

The like-for-like DataLoader reads the same samples with the motion saved as .npy. The other one
unpickles the motion for each sample, which is most of its time. A small batch is 32 windows of the
emotion alone, 15 kB, and its time includes the gather.
"""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import Dataset

import featurecache as fc
from benchmarks import feeds
from benchmarks.harness import Bench, Figure, Row, speedup, timed
from rig.workload import BATCH_SIZE, Workload

STEP_SECONDS = 0.030
EPOCH_STEPS = feeds.JOB_CLIPS // feeds.JOB_RANKS // BATCH_SIZE
MOST_WORKERS = 48
SMALL_BATCH_SIZE = 32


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
    return Row(measure, 100 * waited / (waited + stepping), figures, unit="%", at_most=0.3)


def small_batch(bench: Bench, files: Workload) -> Row:
    """Whole epochs with no step, so that nothing is hidden in the background."""
    loader = fc.Loader({"emotion": feeds.job_fields(files)["emotion"]}, SMALL_BATCH_SIZE)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    paces = [feeds.pace(batches, 0.1, len(loader)) for _ in range(bench.rounds(7))]
    wall, cpu = map(statistics.median, zip(*paces, strict=True))
    return Row("time for a small batch", wall * 1e6, {"CPU": Figure(cpu, "s")}, " us", at_most=60)


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    files, daemon = bench.hot_workload()
    seconds = 0.3 if bench.quick else 1

    cpus = len(os.sched_getaffinity(0))
    counts = {min(count, MOST_WORKERS) for count in (0, cpus // 2, cpus, 2 * cpus)}
    counts = sorted({cpus} if bench.quick else counts)
    npy = bench.directory()

    def data_loaders(name: str, dataset: Dataset[Any]) -> dict[str, feeds.Pace]:
        return {
            f"{name}, {count} workers": feeds.pace(
                feeds.data_loader(dataset, files, count), seconds, burst=max(count, 1)
            )
            for count in counts
        }

    alike = {
        **data_loaders("open maps", feeds.NpyFiles(files, npy, keeps_open=True)),
        **data_loaders("new maps", feeds.NpyFiles(files, npy, keeps_open=False)),
    }
    pickled = data_loaders("pickles", feeds.MappedFiles(files))
    paces = {
        "preload": feeds.pace(feeds.preload(files), seconds),
        "big tensor": feeds.pace(feeds.big_tensor(files), seconds),
        **alike,
        **pickled,
    }
    close = {
        "Loader": feeds.loader(files),
        "bare gather": feeds.bare_gather(files, files.count),
        "the same clips": feeds.bare_gather(files, feeds.JOB_CLIPS),
    }
    turns: dict[str, list[feeds.Pace]] = {name: [] for name in close}
    for _ in range(bench.rounds(7)):
        for name, batches in close.items():
            # A burst of an epoch: it drains what was made ahead, and each turn has its boundaries.
            turns[name].append(
                feeds.pace(batches, 0.35, EPOCH_STEPS, lambda: [os.getpid(), daemon.process.pid])
            )
    for name, taken in turns.items():
        paces[name] = feeds.Pace(*map(statistics.median, zip(*taken, strict=True)))

    wall = {name: pace.wall for name, pace in paces.items()}
    cpu = {name: pace.cpu for name, pace in paces.items()}
    yield speedup("batches a second, over a DataLoader of .npy", wall, "Loader", *alike)
    yield speedup("over a DataLoader that unpickles", wall, "Loader", *pickled, at_least=15)
    yield speedup("over bare gather", wall, "Loader", "bare gather", at_least=0.8)
    yield speedup("over bare gather of its 28,000 clips", wall, "Loader", "the same clips")
    yield speedup("over preload", wall, "Loader", "preload")
    yield speedup("over one big tensor", wall, "Loader", "big tensor")
    yield speedup("less CPU time than a DataLoader of .npy", cpu, "Loader", *alike)
    yield speedup("than a DataLoader that unpickles", cpu, "Loader", *pickled, at_least=15)
    yield small_batch(bench, files)

    steps = (1 if bench.quick else 5) * EPOCH_STEPS + 1
    yield waiting("waiting, beside a 30 ms step", feeds.loader(files), time.sleep, steps)
    yield waiting("waiting, if the step holds the GIL", feeds.loader(files), hold_the_gil, steps)
