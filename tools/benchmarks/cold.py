"""Data that is not cached yet, or does not fit, on NFS"""

from __future__ import annotations

import os
import statistics
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row, timed
from benchmarks.reads import windows_of
from benchmarks.warm import ROUND_TRIP_MS
from rig import workload
from rig.daemon import Daemon
from rig.workload import AUDIO_WIDTH, BATCH_SIZE, FRAMES, WINDOW, Workload

WINDOW_BYTES = WINDOW * AUDIO_WIDTH * 2
EPOCHS = 10


def lru_hits(trace: Sequence[int], room: int) -> list[bool]:
    cache: OrderedDict[int, None] = OrderedDict()
    hits = []
    for clip in trace:
        hits.append(clip in cache)
        cache[clip] = None
        cache.move_to_end(clip)
        if len(cache) > room:
            cache.popitem(last=False)
    return hits


def settle(daemon: Daemon) -> None:
    """Waits for the background fill to end."""
    before = None
    while (now := daemon.status()["source_bytes"]) != before:
        before = now
        time.sleep(0.5)


def half_fits(bench: Bench, files: Workload) -> Row:
    size = sum(path.stat().st_size for path in files.audio)
    source = f"{files.root}={bench.nfs(files.root).url}"
    daemon = bench.daemon("--source", source, "--capacity", size // 2)
    loader = fc.Loader({"audio": fc.Window(fc.Clips(files.audio), WINDOW)}, 16, framework="numpy")

    def epoch() -> list[int]:
        return [index for batch in loader for index in batch["index"].tolist()]

    def hits() -> float:
        return loader.stats()["hit_rate"] * loader.stats()["batches"]

    trace = epoch()
    settle(daemon)
    first = hits()
    for _ in range(EPOCHS):
        trace += epoch()
    rate = 100 * (hits() - first) / (EPOCHS * len(loader))
    lru = 100 * statistics.mean(lru_hits(trace, files.count // 2)[files.count :])
    loader.close()
    figures = {"LRU on the same trace": Figure(lru, "%")}
    return Row("hit rate after the first epoch, when half fits", rate, figures, "%", at_least=45)


def uncacheable_window(bench: Bench) -> Row:
    files = bench.workload()
    link = bench.nfs(files.root)
    bench.daemon("--source", f"{files.root}={link.url}", "--capacity", "16M")
    windows, count = windows_of(files.audio), 100
    before = link.bytes
    for _ in range(count):
        path, rows = next(windows)
        fc.open(path)[rows]
    fetched = (link.bytes - before) / count
    figures = {"sent by the server": Figure(fetched, "B"), "window": Figure(WINDOW_BYTES, "B")}
    return Row(
        "bytes for a window of a file too large to cache",
        fetched / WINDOW_BYTES,
        figures,
        at_most=1.2,
    )


def first_batch(bench: Bench, files: Workload, frames: int) -> Row:
    """Every window is in a file of its own. The same bytes are warmed in two shapes."""
    many = workload.generate(files.root / "many", [WINDOW] * BATCH_SIZE)
    one = workload.generate(files.root / "one", [WINDOW * BATCH_SIZE])
    source = f"{files.root}={bench.nfs(files.root, ROUND_TRIP_MS).url}"
    start = np.random.default_rng(0).integers(frames - WINDOW + 1, size=BATCH_SIZE)

    def from_cold(action: Callable[[], object]) -> float:
        with Daemon(bench.directory(), "--source", source, "--capacity", 2 * files.size) as daemon:
            os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
            fc.warm(files.emotion[0])  # connects, to the daemon and to the server
            return timed(action)

    actions: dict[str, Callable[[], object]] = {
        "first batch": lambda: fc.Clips(files.audio).gather(np.arange(BATCH_SIZE), start, WINDOW),
        "warm 128 files": lambda: fc.warm(many.audio[0].parent),
        "warm one file": lambda: fc.warm(one.audio[0]),
    }
    rounds = [list(map(from_cold, actions.values())) for _ in range(bench.rounds(7))]
    seconds = list(map(statistics.median, zip(*rounds, strict=True)))
    figures = {name: Figure(value, "s") for name, value in zip(actions, seconds, strict=True)}
    ratio = seconds[0] / min(seconds[1:])
    return Row("first batch 5 ms away, against warming its bytes", ratio, figures, at_most=3)


def run(bench: Bench) -> Iterator[Row]:
    yield uncacheable_window(bench)
    frames = FRAMES // (16 if bench.quick else 4)
    files = workload.generate(bench.directory(), [frames] * BATCH_SIZE)
    os.sync()
    yield first_batch(bench, files, frames)
    yield half_fits(bench, files)
