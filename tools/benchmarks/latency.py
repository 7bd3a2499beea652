"""A control request, while the daemon warms, parses and evicts

A process of its own asks for `status` every millisecond over one connection, and times each
answer. A slow answer hides the requests that would have been made meanwhile, so those are counted
too, each with the wait that it would have had. The source is nfs-ganesha on loopback, which shares
the CPUs. The work is 28,000 clips of three small files, full-sized audio, and full-sized motion
pickles, which cost the most to parse. The audio takes only a second, so it is warmed several times,
each into memory that has just been touched and freed.

Beside it, a real-time process only sleeps, and is counted in the same way. No other task can delay
it, so what it waits is the machine's own doing: a hypervisor's pauses, for one.
"""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import numpy as np

from benchmarks import crowd, host
from benchmarks.harness import Bench, Figure, Row, timed
from featurecache import _core

INTERVAL = 0.001

Action = Callable[[], object]


def asker() -> Action:
    return functools.partial(_core.Connection().control, '{"verb": "status"}')


def sleeper() -> Action:
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    return functools.partial(time.sleep, INTERVAL)


def probe(prepare: Callable[[], Action], pipe: Connection) -> None:
    """Times its action from each "start" to the next "stop", and answers with the waits."""
    action = prepare()
    pipe.send("ready")
    while pipe.recv():
        waits: list[float] = []
        while not pipe.poll():
            wait = timed(action)
            waits += np.arange(wait, 0, -INTERVAL).tolist()
            time.sleep(max(INTERVAL - wait, 0))
        pipe.recv()
        pipe.send(waits)


def start_probe(bench: Bench, prepare: Callable[[], Action]) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=probe, args=(prepare, theirs))
    process.start()
    bench.stack.enter_context(ours)
    bench.stack.callback(process.kill)
    theirs.close()
    ours.recv()
    return ours


def while_doing(
    probes: list[Connection], measure: str, work: Action, rounds: int = 1, before: Action = list
) -> Row:
    asked: list[float] = []
    slept: list[float] = []
    seconds = 0.0
    for _ in range(rounds):
        before()
        for pipe in probes:
            pipe.send("start")
        seconds += timed(work)
        for pipe, waits in zip(probes, (asked, slept), strict=True):
            pipe.send("stop")
            waits += pipe.recv()
    median, tail, slowest = np.percentile(asked, [50, 99, 100]).tolist()
    figures = {
        "median": median,
        "slowest": slowest,
        "the sleeper's 99th percentile": float(np.percentile(slept, 99)),
        "its slowest": max(slept),
        "the work took": seconds,
    }
    shown = {name: Figure(value, "s") for name, value in figures.items()}
    return Row(f"99th percentile, {measure}", 1000 * tail, shown, " ms", at_most=10)


def run(bench: Bench) -> Iterator[Row]:
    large = bench.workload()
    small = crowd.small_clips(bench, crowd.job_size(bench))
    pickles = small.root / "pickles"
    pickles.mkdir()
    crowd.replicate(large.motion[0], [pickles / f"{i}.pkl" for i in range(20 * large.count)])
    sources = [f"--source={root}={bench.nfs_server(root).url}" for root in (small.root, large.root)]
    daemon = bench.daemon(*sources, "--capacity", "4G")
    probes = [start_probe(bench, asker), start_probe(bench, sleeper)]

    def measure(name: str, *command: object) -> Row:
        return while_doing(probes, name, lambda: daemon.ctl(*command))

    def make_room() -> None:
        daemon.ctl("evict", large.root)
        host.touch_memory(2 * large.size)

    folders = [small.root / name for name in ("audio", "motion", "emotion")]
    warm_large = functools.partial(daemon.ctl, "warm", large.root)
    yield measure(f"warming {3 * small.count:,} small files", "warm", *folders)
    yield while_doing(probes, "warming large files", warm_large, bench.rounds(10), make_room)
    yield measure("parsing pickles", "warm", pickles)
    yield measure("checking them all", "refresh")
    yield measure("evicting them all", "evict", "--all")
