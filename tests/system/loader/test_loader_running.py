"""The loader's threads, through faults, exits and real launchers."""

import gc
import itertools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import weakref

import pytest
from loading import assert_cut_from, loader_threads, samples_of, save_clips

import featurecache as fc
from featurecache._feeding import disposal, feed
from featurecache._sampling.ranks import own_cpus
from featurecache._sampling.schedule import SeededSchedule
from featurecache._threads import ThreadPool
from rig.build import PROJECT
from rig.daemon import eventually
from rig.nfs import free_port
from rig.workload import generate

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
EXAMPLE = PROJECT / "examples" / "train.py"


@pytest.fixture
def launch():
    """Popen, for processes that must not outlive a failed test."""
    processes = []

    def launch(*command, **options):
        options.setdefault("env", dict(os.environ)).update(
            GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(list(map(str, command)), **pipes, **options))
        return processes[-1]

    yield launch
    for process in processes:
        process.terminate()
        process.communicate()


def output_of(process):
    output, errors = process.communicate()
    if "without libuv support" in errors:
        pytest.skip("torchrun cannot start: this PyTorch is built without libuv, as Debian's is")
    assert process.returncode == 0, errors
    return output


def test_a_background_error_reaches_its_own_batch_with_the_path(daemon, data):
    _, arrays = save_clips(data / "a", [9] * 20)
    paths = sorted((data / "a").iterdir())
    paths[11].rename(data / "away")
    batches = iter(fc.Loader({"a": fc.Window(fc.Clips(paths), 3)}, 2, shuffle=False))

    assert len([next(batches) for _ in range(5)]) == 5
    with pytest.raises(FileNotFoundError, match=r"0011\.npy"):
        next(batches)
    (data / "away").rename(paths[11])
    rest = list(batches)
    assert [index for index, _ in samples_of(rest)] == list(range(10, 20))
    assert_cut_from(rest[0], "a", arrays)


def test_the_next_epoch_is_fetched_before_it_is_asked_for(daemon, data):
    clips, _ = save_clips(data / "a", [9] * 200)
    fields = {"a": fc.Window(clips, 3)}
    loader = fc.Loader(fields, 4, epoch_size=4)
    first = {index for index, _ in samples_of(loader)}
    eventually(lambda: daemon.status()["files"] > len(first) + 1)


def test_stats_count_batches_waits_and_hits(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "16M")
    small, _ = save_clips(data / "small", [9] * 6)
    daemon.ctl("warm", data / "small")
    huge, _ = save_clips(data / "huge", [5000], width=1024)
    fields = {"hit": fc.Window(small, 3), "miss": fc.Window(fc.Clips(list(huge.paths) * 6), 3)}
    with pytest.warns(UserWarning, match="pair"):
        loader = fc.Loader(fields, 2)
    list(loader)

    stats = loader.stats()
    assert (stats["batches"], stats["hit_rate"]) == (3, 0.5)
    assert stats["wait_seconds"] > 0


def test_threads_end_with_their_loader(daemon, data):
    clips, _ = save_clips(data / "a", [9] * 20)
    others = loader_threads()
    loader = fc.Loader({"a": clips}, 2)
    next(iter(loader))
    assert loader_threads() - others
    del loader
    eventually(lambda: not loader_threads() - others)


@pytest.mark.parametrize("has_bad_file", [False, True])
def test_closing_frees_the_feed_without_a_garbage_collection(daemon, data, request, has_bad_file):
    """It has the pinned memory. One batch is being made, and others wait behind it."""
    clips, _ = save_clips(data / "a", [9] * 40)
    if has_bad_file:  # the plan of the whole span fails, before the batch that has it
        (data / "a" / "0039.npy").unlink()
    began, closed = threading.Event(), threading.Event()

    def entry(index, start):
        if index == 2:
            began.set()
            closed.wait()
        return index

    loader = fc.Loader({"a": clips, "b": fc.PerSample(entry)}, 2, shuffle=False, prefetch=4)
    gc.disable()
    request.addfinalizer(gc.enable)
    next(iter(loader))
    began.wait()
    closed_feed = weakref.ref(loader._feed)
    loader.close()
    closed.set()
    eventually(lambda: closed_feed() is None)


