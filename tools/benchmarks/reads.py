"""Opening one cached file and taking 15 rows"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import featurecache as fc
from benchmarks.harness import Bench, Row, speedup
from rig.workload import FRAMES, WINDOW


def windows_of(paths: Sequence[Path]) -> Iterator[tuple[str, slice]]:
    """Random ones for ever, drawn beforehand."""
    random = np.random.default_rng(0)
    index = random.integers(len(paths), size=4096).tolist()
    start = random.integers(FRAMES - WINDOW + 1, size=4096).tolist()
    pairs = zip(index, start, strict=True)
    return itertools.cycle([(str(paths[i]), slice(s, s + WINDOW)) for i, s in pairs])


def run(bench: Bench) -> Iterator[Row]:
    files, _ = bench.hot_workload()
    audio, motion = windows_of(files.audio), windows_of(files.motion)

    def open_audio() -> Any:
        path, rows = next(audio)
        return fc.open(path)[rows]

    def map_audio() -> Any:
        path, rows = next(audio)
        return np.load(path, mmap_mode="r")[rows]

    def open_motion() -> Any:
        path, rows = next(motion)
        return fc.open(path, "motion/exp")[rows]

    def unpickle_motion() -> Any:
        path, rows = next(motion)
        with open(path, "rb") as file:
            return pickle.load(file)["motion"][rows]

    seconds = bench.race({"fc.open": open_audio, "np.load": map_audio}, rounds=21, calls=500)
    yield speedup('of a .npy, over mmap_mode="r"', seconds, "fc.open", "np.load", at_least=15)

    seconds = bench.race({"fc.open": open_motion, "pickle.load": unpickle_motion}, 21, calls=20)
    yield speedup("of a motion pickle", seconds, "fc.open", "pickle.load", at_least=1000)
