"""RAM for 8 ranks that share decoded clips

Each rank reads its share of two epochs. The figure is how much the summed PSS grows from 8 clips to
24, divided by the size of those 16, so interpreters and buffers cancel out. MONAI runs with its
defaults, and with the shared list that its documentation advises for several ranks. With
`datasets`, the first rank maps before the others, as its documentation advises.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row
from benchmarks.host import pss
from rig.build import BUILD
from rig.workload import AUDIO_WIDTH, FRAMES

RANKS = 8

_kept: list[Any] = []


def decode(file: Any) -> Any:
    return np.load(file)[::-1].copy()


def with_featurecache(paths: list[Path], shared: Any) -> Any:
    return fc.Clips(paths, decode=decode)


def with_monai(paths: list[Path], shared: Any) -> Any:
    from monai.data import CacheDataset
    from monai.transforms import Lambda

    transform = Lambda(decode, track_meta=False)
    return CacheDataset(paths, transform, progress=False, runtime_cache=shared)


def with_datasets(paths: list[Path], shared: Path) -> Any:
    import datasets

    datasets.disable_progress_bars()
    rows = datasets.Dataset.from_dict({"path": list(map(str, paths))}).map(
        lambda row: {"x": decode(row["path"]).ravel()},
        cache_file_name=str(shared / f"{len(paths)}.arrow"),
        writer_batch_size=1,
    )
    return rows.with_format("arrow")["x"]


def read_share(make: Any, paths: list[Path], shared: Any, rank: int) -> int:
    """The dataset stays alive, so that what it holds is counted. Returns the rank's pid."""
    _kept[:] = [make(paths, shared)]
    for epoch in range(2):
        for index in np.random.default_rng(epoch).permutation(len(paths))[rank::RANKS].tolist():
            item = _kept[0][index]
            np.asarray(getattr(item, "values", item)).ravel()[::1024].copy()
    del item
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return os.getpid()


def copies(make: Any, lists: list[list[Path]], shared: Any, helpers: list[int]) -> float:
    """`shared` makes what the ranks share for a list of clips. `helpers` are other processes."""
    totals = []
    with contextlib.ExitStack() as stack:
        fork = multiprocessing.get_context("fork")
        ranks = [stack.enter_context(ProcessPoolExecutor(1, fork)) for _ in range(RANKS)]
        for paths in lists:
            arguments = make, paths, shared(paths)
            first = ranks[0].submit(read_share, *arguments, 0).result()
            others = [ranks[n].submit(read_share, *arguments, n) for n in range(1, RANKS)]
            totals.append(pss([*helpers, first, *(future.result() for future in others)]))
    return (totals[1] - totals[0]) / ((len(lists[1]) - len(lists[0])) * FRAMES * AUDIO_WIDTH * 2)


def run(bench: Bench) -> Iterator[Row]:
    files = bench.workload()
    names = bench.directory()
    paths = [names / f"{n:02}.npy" for n in range(10 if bench.quick else 24)]
    for path, source in zip(paths, files.audio * 2, strict=False):
        path.write_bytes(source.read_bytes())
        os.utime(path, (0, 0))
    lists = [paths[:RANKS], paths]
    daemon = bench.daemon("--source", names, "--capacity", "2G")
    ours = copies(with_featurecache, lists, lambda _: None, [daemon.process.pid])

    sys.path.append(str(BUILD / "peers" / "monai"))
    import datasets  # noqa: F401 (once, before the ranks are forked)
    import monai  # noqa: F401

    manager = bench.stack.enter_context(multiprocessing.get_context("fork").Manager())
    cache = manager.list()

    def shared_list(paths: list[Path]) -> Any:
        cache.extend([None] * (len(paths) - len(cache)))
        return cache

    server = [child.pid for child in multiprocessing.active_children()]
    peers = {
        "MONAI": copies(with_monai, lists, lambda _: False, []),
        "MONAI with a shared list": copies(with_monai, lists, shared_list, server),
        "datasets.map": copies(with_datasets, lists, lambda _: names, []),
    }
    figures = {name: Figure(value, "copies") for name, value in peers.items()}
    yield Row("copies of the results", ours, figures, at_most=1.05)