def test_a_task_for_a_closed_pool_ends():
    others = loader_threads()
    pool = ThreadPool()
    pool.close()
    eventually(lambda: not loader_threads() - others)
    task = pool.submit(int)
    assert task.finished
    with pytest.raises(InterruptedError):
        task.result()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_carries_on_with_the_pass(daemon, data):
    clips, _ = save_clips(data / "a", [9] * 20)
    batches = iter(fc.Loader({"a": fc.Window(clips, 3)}, 2, framework="numpy"))
    next(batches)
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(samples_of(batches)))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert results.get() == samples_of(batches)


STALLED = """
import os, signal, sys, threading
import featurecache as fc
loader = fc.Loader({"a": fc.Window(fc.Clips(sys.argv[1]), 3)}, 1, framework=sys.argv[4])
for number, batch in enumerate(loader):
    if number == 0:
        os.kill(int(sys.argv[2]), signal.SIGSTOP)
        print("stalled", flush=True)
        if sys.argv[3] == "leave":
            break
        if sys.argv[3] == "interrupt another thread":  # which does not wake this one
            threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
"""


@pytest.mark.parametrize(
    ("how", "framework"),
    [("leave", "torch"), ("interrupt", "numpy"), ("interrupt another thread", "numpy")],
)
def test_the_process_exits_while_its_threads_wait(
    daemon, data, launch, monkeypatch, how, framework
):
    save_clips(data / "a", [9] * 200)
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "inf")
    process = launch(sys.executable, "-c", STALLED, data / "a", daemon.process.pid, how, framework)
    assert process.stdout.readline() == "stalled\n"
    if how == "interrupt":
        process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=60)

    if how == "leave":
        assert (process.returncode, errors) == (0, "")
    else:
        assert process.returncode == -signal.SIGINT
        assert errors.endswith("KeyboardInterrupt\n")


def test_restarting_the_daemon_mid_epoch_changes_no_batch(daemon, data):
    clips, arrays = save_clips(data / "a", [30] * 120, width=64)
    loader = fc.Loader({"a": fc.Window(clips, 5)}, 2)
    batches = []
    for _ in range(2):
        for batch in loader:
            batches.append(batch)
            if len(batches) in (2, 9, 70):
                daemon.kill()
                daemon.start()

    undisturbed = fc.Loader({"a": fc.Window(clips, 5)}, 2)
    assert samples_of(batches) == samples_of(undisturbed) + samples_of(undisturbed)
    for batch in batches:
        assert_cut_from(batch, "a", arrays)


TWO_EPOCHS = """
import json, sys, time
import featurecache as fc, numpy as np, torch, torch.distributed as dist
dist.init_process_group("gloo")
clips = fc.Clips(sys.argv[1])
loader = fc.Loader({"a": fc.Window(clips, 4)}, 4, shard="node")
epochs = []
for _ in range(2):
    seen = set()
    for batch in loader:
        dist.all_reduce(torch.ones(1))  # hangs unless every rank has as many steps
        for rows, i, start in zip(batch["a"], batch["index"].tolist(), batch["start"].tolist()):
            assert (rows.numpy() == np.load(clips.paths[i], mmap_mode="r")[start : start + 4]).all()
            seen.add(i)
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, seen)
    node = dist.get_rank() // 2
    own = everyone[2 * node] | everyone[2 * node + 1]
    while fc.status()["files"] < len(own):  # the fill goes on behind the first reads
        time.sleep(0.05)
    epochs.append({"clips": sorted(own), "fetched": fc.status()["source_bytes"]})
if dist.get_rank() % 2 == 0:
    print(json.dumps(epochs))
dist.destroy_process_group()
"""


