"""Ways to feed one rank with audio, motion and emotion. Each yields batches for ever."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

import featurecache as fc
from benchmarks.host import cpu_seconds
from rig.workload import BATCH_SIZE, CONTEXT, FRAMES, MOTION_KEYS, PREDICTED, WINDOW, Workload

Batches = Iterator[dict[str, torch.Tensor]]
Sample = dict[str, NDArray[Any]]

# The real job: each of 8 ranks takes 28 steps to an epoch.
JOB_CLIPS = 28_000
JOB_RANKS = 8


def draws(files: Workload) -> Iterator[list[tuple[int, int]]]:
    """A batch's clips and first rows."""
    random = np.random.default_rng(os.getpid())
    while True:
        pairs = random.integers((files.count, FRAMES - WINDOW + 1), size=(BATCH_SIZE, 2))
        yield list(map(tuple, pairs.tolist()))


def unpickle_motion(path: Path, rows: slice) -> NDArray[Any]:
    with path.open("rb") as file:
        frames = pickle.load(file)["motion"][rows]
    keys = [key.removeprefix("motion/") for key in MOTION_KEYS]
    return np.stack([np.concatenate([frame[key].ravel() for key in keys]) for frame in frames])


class MappedFiles(Dataset[Sample]):
    def __init__(self, files: Workload) -> None:
        self.paths = list(zip(files.audio, files.motion, files.emotion, strict=True))

    def __getitem__(self, sample: tuple[int, int]) -> Sample:
        audio, motion, emotion = self.paths[sample[0]]
        rows = slice(sample[1], sample[1] + WINDOW)
        return {
            "audio": np.array(np.load(audio, mmap_mode="r")[rows]),
            "motion": unpickle_motion(motion, rows),
            "emotion": np.array(np.load(emotion, mmap_mode="r")[rows]),
        }


class CachedFiles(MappedFiles):
    """The same Dataset, ported line by line."""

    def __getitem__(self, sample: tuple[int, int]) -> Sample:
        audio, motion, emotion = self.paths[sample[0]]
        rows = slice(sample[1], sample[1] + WINDOW)
        parts = [fc.open(motion, key)[rows].reshape(WINDOW, -1) for key in MOTION_KEYS]
        return {
            "audio": np.array(fc.open(audio)[rows]),
            "motion": np.concatenate(parts, axis=1),
            "emotion": np.array(fc.open(emotion)[rows]),
        }


class NpyFiles(Dataset[dict[str, torch.Tensor]]):
    """The same samples with nothing to unpickle: the motion is first saved under `directory`.

    A sample is views of maps, so the collation is the only copy. Keeping the maps open is faster,
    but takes an fd and a mapping for each file.
    """

    def __init__(self, files: Workload, directory: Path, keeps_open: bool) -> None:
        motion = [directory / f"{path.stem}.npy" for path in files.motion]
        for source, path in zip(files.motion, motion, strict=True):
            if not path.exists():
                np.save(path, unpickle_motion(source, slice(None)))
        self.paths = {"audio": files.audio, "motion": motion, "emotion": files.emotion}
        self.open = functools.cache(_mapped) if keeps_open else _mapped

    def __getitem__(self, sample: tuple[int, int]) -> dict[str, torch.Tensor]:
        clip, start = sample
        return {
            name: self.open(paths[clip])[start : start + WINDOW]
            for name, paths in self.paths.items()
        }


def _mapped(path: Path) -> torch.Tensor:
    return torch.from_numpy(np.load(path, mmap_mode="c"))


def data_loader(
    dataset: Dataset[Any], files: Workload, workers: int, pin_memory: bool = False
) -> Batches:
    yield from DataLoader(
        dataset,
        batch_sampler=draws(files),
        num_workers=workers,
        pin_memory=pin_memory,
        multiprocessing_context="fork" if workers else None,
    )


def mmap_data_loader(files: Workload, workers: int) -> Batches:
    return data_loader(MappedFiles(files), files, workers)


def cached_data_loader(files: Workload, workers: int) -> Batches:
    return data_loader(CachedFiles(files), files, workers)


def _load_everything(
    files: Workload, mmap_mode: Literal["c"] | None = None
) -> dict[str, list[torch.Tensor]]:
    arrays = {
        "audio": [np.load(path, mmap_mode) for path in files.audio],
        "motion": [unpickle_motion(path, slice(None)) for path in files.motion],
        "emotion": [np.load(path) for path in files.emotion],
    }
    return {name: list(map(torch.from_numpy, clips)) for name, clips in arrays.items()}


def preload(files: Workload) -> Batches:
    fields = _load_everything(files)
    for samples in draws(files):
        yield {
            name: torch.stack([clips[i][s : s + WINDOW] for i, s in samples])
            for name, clips in fields.items()
        }


def big_tensor(files: Workload) -> Batches:
    # From maps, so that it never holds a second copy.
    fields = {name: torch.cat(clips) for name, clips in _load_everything(files, "c").items()}
    for samples in draws(files):
        rows = torch.tensor([i * FRAMES + s for i, s in samples])[:, None] + torch.arange(WINDOW)
        yield {name: tensor[rows] for name, tensor in fields.items()}


def job_clips(files: Workload, count: int = JOB_CLIPS) -> dict[str, fc.Clips]:
    """Each file is listed many times over, so that epochs are as long as the real job's."""

    def repeated(paths: Sequence[Path]) -> list[str]:
        return list(itertools.islice(itertools.cycle(map(str, paths)), count))

    return {
        "audio": fc.Clips(repeated(files.audio)),
        "motion": fc.Clips(repeated(files.motion), MOTION_KEYS),
        "emotion": fc.Clips(repeated(files.emotion)),
    }


def job_fields(files: Workload) -> dict[str, fc.Window]:
    return {
        name: fc.Window(clips, PREDICTED, before=CONTEXT)
        for name, clips in job_clips(files).items()
    }


def loader(files: Workload, rank: int = 0) -> Batches:
    fields = job_fields(files)
    epochs = fc.Loader(
        fields, BATCH_SIZE, rank=rank, world_size=JOB_RANKS, drop_last=True, threads=1
    )
    while True:
        yield from epochs


def bare_gather(files: Workload, count: int) -> Batches:
    """Of `count` clips. With few, a batch has few files to look up, and the CPU has them cached."""
    fields = job_clips(files, count)
    limits = [[count], [FRAMES - WINDOW + 1]]
    samples = list(np.random.default_rng(0).integers(limits, size=(256, 2, BATCH_SIZE)))
    for index, start in itertools.cycle(samples):
        yield {
            name: clips.gather(index, start, WINDOW, framework="torch", threads=1)[0]
            for name, clips in fields.items()
        }


def own_processes() -> list[int]:
    """This one and its DataLoader workers."""
    return [os.getpid(), *(child.pid for child in multiprocessing.active_children() if child.pid)]


class Pace(NamedTuple):
    """Seconds for each batch."""

    wall: float
    cpu: float


def pace(
    batches: Batches,
    seconds: float,
    burst: int = 1,
    pids: Callable[[], list[int]] = own_processes,
) -> Pace:
    """Workers deliver together, so it counts whole bursts, after one that starts them."""

    def take_burst() -> None:
        for _ in range(burst):
            next(batches)

    take_burst()
    count, cpu, began = 0, cpu_seconds(pids()), time.perf_counter()
    while count < 2 * burst or time.perf_counter() - began < seconds:
        take_burst()
        count += burst
    return Pace((time.perf_counter() - began) / count, (cpu_seconds(pids()) - cpu) / count)
