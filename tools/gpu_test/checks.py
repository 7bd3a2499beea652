"""What must hold on a GPU. Each check raises, or returns what it saw.

The system tests run the same checks against a model of CUDA.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import multiprocessing
import time
from collections.abc import Callable, Iterable

import numpy as np
import torch

import featurecache as fc
from rig.workload import Workload

Batch = dict[str, torch.Tensor]

BATCH_SIZE = 8
BATCHES = 24
BUSY_SECONDS = 0.01


def busy(seconds: float) -> None:
    """Occupies the current stream, and returns at once."""
    torch.cuda._sleep(int(seconds * _cycles_a_second()))


@functools.cache
def _cycles_a_second() -> float:
    cycles = 50_000_000
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(cycles)  # which loads the kernel, and raises the clock
    began.record()
    torch.cuda._sleep(cycles)
    ended.record()
    ended.synchronize()
    return cycles / (began.elapsed_time(ended) / 1000)


def _delay_copies(loader: fc.Loader, seconds: float) -> None:
    with torch.cuda.stream(loader._delivery._stream):
        busy(seconds)


def _tripled(batch: Batch) -> Batch:
    return {**batch, "audio": batch["audio"].repeat(1, 3, 1).transpose(1, 2)}


def loaders(files: Workload) -> dict[str, Callable[..., fc.Loader]]:
    """Each takes more of a Loader's arguments. The second's batches vary in size."""
    clips = fc.Clips(files.audio)
    window = {"audio": fc.Window(clips, 10, before=5)}
    widened = {"audio": fc.Window(clips, 10, before=5, dtype="float32")}
    extra = fc.PerSample(lambda index, start: np.array([index, start]))
    make = functools.partial(fc.Loader, batch_size=BATCH_SIZE, epoch_size=BATCH_SIZE * BATCHES)
    return {
        "windows": functools.partial(make, window),
        "whole clips": functools.partial(make, {"audio": clips}, batch_size=2, epoch_size=48),
        "widened": functools.partial(make, widened),
        "prepare": functools.partial(make, window | {"extra": extra}, prepare=_tripled, workers=2),
    }


def compare(found: Iterable[Batch], expected: Iterable[Batch]) -> int:
    """Returns how many batches there were."""
    count = 0
    for count, (batch, on_host) in enumerate(zip(found, expected, strict=True), 1):
        assert list(batch) == list(on_host), f"batch {count} has {list(batch)}"
        for name, tensor in batch.items():
            assert tensor.is_cuda, f"{name} is on {tensor.device}"
            assert tensor.dtype == on_host[name].dtype, f"{name} is {tensor.dtype}"
            assert torch.equal(tensor.cpu(), on_host[name]), f"batch {count} has a wrong {name}"
    return count


def fork_after_making_a_loader(files: Workload) -> str:
    """It must come before anything else that uses CUDA."""
    make = loaders(files)["windows"]
    loader = make(device="cuda")
    loader.set_epoch(0)
    loader.load_state_dict(loader.state_dict())
    assert (len(loader), loader.stats()["batches"]) == (BATCHES, 0)
    assert not torch.cuda.is_initialized(), "making a Loader initialised CUDA"

    def read() -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        compare(loader, make())

    child = multiprocessing.get_context("fork").Process(target=read)
    child.start()
    child.join()
    assert child.exitcode == 0, f"the child ended with {child.exitcode}"
    return "the child read its batches"


def bytes_behind_busy_streams(files: Workload) -> str:
    """Most batches are dropped before the GPU has read them, and the rest are kept."""
    count = 0
    for make, is_on_side in itertools.product(loaders(files).values(), (False, True)):
        loader, found = make(device="cuda"), []
        with torch.cuda.stream(torch.cuda.Stream()) if is_on_side else contextlib.nullcontext():
            for number, batch in enumerate(loader):
                if number < BATCHES // 2:
                    busy(BUSY_SECONDS)
                else:
                    _delay_copies(loader, BUSY_SECONDS)
                is_kept = number % 5 == 0
                found.append(batch if is_kept else {k: one.clone() for k, one in batch.items()})
            loader.close()
            count += compare(found, make())
    return f"{count} batches equal those on the host"


def graph_capture(files: Workload) -> str:
    """In the default mode, while batches are being made, and an old one and a loader are freed."""
    make = loaders(files)["whole clips"]

    def slowly(batch: Batch) -> Batch:
        time.sleep(0.01)
        return batch

    loader, other = make(device="cuda", prepare=slowly, prefetch=4), make(device="cuda")
    held = [next(iter(other))]
    batches, graph = iter(loader), torch.cuda.CUDAGraph()
    first = next(batches)
    static = first["start"].clone()
    static.add(static)  # a kernel cannot be loaded during a capture
    with torch.cuda.graph(graph):
        doubled = static.add(static)
        held.clear()
        other.close()
        loader.stats()
        time.sleep(0.1)

    found = []
    for batch in itertools.chain([first], batches):
        static.copy_(batch["index"])
        graph.replay()
        found.append({**batch, "index": doubled.clone()})
    count = compare(found, ({**batch, "index": 2 * batch["index"]} for batch in make()))
    return f"captured, and replayed on {count} batches"


def bounded_memory(files: Workload) -> str:
    """The loop only queues work, so nothing but the Loader holds it back."""
    seen = []
    for prefetch in (0, 2, 5):
        before = _reset_peak()
        loader = loaders(files)["windows"](device="cuda", prefetch=prefetch)
        for batch in loader:
            busy(BUSY_SECONDS)
            size = sum(one.numel() * one.element_size() + 512 for one in batch.values())
        del batch
        loader.close()
        batches = (torch.cuda.memory_stats()["active_bytes.all.peak"] - before) / size
        # The allocator rounds sizes up.
        assert batches <= 1.1 * (max(prefetch, 1) + 3), f"{batches:.1f} with prefetch={prefetch}"
        seen.append(f"{batches:.1f} batches with prefetch={prefetch}")
    return ", ".join(seen)


def _reset_peak() -> int:
    """Returns the bytes that are in use."""
    torch.cuda.synchronize()
    torch.zeros(1).to("cuda")  # an allocation frees the blocks that streams have finished with
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.memory_stats()["active_bytes.all.peak"]


def wait_seconds(files: Workload, seconds: float = 0.25) -> str:
    """It counts the time for slow copies, and not that for slow steps."""
    shares = []
    for is_copy_slow in (True, False):
        loader = loaders(files)["windows"](device="cuda")
        for _ in loader:
            (functools.partial(_delay_copies, loader) if is_copy_slow else busy)(seconds)
        torch.cuda.synchronize()
        shares.append(loader.stats()["wait_seconds"] / (BATCHES * seconds))
    seen = f"{shares[0]:.0%} of slow copies, {shares[1]:.1%} of slow steps"
    assert 0.6 < shares[0] < 1.4 and -0.01 < shares[1] < 0.3, seen
    return seen


ALL = [
    fork_after_making_a_loader,
    bytes_behind_busy_streams,
    graph_capture,
    bounded_memory,
    wait_seconds,
]
