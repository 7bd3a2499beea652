"""Runs the main job: clips on NFS, one copy in RAM, and ranks that train from it."""

from __future__ import annotations

import argparse
import contextlib
import functools
import multiprocessing
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from benchmarks import feeds
from benchmarks.harness import Figure, three_digits
from benchmarks.host import meminfo, pss
from rig import workload
from rig.build import FEATURECTL, PROJECT
from rig.daemon import Daemon
from rig.nfs import NfsServer, NfsUnavailable, free_port
from rig.scratch import interruptible, scratch_directory
from rig.workload import AUDIO_WIDTH, BATCH_SIZE, FRAMES, WINDOW, Workload

CLIPS = 80
LEAST_CLIPS = 4
CLIP_BYTES = 29_000_000
WORKERS = 2
SECONDS = 3
BUFFERS_PER_RANK = 700_000_000  # with its interpreter and workers


class Method(NamedTuple):
    name: str
    feed: Callable[[Workload], feeds.Batches]
    shares: str | None  # where the one copy is, if there is one
    burst: int = 1


class Outcome(NamedTuple):
    seconds: float
    private_bytes: int


METHODS = [
    Method(
        "DataLoader, np.load with mmap",
        functools.partial(feeds.mmap_data_loader, workers=WORKERS),
        "page cache",
        WORKERS,
    ),
    Method("preload into lists", feeds.preload, None),
    Method("one big tensor", feeds.big_tensor, None),
    Method(
        "DataLoader, fc.open",
        functools.partial(feeds.cached_data_loader, workers=WORKERS),
        "daemon",
        WORKERS,
    ),
    Method("fc.Loader", feeds.loader, "daemon"),
]


def bold(text: str) -> str:
    return f"\033[1m{text}\033[0m" if sys.stdout.isatty() and "NO_COLOR" not in os.environ else text


def heading(text: str) -> None:
    print(f"\n{bold(text)}", flush=True)


def say(text: str) -> None:
    print(textwrap.fill(text, 79, initial_indent="  ", subsequent_indent="  "), flush=True)


def size(count: float) -> str:
    return str(Figure(count, "B")) if count else "-"


def show(daemon: Daemon, shown: str, *command: object) -> None:
    print(f"  $ {shown}", flush=True)
    with subprocess.Popen(list(map(str, command)), env=daemon.env) as process:
        try:
            status = process.wait()
        finally:
            process.terminate()
    if status:
        sys.exit(f"demo: that command failed with status {status}")


def clips_that_fit(ranks: int) -> int:
    """The page cache and the daemon hold a copy each, and so does each rank that preloads."""
    ram = (meminfo("MemAvailable") * 0.8 - ranks * BUFFERS_PER_RANK) / (2 + ranks)
    disk = shutil.disk_usage(tempfile.gettempdir()).free / 2
    return max(min(int(min(ram, disk) / CLIP_BYTES), CLIPS), LEAST_CLIPS)


def train(files: Workload, daemon: Daemon, ranks: int) -> None:
    """Starts the ranks as torchrun would. In Debian's PyTorch, which lacks libuv, that cannot."""
    command = [sys.executable, PROJECT / "examples" / "train.py", files.root, "--batch-size=8"]
    env = daemon.env | {
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks)),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
        "USE_LIBUV": "0",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    print(f"  $ python examples/train.py DATA --batch-size 8   # as {ranks} ranks", flush=True)
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            own = env | dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
            processes.append(stack.enter_context(subprocess.Popen(command, env=own)))
            stack.callback(processes[-1].terminate)
        if any(process.wait() for process in processes):
            sys.exit("demo: a rank failed")


def serve(files: Workload, stack: contextlib.ExitStack) -> str:
    """Returns the daemon's --source."""
    try:
        server = stack.enter_context(NfsServer(files.root, root_squash=False))
    except NfsUnavailable as reason:
        say(f"No NFS server can run here: {str(reason).splitlines()[0].rstrip(':')}.")
        say("featurecached reads DATA as a plain directory instead.")
        return str(files.root)
    say(
        f"nfs-ganesha exports DATA on 127.0.0.1:{server.nfs_port}. "
        "featurecached reads it over NFSv3, with no mount."
    )
    return f"{files.root}={server.url}"


def rank_main(method: Method, files: Workload, barrier: Any, results: Connection) -> None:
    os.setpgid(0, 0)  # so that one signal ends it and its workers
    parent = os.getppid()
    torch.set_num_threads(1)
    before = pss([os.getpid()], "Pss_Anon")
    batches = method.feed(files)
    next(batches)
    barrier.wait()
    seconds = feeds.pace(batches, SECONDS, method.burst).wall
    results.send(Outcome(seconds, max(pss(feeds.own_processes(), "Pss_Anon") - before, 0)))
    while os.getppid() == parent:  # the other ranks are timed beside a busy one to the end
        next(batches)


