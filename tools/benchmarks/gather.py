"""128 x 15 x 9216 float16 from cached clips, on one thread"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row, speedup
from benchmarks.shape_peers import bare_library
from rig.workload import AUDIO_WIDTH, BATCH_SIZE, FRAMES, WINDOW, Workload

Integers = NDArray[np.int64]
Method = Callable[[Integers, Integers], Any]
SHAPE = (BATCH_SIZE, WINDOW, AUDIO_WIDTH)


def methods(files: Workload, dtype: str) -> dict[str, Method]:
    """Each returns the windows at `index` and `start`, as `dtype`."""
    paths = [str(path) for path in files.audio]
    clips = fc.Clips(paths)
    # Plain ndarrays slice faster than np.memmap does.
    maps = [np.asarray(np.load(path, mmap_mode="c")) for path in paths]
    tensors = [torch.from_numpy(array) for array in maps]
    big = torch.from_numpy(np.concatenate(maps))
    # NumPy's memory is on huge pages where PyTorch's is not, so the peers get NumPy's.
    narrow = torch.from_numpy(np.zeros(SHAPE, np.float16))
    out = narrow if dtype == "float16" else torch.from_numpy(np.zeros(SHAPE, dtype))
    slots, steps = list(out), np.arange(WINDOW)

    def gather(index: Integers, start: Integers) -> Any:
        return clips.gather(index, start, WINDOW, dtype=dtype, threads=1)[0]

    def mmap_per_sample(index: Integers, start: Integers) -> Any:
        pairs = zip(index, start, strict=True)
        windows = [np.load(paths[i], mmap_mode="r")[s : s + WINDOW].copy() for i, s in pairs]
        return torch.stack([torch.from_numpy(window) for window in windows]).to(out.dtype)

    def maps_kept_open(index: Integers, start: Integers) -> Any:
        for slot, i, s in zip(slots, index.tolist(), start.tolist(), strict=True):
            slot.copy_(tensors[i][s : s + WINDOW])
        return out

    def index_select(index: Integers, start: Integers) -> Any:
        rows = torch.from_numpy(((index * FRAMES + start)[:, None] + steps).ravel())
        torch.index_select(big, 0, rows, out=narrow.view(-1, AUDIO_WIDTH))
        return out if out is narrow else out.copy_(narrow)

    return {
        "gather": gather,
        "mmap per sample": mmap_per_sample,
        "maps kept open": maps_kept_open,
        "index_select(out=)": index_select,
    }


def bare_loop(files: Workload) -> Method:
    """It reads the shared copy too, into a buffer that gather has made."""
    function = bare_library().bare_gather
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t]
    views = [fc.open(path)[:] for path in files.audio]
    addresses = np.array([view.ctypes.data for view in views])
    out, _ = fc.Clips(files.audio).gather([0] * BATCH_SIZE, [0] * BATCH_SIZE, WINDOW)

    def loop(index: Integers, start: Integers) -> Any:
        windows = addresses[index] + start * views[0].strides[0]
        function(out.ctypes.data, windows.ctypes.data, BATCH_SIZE, out[0].nbytes)
        return out

    return loop


def race(bench: Bench, files: Workload, runners: dict[str, Method]) -> dict[str, float]:
    """Checks that they agree, and then times each on windows of its own."""
    random = np.random.default_rng(0)

    def draw() -> tuple[Integers, Integers]:
        index = random.integers(files.count, size=BATCH_SIZE)
        return index, random.integers(FRAMES - WINDOW + 1, size=BATCH_SIZE)

    def on_new_windows(method: Method) -> None:
        method(*draw())

    sample = draw()
    expected = np.array(runners["gather"](*sample))
    for name, method in runners.items():
        if not np.array_equal(np.asarray(method(*sample)), expected):
            raise AssertionError(f"{name} and gather disagree")
    return bench.race(
        {name: functools.partial(on_new_windows, method) for name, method in runners.items()},
        rounds=21,
        calls=3,
    )


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    files, _ = bench.hot_workload()
    for dtype in ("float16", "float32"):
        seconds = race(bench, files, methods(files, dtype))
        yield speedup(
            f"as {dtype}, over mmap per sample", seconds, "gather", "mmap per sample", at_least=15
        )
        peers = ["index_select(out=)", "maps kept open"]
        yield speedup(f"as {dtype}, over the best by hand", seconds, "gather", *peers, at_least=1.5)

    runners = {"gather": methods(files, "float16")["gather"], "bare loop": bare_loop(files)}
    seconds = race(bench, files, runners)
    yield Row(
        "time against a bare streaming-store loop",
        seconds["gather"] / seconds["bare loop"],
        {name: Figure(value, "s") for name, value in seconds.items()},
        at_most=1.1,
    )
