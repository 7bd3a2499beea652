"""The CUDA path, on a model of a GPU. tools/gpu-test runs some of these checks on a real one."""

import itertools
import os
import random
import threading

import numpy as np
import pytest
import torch
from cuda_model import Gpu
from loading import save_clips

import featurecache as fc
from featurecache._feeding import pinned
from gpu_test import __main__ as gpu_test
from gpu_test import checks
from gpu_test.checks import compare
from rig.daemon import eventually
from rig.workload import generate

EITHER_LATE = pytest.mark.parametrize("gpu", ["copies", "steps"], indirect=True)


@pytest.fixture
def gpu(request, monkeypatch):
    checks._cycles_a_second.cache_clear()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield Gpu(monkeypatch, getattr(request, "param", "both"))
    torch.set_num_threads(threads)


@pytest.fixture
def files(daemon, data):
    files = generate(data, range(20, 100, 10), width=128)
    daemon.ctl("warm", data)
    return files


@pytest.fixture
def make(files):
    return checks.loaders(files)["windows"]


def made_ahead(loader):
    """Lets the background get as far as it can, which is when it might overwrite a buffer."""
    for batch in loader:
        feed = loader._feed
        feed._fill(loader._depth)
        for _, task in list(feed._coming):
            task.succeeded()
        yield batch


@EITHER_LATE
def test_bytes_are_right_behind_busy_streams(gpu, files):
    checks.bytes_behind_busy_streams(files)
    assert gpu.threads == {threading.current_thread()}


@pytest.mark.parametrize("gpu", ["copies", "steps", "random"], indirect=True)
@pytest.mark.parametrize("seed", range(3))
def test_any_use_of_a_loader_gives_the_hosts_batches(gpu, files, seed):
    choose = random.Random(seed).choice
    clips = fc.Clips(files.audio * 6)
    fields = {"whole": clips, "window": fc.Window(clips, 4, before=2, dtype="float32")}
    options = {"max_rows": 200, "prefetch": [0, 1, 3][seed]}
    loader, plain = fc.Loader(fields, device="cuda", **options), fc.Loader(fields, **options)
    streams = [torch.cuda.current_stream(), torch.cuda.Stream()]
    found, expected = [], []

    for epoch in (0, 1, 5, 2):
        loader.set_epoch(epoch)
        plain.set_epoch(epoch)
        batches = made_ahead(loader)
        for on_host in itertools.islice(plain, choose([2, 9, 99])):
            with torch.cuda.stream(choose(streams)):
                if choose(range(5)) == 0:
                    found.append(loader.peek())
                    expected.append(on_host)
                batch = next(batches)
                found.append(choose([batch, {name: one.clone() for name, one in batch.items()}]))
                expected.append(on_host)
        if choose([True, False]):
            loader.close()
    torch.cuda.synchronize()
    compare(found, expected)


def test_a_ring_that_is_freed_is_not_reused_before_its_copies_end(gpu, make):
    loader = make(device="cuda")
    kept = list(made_ahead(loader))
    size = len(gpu.pinned_memory.blocks[0].memory)
    loader.close()
    eventually(lambda: len(gpu.pinned_memory.freed) == len(gpu.pinned_memory.blocks))

    others = [torch.empty(size, dtype=torch.uint8, pin_memory=True).zero_() for _ in range(9)]
    compare(kept, make())
    assert not any(other.any() for other in others)


@pytest.mark.parametrize("kind", ["windows", "widened", "prepare"])
def test_the_ring_is_allocated_once_and_holds_every_later_batch(gpu, files, kind):
    loader = checks.loaders(files)[kind](device="cuda")
    batches = made_ahead(loader)
    for _ in range(3):
        next(batches)
    pageable, buffers = gpu.pageable_bytes, list(gpu.pinned_memory.blocks)

    assert sum(1 for _ in itertools.chain(batches, made_ahead(loader))) == 2 * len(loader) - 3
    assert gpu.pageable_bytes == pageable
    loader.set_epoch(7)
    list(loader)
    assert gpu.pinned_memory.blocks == buffers


def test_the_ring_grows_with_the_batches(gpu, daemon, data):
    clips, _ = save_clips(data / "a", range(10, 1000, 10), width=8)
    compare(*(fc.Loader({"a": clips}, 1, shuffle=False, device=one) for one in ("cuda", "cpu")))
    sizes = sorted({len(block.memory) for block in gpu.pinned_memory.blocks})
    assert sizes == [2**11, 2**12, 2**13, 2**14, 2**15, 2**16]


def test_the_next_copy_is_started_before_the_step(gpu, make):
    batches = made_ahead(make(device="cuda"))
    next(batches)
    tensors = len(next(batches))
    assert gpu.copies - len(gpu.pinned_memory.blocks) == 3 * tensors


def test_a_graph_is_captured_while_batches_are_made(gpu, files):
    checks.graph_capture(files)
    assert gpu.threads == {threading.current_thread()}


