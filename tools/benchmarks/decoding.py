"""Decoders: gzip HDF5, FLAC and a projection

The HDF5 files hold 12 of the workload's clips, in gzip chunks of 16 rows. The 48 FLAC files have
30 s at 16 kHz, and a window is 1 s. The peer DataLoader keeps its files open, reads only a window,
and runs with the best of 0 workers and one for each CPU. The first epoch has one worker, beside
the decoder alone on files in the page cache.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader

import featurecache as fc
from benchmarks import feeds
from benchmarks.harness import Bench, Figure, Row, speedup, timed
from rig.daemon import eventually
from rig.workload import AUDIO_WIDTH, BATCH_SIZE, WINDOW, backdate

SAMPLE_RATE = 16_000
PROJECTED_WIDTH = 1024


class Hdf5:
    name, window = "gzip HDF5", WINDOW

    @staticmethod
    def arrays(bench: Bench) -> Iterator[Any]:
        return map(np.load, bench.workload().audio[: 2 if bench.quick else 12])

    @staticmethod
    def write(path: Path, array: Any) -> None:
        with h5py.File(path, "w") as h5:
            h5.create_dataset("x", data=array, chunks=(16, AUDIO_WIDTH), compression=1)

    @staticmethod
    def decode(file: Any) -> Any:
        return h5py.File(file)["x"][:]

    @staticmethod
    def open(path: Path) -> Callable[[int], Any]:
        rows = h5py.File(path)["x"]
        return lambda start: rows[start : start + WINDOW]


class Flac:
    name, window = "FLAC", SAMPLE_RATE

    @staticmethod
    def arrays(bench: Bench) -> Iterator[Any]:
        seconds = np.arange(30 * SAMPLE_RATE) / SAMPLE_RATE
        for n in range(4 if bench.quick else 48):
            noise = np.random.default_rng(n).normal(0, 300, len(seconds))
            yield (5000 * np.sin(2 * np.pi * (200 + n) * seconds) + noise).astype("i2")

    @staticmethod
    def write(path: Path, array: Any) -> None:
        soundfile.write(path, array, SAMPLE_RATE, format="FLAC")

    @staticmethod
    def decode(file: Any) -> Any:
        return soundfile.read(file, dtype="int16")[0]

    @staticmethod
    def open(path: Path) -> Callable[[int], Any]:
        sound = soundfile.SoundFile(path)
        return lambda start: (sound.seek(start), sound.read(SAMPLE_RATE, "int16"))[1]


class OpenFiles:
    def __init__(self, kind: Any, paths: list[Path], length: int) -> None:
        self._open, self._paths = functools.cache(kind.open), paths
        self._starts = length - kind.window + 1

    def __getitem__(self, index: int) -> Any:
        return self._open(self._paths[index])(int(torch.randint(self._starts, ())))


def endless(clips: fc.Clips, window: int) -> fc.Loader:
    return fc.Loader({"x": fc.Window(clips, window)}, BATCH_SIZE, epoch_size=10**9, threads=1)


def counted(decode: Callable[[Any], Any], calls: list[str]) -> fc.Decoder:
    return fc.Decoder(lambda file: calls.append(file.name) or decode(file), version=repr(decode))


def one_format(bench: Bench, kind: Any) -> Iterator[Row]:
    top = bench.directory()
    paths = []
    for number, array in enumerate(kind.arrays(bench)):
        paths.append(top / f"{number:02}.coded")
        kind.write(paths[-1], array)
        np.save(paths[-1].with_suffix(".npy"), array)
    for path in top.iterdir():
        backdate(path)
    os.sync()
    daemon = bench.daemon("--source", top, "--capacity", "2G")

    def epoch(check: bool = True) -> list[str]:
        """Returns the files that were decoded."""
        calls: list[str] = []
        decoder = fc.Decoder(counted(kind.decode, calls), check=check)
        list(fc.Loader({"x": fc.Window(fc.Clips(paths, decode=decoder), kind.window)}, BATCH_SIZE))
        return calls

    def decode_alone() -> None:
        for path in paths:
            with open(path, "rb") as file:
                kind.decode(file)

    turns = []
    for _ in range(bench.rounds(5)):
        fc.evict(all=True)
        turns.append((timed(lambda: epoch(check=False)), timed(decode_alone)))
    seconds = dict(zip(["first epoch", "decoder alone"], np.median(turns, 0).tolist(), strict=True))
    figures = {name: Figure(value, "s") for name, value in seconds.items()}
    ratio = seconds["first epoch"] / seconds["decoder alone"]
    yield Row(f"{kind.name}: first epoch, against the decoder", ratio, figures, at_most=1.2)

    daemon.flags += ["--disk", str(bench.directory()), "--disk-reserve", "0"]
    daemon.stop()
    daemon.start()
    yield Row("  decodes in a first run", len(epoch()), {}, "", at_most=len(paths) + 1)
    yield Row("  in a second run", len(epoch()), {}, "", at_most=1)
    eventually(lambda: daemon.status()["disk"]["files"] >= len(paths))
    daemon.stop()
    daemon.start()
    yield Row("  after a restart with only the disk tier", len(epoch()), {}, "", at_most=1)

    plain = fc.Clips(top / "*.npy")
    plain.warm()
    os.sync()
    decoded = fc.Clips(paths, decode=fc.Decoder(counted(kind.decode, [])))
    decoded.warm()
    ways = {"decoded": decoded, ".npy": plain}
    runners = {name: iter(endless(clips, kind.window)).__next__ for name, clips in ways.items()}
    seconds = bench.race(runners, rounds=15, calls=100)
    peers = {}
    for workers in (0, len(os.sched_getaffinity(0))):
        loader = DataLoader(
            OpenFiles(kind, paths, len(plain[0])),
            BATCH_SIZE,
            sampler=itertools.cycle(np.random.default_rng(0).integers(len(paths), size=999)),
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
        )
        peers[f"{workers} workers"] = feeds.pace(iter(loader), 0.3 if bench.quick else 2, 2).wall
    yield speedup(
        "  batches a second, over a DataLoader", seconds | peers, "decoded", *peers, at_least=20
    )
    figures = {name: Figure(value, "s") for name, value in seconds.items()}
    yield Row("  time against .npy", seconds["decoded"] / seconds[".npy"], figures, at_most=1.1)


def project(matrix: Any, file: Any) -> Any:
    return (torch.from_numpy(np.load(file)).float() @ matrix).half()


def projection(bench: Bench) -> Iterator[Row]:
    files = bench.workload()
    size = sum(path.stat().st_size for path in files.audio)

    def pace(clips: fc.Clips) -> tuple[float, float]:
        """Seconds for a batch, and the hit rate."""
        loader = endless(clips, WINDOW)
        seconds = feeds.pace(iter(loader), 0.3 if bench.quick else 2, 10).wall
        loader.close()
        return seconds, loader.stats()["hit_rate"]

    daemon = bench.daemon("--source", files.root, "--capacity", size // 5)
    matrix = torch.randn(AUDIO_WIDTH, PROJECTED_WIDTH) / AUDIO_WIDTH**0.5
    small = fc.Clips(files.audio, decode=functools.partial(project, matrix))
    small.warm()
    seconds = {}
    seconds["projected"], hit_rate = pace(small)
    yield Row(
        "projected, in a fifth of the source's size: hits", 100 * hit_rate, {}, "%", at_least=100
    )
    fc.evict(all=True)
    seconds["full width, same cache"] = pace(fc.Clips(files.audio))[0]
    yield speedup("  batches a second, over the full width", seconds, *seconds, at_least=7)

    daemon.flags[-1] = str(2 * size)
    daemon.stop()
    daemon.start()
    fc.warm(files.audio)
    seconds["full width, all cached"] = pace(fc.Clips(files.audio))[0]
    yield speedup(
        "  over the full width when that fits",
        seconds,
        "projected",
        "full width, all cached",
        at_least=7,
    )


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    for kind in (Hdf5, Flac):
        yield from one_format(bench, kind)
    yield from projection(bench)