def test_two_nodes_cache_what_one_cannot(start_daemon, scratch, data, launch):
    count, size = 200, 1 << 20
    generate(data, [32] * count, width=size // 64 - 2)
    (scratch / "rank.py").write_text(TWO_EPOCHS)
    port, nodes = free_port(), []
    for node in range(2):
        daemon = start_daemon("--source", data, "--capacity", count * size * 6 // 10)
        where = ["--nnodes=2", f"--node-rank={node}", "--master-addr=127.0.0.1"]
        command = [*TORCHRUN, *where, f"--master-port={port}", "--nproc-per-node=2"]
        nodes.append(launch(*command, scratch / "rank.py", data / "audio", env=daemon.env))
    reports = [json.loads(output_of(node)) for node in nodes]

    for first, second in reports:
        assert first["fetched"] > 0
        assert second == first
    assert sorted(reports[0][0]["clips"] + reports[1][0]["clips"]) == list(range(count))


@pytest.mark.parametrize("launcher", ["alone", "torchrun", "accelerate"])
def test_the_example_trains(daemon, data, launch, launcher):
    generate(data, [10] * 4, width=32)
    port = free_port()
    command = {
        "alone": [sys.executable, EXAMPLE],
        "torchrun": [*TORCHRUN, "--nproc-per-node=2", f"--master-port={port}", EXAMPLE],
        "accelerate": [sys.executable, "-m", "accelerate.commands.launch", EXAMPLE, "--accelerate"],
    }[launcher]
    if launcher == "accelerate":
        pytest.importorskip("accelerate")
    lines = output_of(launch(*command, data, "--epochs=40", "--batch-size=1")).splitlines()

    assert len(lines) == 40
    assert f"{2 if launcher == 'torchrun' else 4} steps" in lines[0]
    losses = [float(line.split("loss ")[1].split(",")[0]) for line in lines]
    assert max(losses[-4:]) < min(losses[:4])


@pytest.mark.parametrize(
    ("own", "launcher", "share"),
    [(224, 224, 28), (112, 224, 28), (28, 224, 28), (16, 224, 16), (16, 16, 2), (4, 4, 1)],
)
def test_a_ranks_cpus_are_divided_once(monkeypatch, own, launcher, share):
    """Unbound; bound to a node, to its own cores and to a core complex; and under taskset."""
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    counts = {0: own, os.getppid(): launcher}
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(counts[pid])))
    assert own_cpus() == share


def test_a_quick_loop_that_slows_down_has_its_batches_made_ahead_again(daemon, data, monkeypatch):
    monkeypatch.setattr(feed, "_QUICK_SECONDS", 1)  # on any machine
    clips, arrays = save_clips(data / "a", [9] * 20)
    daemon.ctl("warm", data)
    loader, plain = (
        fc.Loader({"a": fc.Window(clips, 3)}, 2, epoch_size=2000, prefetch=depth)
        for depth in (3, 0)
    )
    batches, taken = iter(loader), []
    for _ in range(2):
        taken += itertools.islice(batches, 300)
        eventually(lambda: [task.finished for _, task in loader._feed._coming.copy()] == [True] * 3)
    taken += batches

    assert samples_of(taken) == samples_of(plain)
    for batch in taken[::7]:
        assert_cut_from(batch, "a", arrays)


def test_an_error_in_drawing_an_epoch_does_not_pass_for_its_end(daemon, data, monkeypatch):
    clips, _ = save_clips(data / "a", [9] * 40)
    daemon.ctl("warm", data)
    span = SeededSchedule._span

    def failing(schedule, position, count):
        if position.done > 20:
            raise MemoryError
        return span(schedule, position, count)

    batches, taken = iter(fc.Loader({"a": clips}, 1, shuffle=False)), []
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(SeededSchedule, "_span", failing)
        for batch in batches:
            taken.append(batch)
    assert [index for index, _ in samples_of([*taken, *batches])] == list(range(40))


def test_old_batches_are_freed_while_the_threads_have_no_time(daemon, data, monkeypatch):
    monkeypatch.setattr(disposal, "_BUDGET_SECONDS", 0)
    monkeypatch.setattr(feed, "_QUICK_SECONDS", 0)
    clips, _ = save_clips(data / "a", [9] * 4)
    loader = fc.Loader({"a": clips}, 1, epoch_size=300)
    tensors = [weakref.ref(one) for batch in loader for one in batch.values()]
    assert sum(one() is not None for one in tensors) < 2 * disposal._MOST_SMALL
    loader.close()
    eventually(lambda: all(one() is None for one in tensors))
