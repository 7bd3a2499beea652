"""Files whose contents follow from a seed, and helpers that read them and the counters."""

import os

import numpy as np

import featurecache as fc
from rig.workload import backdate

MIB = 1 << 20
ROW = 1024


def save(path, seed, size=MIB, *, settled=True):
    """Renames a new .npy over `path`. Unless settled, it looks as if it is still being written."""
    array = np.random.default_rng(seed).integers(0, 256, (size // ROW, ROW), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.npy")
    np.save(draft, array)
    if settled:
        backdate(draft)
    draft.rename(path)
    return array


def save_many(directory, count, size=MIB):
    paths = [directory / f"{i:04}.npy" for i in range(count)]
    for path in paths:
        save(path, list(str(path).encode()), size)
    return paths


def read(path):
    """A private copy, which holds nothing in the cache."""
    return np.array(fc.open(path))


def reads_right(paths):
    return all(np.array_equal(read(path), np.load(path)) for path in paths)


def memory(daemon):
    return daemon.status()["memory"]


def fetched(daemon):
    return daemon.status()["source_bytes"]


def resident(daemon):
    """Files in RAM, by the last part of their dataset's name."""
    return {os.path.basename(d["name"]): d["resident_files"] for d in daemon.status()["datasets"]}
