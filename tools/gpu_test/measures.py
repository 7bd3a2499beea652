"""Step time and copy rate, for the batches of the `loader` benchmark, all in RAM."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import featurecache as fc
from benchmarks import feeds
from benchmarks.harness import Figure, Row, speedup
from gpu_test.checks import busy
from rig.workload import BATCH_SIZE, Workload

STEP_SECONDS = (0.010, 0.030)
MOST_WORKERS = 12


def seconds_a_step(batches: feeds.Batches, step: float, steps: int, syncs: bool) -> float:
    """With `syncs`, the loop waits for each step, as one that prints its loss does."""

    def run(count: int) -> None:
        for batch in itertools.islice(batches, count):
            for tensor in batch.values():
                tensor.to("cuda", non_blocking=True)
            busy(step)
            if syncs:
                torch.cuda.current_stream().synchronize()
        torch.cuda.synchronize()

    run(steps // 2)  # which uses up what was made ahead
    began = time.perf_counter()
    run(steps)
    return (time.perf_counter() - began) / steps


def run(files: Workload, scratch: Path, steps: int) -> Iterator[Row]:
    workers = max(min(len(os.sched_getaffinity(0)) - 2, MOST_WORKERS), 1)
    dataset = feeds.NpyFiles(files, scratch, keeps_open=True)
    peers = {
        f"pinned DataLoader, {count} workers": feeds.data_loader(dataset, files, count, True)
        for count in sorted({min(workers, 4), workers})
    }
    fields = feeds.job_fields(files)
    loader = fc.Loader(fields, BATCH_SIZE, drop_last=True, device="cuda")
    on_host = fc.Loader(fields, BATCH_SIZE).peek()
    size = sum(tensor.numel() * tensor.element_size() for tensor in on_host.values())
    pinned = {"all": torch.empty(size, dtype=torch.uint8, pin_memory=True)}
    ways = {"Loader": itertools.chain.from_iterable(itertools.repeat(loader)), **peers}

    for step, syncs in itertools.product(STEP_SECONDS, (False, True)):
        timed = {**ways, "step alone": itertools.repeat({})}
        seconds = {name: seconds_a_step(one, step, steps, syncs) for name, one in timed.items()}
        name = f"a {1000 * step:.0f} ms step{' that is waited for' * syncs}"
        figures = {name: Figure(value, "s") for name, value in seconds.items()}
        yield Row(f"{name}, over itself", seconds["Loader"] / seconds["step alone"], figures)

    timed = {**ways, "one pinned buffer": itertools.repeat(pinned)}
    seconds = {name: seconds_a_step(one, 0, steps, False) for name, one in timed.items()}
    rates = {name: Figure(size / value / 1e9, "GB/s") for name, value in seconds.items()}
    yield Row("copy rate, with no step", rates["Loader"].value, rates, " GB/s")
    yield speedup("batches a second, over a pinned DataLoader", seconds, "Loader", *peers)
