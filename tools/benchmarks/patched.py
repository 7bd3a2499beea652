"""Unchanged code under patch(), beside the original functions"""

from __future__ import annotations

import argparse
import functools
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row, speedup
from benchmarks.reads import windows_of
from rig.workload import backdate

Load = Callable[[Any], Any]


def unpickle(load: Load, path: str | Path) -> Any:
    with open(path, "rb") as file:
        return load(file)


def loaders() -> dict[str, Load]:
    """The functions that stand under these names now."""
    return {
        "np.load": np.load,
        "pickle.load": functools.partial(unpickle, pickle.load),
        "torch.load": torch.load,
        "safetensors": safetensors.numpy.load_file,
    }


def small_files(outside: Path, inside: Path) -> dict[str, tuple[str, Path]]:
    """Files of 1 MB that the cache will not serve, each with the name of its loader."""
    array = np.arange(250_000, dtype=np.float32)
    np.save(outside / "a.npy", array)
    (outside / "a.pkl").write_bytes(pickle.dumps(array))
    torch.save(torch.from_numpy(array), outside / "a.pt")
    safetensors.numpy.save_file({"a": array}, outside / "a.safetensors")
    (inside / "code.pkl").write_bytes(pickle.dumps(argparse.Namespace(array=array)))
    backdate(inside / "code.pkl")
    return {
        "np.load": ("np.load", outside / "a.npy"),
        "pickle.load": ("pickle.load", outside / "a.pkl"),
        "torch.load": ("torch.load", outside / "a.pt"),
        "safetensors": ("safetensors", outside / "a.safetensors"),
        "a refused pickle": ("pickle.load", inside / "code.pkl"),
    }


def run(bench: Bench) -> Iterator[Row]:
    files, inside = bench.workload(), bench.directory()
    unserved = small_files(bench.directory(), inside)
    daemon = bench.daemon("--source", bench.root, "--capacity", 2 * files.size)
    daemon.ctl("warm", files.root, inside)
    original = loaders()
    fc.patch(files.root, inside)
    versions = {"patched": loaders(), "original": original}

    def race(name: str, use: Callable[[Load], Any], rounds: int, calls: int) -> dict[str, float]:
        runners = {key: functools.partial(use, loads[name]) for key, loads in versions.items()}
        return bench.race(runners, rounds, calls)

    motion, audio = windows_of(files.motion), windows_of(files.audio)

    def copy_window(load: Load) -> Any:
        path, rows = next(audio)
        return load(path)[rows].copy()  # a lazy map has not read the rows until they are used

    seconds = race("pickle.load", lambda load: load(next(motion)[0]), rounds=21, calls=10)
    yield speedup("pickle.load of a motion file", seconds, "patched", "original", at_least=4)
    seconds = race("np.load", copy_window, rounds=21, calls=10)
    yield speedup("np.load of 28 MB, then 15 rows", seconds, "patched", "original", at_least=15)

    for label, (name, path) in unserved.items():
        seconds = race(name, lambda load, file=str(path): load(file), rounds=201, calls=10)
        yield Row(
            f"falling through, 1 MB: {label}",
            seconds["patched"] / seconds["original"],
            {key: Figure(value, "s") for key, value in seconds.items()},
            at_most=1.05,
        )