def test_a_batch_is_refused_inside_a_capture_and_is_not_lost(gpu, make):
    batches = iter(make(device="cuda"))
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="before"):
        next(batches)
    compare(batches, make())


@EITHER_LATE
def test_a_loop_that_runs_ahead_takes_bounded_memory(gpu, files):
    checks.bounded_memory(files)


def test_keeping_one_entry_does_not_keep_its_batch(gpu, make):
    kept = [batch["index"] for batch in make(device="cuda")]
    assert gpu.device_memory.peak < 8 * next(iter(make()))["audio"].nbytes + 512 * len(kept)


def test_wait_seconds_counts_slow_copies_and_not_slow_steps(gpu, files):
    checks.wait_seconds(files, seconds=1000)


@pytest.mark.parametrize("failing", [{1}, {30}, range(30, 34)])
def test_a_copy_that_runs_out_of_memory_is_tried_again(gpu, make, failing):
    gpu.failing_copies = failing
    batches, found, errors = iter(make(device="cuda")), [], 0
    while len(found) < checks.BATCHES:
        try:
            found.append(next(batches))
        except torch.cuda.OutOfMemoryError:
            errors += 1
    compare(found, make())
    assert errors or failing == {30}  # which may have been a copy ahead


def test_prepare_may_return_any_tensor(gpu, make):
    def prepare(batch):
        image = batch["audio"][:, None].repeat(1, 3, 1, 1)
        return {
            "channels_last": image.contiguous(memory_format=torch.channels_last),
            "strided": batch["audio"][:, ::2],
            "expanded": batch["index"][:, None].expand(-1, 5),
            "bfloat16": batch["audio"].bfloat16(),
            "scalar": batch["start"].sum(),
            "conjugate": (batch["start"] * 1j).conj(),
        }

    found = list(made_ahead(make(device="cuda", prepare=prepare)))
    compare(found, make(prepare=prepare))
    assert found[-1]["channels_last"].raw.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("stored", [torch.bfloat16, torch.float32, torch.int16])
@pytest.mark.parametrize("wanted", [torch.bfloat16, torch.float32])
def test_types_that_numpy_lacks_reach_the_gpu(gpu, daemon, data, stored, wanted):
    torch.save(torch.arange(60).view(20, 3).to(stored), data / "a.pt")
    fields = {"a": fc.Window(fc.Clips(data), 3, dtype=wanted)}
    compare(*(fc.Loader(fields, 2, start="all", device=one) for one in ("cuda", "cpu")))


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_batches_that_were_taken_in_inference_mode_can_be_trained_on(gpu, make, device):
    with torch.inference_mode():
        batches = list(make(device=device, prefetch=0))
    assert not any(getattr(one["audio"], "raw", one["audio"]).is_inference() for one in batches)


def test_files_that_differ_in_dtype_reach_the_gpu(gpu, daemon, data):
    _, arrays = save_clips(data / "a", [9] * 24, dtype="float16")
    np.save(data / "a" / "0015.npy", arrays[15].astype(np.float32))
    fields = {"a": fc.Window(fc.Clips(data / "a"), 3, dtype="float32")}
    compare(fc.Loader(fields, 2, device="cuda"), fc.Loader(fields, 2))


@pytest.mark.parametrize("near", ["one", "others", "hidden"])
def test_pinned_memory_is_allocated_near_the_gpu(gpu, make, monkeypatch, scratch, near):
    allowed, seen = os.sched_getaffinity(0), set()
    monkeypatch.setattr(pinned, "_PCI_DEVICES", scratch)
    if near != "hidden":
        mask = f"{1 << (max(allowed) + (near == 'others')):0256x}"
        (scratch / "0000:dc:00.0").mkdir()
        words = (mask[at : at + 8] for at in range(0, len(mask), 8))
        (scratch / "0000:dc:00.0" / "local_cpus").write_text(",".join(words) + "\n")
    gpu.on_pinning = lambda: seen.update(os.sched_getaffinity(0))
    make(device="cuda").peek()
    assert seen == ({max(allowed)} if near == "one" else allowed)
    assert os.sched_getaffinity(0) == allowed


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_making_a_loader_does_not_call_cuda(gpu, files):
    checks.fork_after_making_a_loader(files)
    assert not gpu.threads


@pytest.mark.filterwarnings(
    "ignore:.*pin_memory", "ignore:.*pair up", "ignore:.*fork:DeprecationWarning"
)
def test_the_gpu_test_runs_to_its_end(gpu, scratch, monkeypatch, capsys):
    monkeypatch.setattr(checks, "ALL", [checks.bounded_memory, lambda files: 1 / 0])
    assert not gpu_test.run(scratch, width=128, steps=2)
    lines = [line.partition(":")[0].split() for line in capsys.readouterr().out.splitlines()]
    verdicts = [line for line in lines if line[:1] in (["ok"], ["FAILED"])]
    assert verdicts == [["ok", "bounded_memory"], ["FAILED", "<lambda>"], ["ok", "measures"]]
