"""Batches by length, prepare, Dataset and every window

The lengths are log-normal with a sigma of 0.5. `prepare` and the step both sleep, which releases
the GIL. The Dataset and the Loader give the batches of the `loader` group. The windows are 1,024
tokens of a cached file, and memory is the peak of what Python and NumPy allocate.
"""

from __future__ import annotations

import itertools
import time
import tracemalloc
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import featurecache as fc
from benchmarks import feeds
from benchmarks.harness import Bench, Figure, Row, timed
from rig.workload import BATCH_SIZE, backdate

STEP_SECONDS = 0.050
TOKENS_IN_A_WINDOW = 1024


def padding(tokens: fc.Array) -> Row:
    lengths = np.random.default_rng(0).lognormal(np.log(110) - 0.5**2 / 2, 0.5, 2000).round()
    fields = {"a": fc.Clips.packed(tokens, lengths.astype(int))}

    def share(**options: int) -> float:
        return 100 * (
            1 - float(lengths.sum()) / sum(b["a"].numel() for b in fc.Loader(fields, **options))
        )

    figures = {"batches of 32": Figure(share(batch_size=32), "%")}
    return Row("padding, with max_rows=4000", share(max_rows=4000), figures, "%", at_most=5)


def overlap(tokens: fc.Array, steps: int) -> Row:
    def slow(batch: Any = None) -> Any:
        time.sleep(STEP_SECONDS)
        return batch

    def step_time(batches: Iterator[Any]) -> float:
        slow(next(batches))
        return timed(lambda: [slow() for _ in itertools.islice(batches, steps)]) / steps

    fields = {"a": fc.Window(fc.Clips([tokens]), TOKENS_IN_A_WINDOW)}
    seconds = {"step alone": step_time(itertools.count())}
    for name in ("prepare", "transform"):
        seconds[name] = step_time(iter(fc.Loader(fields, 64, start="all", **{name: slow})))
    figures = {name: Figure(value, "s") for name, value in seconds.items()}
    ratio = seconds["prepare"] / seconds["step alone"]
    return Row("a 50 ms step beside a 50 ms prepare", ratio, figures, at_most=1.05)


def every_window(tokens: fc.Array) -> Iterator[Row]:
    def first_batch() -> None:
        fields = {"a": fc.Window(fc.Clips([tokens]), TOKENS_IN_A_WINDOW)}
        next(iter(fc.Loader(fields, 64, start="all")))

    count = f"{len(tokens) - TOKENS_IN_A_WINDOW + 1:,} windows"
    yield Row(f"first batch of {count}", timed(first_batch), {}, " s", at_most=1)
    tracemalloc.start()
    first_batch()
    yield Row("memory for it", tracemalloc.get_traced_memory()[1] / 1e6, {}, " MB", at_most=100)
    tracemalloc.stop()


def dataset(bench: Bench) -> Row:
    files, _ = bench.hot_workload()
    data = DataLoader(
        fc.Dataset(feeds.job_fields(files)), BATCH_SIZE, shuffle=True, collate_fn=fc.collate
    )
    ways = {
        "Dataset": itertools.chain.from_iterable(itertools.repeat(data)),
        "Loader": feeds.loader(files),
    }
    # Long turns, so that the few batches which the Loader makes ahead count for little.
    runners = {name: batches.__next__ for name, batches in ways.items()}
    seconds = bench.race(runners, rounds=10, calls=200)
    figures = {name: Figure(value, "s") for name, value in seconds.items()}
    ratio = seconds["Dataset"] / seconds["Loader"]
    return Row("Dataset with no workers, against Loader", ratio, figures, at_most=1.3)


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    path = bench.directory() / "train.bin"
    windows = 10**6 if bench.quick else 10**8
    np.resize(np.arange(50257, dtype="u2"), windows + TOKENS_IN_A_WINDOW - 1).tofile(path)
    backdate(path)
    bench.daemon("--source", path.parent, "--capacity", "1G").ctl("warm", path)
    tokens = fc.open(path, dtype="u2")

    yield from every_window(tokens)
    yield padding(tokens)
    yield overlap(tokens, bench.rounds(60))
    yield dataset(bench)