@contextlib.contextmanager
def rank(method: Method, files: Workload, barrier: Any) -> Iterator[Connection]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=rank_main, args=(method, files, barrier, sender))
    process.start()
    assert process.pid
    try:
        os.setpgid(process.pid, process.pid)  # whichever of the two runs first
        sender.close()
        yield receiver
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.join()


def measure(method: Method, files: Workload, ranks: int) -> Outcome:
    barrier = multiprocessing.get_context("fork").Barrier(ranks)
    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(rank(method, files, barrier)) for _ in range(ranks)]
        outcomes: list[Outcome] = []
        while pipes:
            for pipe in [pipe for pipe in pipes if pipe.poll(0.1)]:
                try:
                    outcomes.append(pipe.recv())
                except EOFError:
                    sys.exit(f"\ndemo: a rank died, using {method.name}")
                pipes.remove(pipe)
    seconds, private = zip(*outcomes, strict=True)
    return Outcome(statistics.mean(seconds), sum(private))


def compare(files: Workload, daemon: Daemon, ranks: int) -> None:
    shared = {None: 0, "page cache": files.size, "daemon": daemon.status()["memory"]["used"]}
    print(
        f"\n  {'':<31}{'per batch':>10}{'speed':>9}{'shared RAM':>13}{'private RAM':>13}",
        flush=True,
    )
    baseline = 0.0
    for method in METHODS:
        print(f"  {method.name:<31}", end="", flush=True)
        outcome = measure(method, files, ranks)
        baseline = baseline or outcome.seconds
        figures = (
            f"{Figure(outcome.seconds, 's')!s:>10}{three_digits(baseline / outcome.seconds):>8}x"
            f"{size(shared[method.shares]):>13}{size(outcome.private_bytes):>13}"
        )
        print(bold(figures) if method.shares == "daemon" else figures, flush=True)
    print()
    say(
        f"Each DataLoader has {WORKERS} workers. The first three methods read local files from a "
        "warm page cache, which is their best case: over NFS they are slower. Most of the "
        "first one's time goes on unpickling a motion file for each sample."
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/demo", description=__doc__, epilog="Its files go under TMPDIR."
    )
    parser.add_argument("--clips", type=int, help=f"of 29 MB each (default: {CLIPS}, if they fit)")
    parser.add_argument("--ranks", type=int, default=4 if len(os.sched_getaffinity(0)) > 8 else 2)
    options = parser.parse_args()
    if options.clips is None:
        options.clips = clips_that_fit(max(options.ranks, 1))
    if min(options.clips, options.ranks) < 1:
        parser.error("there must be at least one clip and one rank")
    return options


def run(options: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    scratch = stack.enter_context(scratch_directory("fc-demo-"))
    # What the ranks leave behind then goes with it.
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    heading("1. Make a dataset")
    say(
        f"{options.clips} clips, each with {FRAMES} frames of audio features (.npy), motion "
        "(a pickle with a dict per frame) and emotion (.npy)."
    )
    files = workload.generate(scratch / "data", [FRAMES] * options.clips)
    say(f"DATA is {files.root}: {size(files.size)}.")

    heading("2. Serve it, and start the daemon")
    source = serve(files, stack)
    flags = ["--source", source, "--capacity", files.size * 5 // 4 + (64 << 20)]
    daemon = stack.enter_context(Daemon(scratch / "daemon", *flags))
    os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)

    heading("3. Fetch one copy into RAM")
    show(daemon, "featurectl warm DATA --name demo", FEATURECTL, "warm", files.root, "--name=demo")

    heading(f"4. Feed {options.ranks} ranks at once")
    say(
        f"A batch is {BATCH_SIZE} random windows of {WINDOW} frames from all three fields: "
        f"{size(BATCH_SIZE * WINDOW * AUDIO_WIDTH * 2)}."
    )
    compare(files, daemon, options.ranks)

    heading("5. Train a small model from the same copy")
    say("The clips are noise, so the loss stays near 1.")
    train(files, daemon, options.ranks)

    heading("6. Look at the cache")
    show(daemon, "featurectl status", FEATURECTL, "status")


def main() -> None:
    options = parse_options()
    began = time.monotonic()
    with interruptible(), contextlib.ExitStack() as stack:
        run(options, stack)
    heading(f"Done in {time.monotonic() - began:.0f} s")
    say(
        "The servers are stopped and the files are gone. To use it on your own data, start with "
        "README.md and docs/loader.md."
    )


if __name__ == "__main__":
    main()
