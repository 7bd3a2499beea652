"""Filling the cache over a 10 Gbit link

The group moves into a network namespace of its own, and shapes the loopback there with a token
bucket. Calls and replies share it, and their headers count against it. nfs-ganesha runs on the same
CPUs as the daemon. The time is that of the whole `warm`, from its request until the last file is
parsed and published.

The kernel charges the daemon for some of the shaping, so its CPU time is also measured without it.
"""

from __future__ import annotations

import ctypes
import os
import statistics
import subprocess
from collections.abc import Iterator

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row, Skipped, timed
from benchmarks.host import cpu_seconds

LINK_BYTES_A_SECOND = 10e9 / 8
CLONE_NEWNET = 0x40000000
SET_UP = [
    "ip link set lo up",
    "ip address add 127.0.0.2/8 dev lo",  # or getaddrinfo() believes that there is no IPv4
    "tc qdisc replace dev lo root tbf rate 10gbit burst 1m latency 20ms",
]


def enter_shaped_network() -> None:
    """The namespace ends with this process and its children."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise Skipped(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    for command in SET_UP:
        status, output = subprocess.getstatusoutput(command)
        if status:
            raise Skipped(f"{command}: {output}")


def run(bench: Bench) -> Iterator[Row]:
    enter_shaped_network()
    files = bench.workload()
    source = f"{files.root}={bench.nfs_server(files.root).url}"
    daemon = bench.daemon("--source", source, "--capacity", 2 * files.size)
    folder = files.audio[0].parent
    size = fc.warm(folder)["bytes"]

    def warm() -> tuple[float, float]:
        fc.evict(all=True)
        before = cpu_seconds([daemon.process.pid])
        return timed(lambda: fc.warm(folder)), cpu_seconds([daemon.process.pid]) - before

    def measure() -> tuple[float, float]:
        """Bytes a second, and CPU seconds a GB."""
        rounds = [warm() for _ in range(bench.rounds(7))]
        seconds, cpu = map(statistics.median, zip(*rounds, strict=True))
        return size / seconds, cpu / size * 1e9

    rate, cpu = measure()
    share = 100 * rate / LINK_BYTES_A_SECOND
    figures = {"warm": Figure(rate / 1e6, "MB/s")}
    yield Row("warm, as a share of the link", share, figures, "%", at_least=90)

    subprocess.run(["tc", "qdisc", "del", "dev", "lo", "root"], check=True)
    figures = {"with no shaping": Figure(measure()[1], "s")}
    yield Row("the daemon's CPU time for a GB", cpu, figures, " s", at_most=0.3)
