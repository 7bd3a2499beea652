"""The longest turn of the daemon's loop, with 840,000 files

It is the loop thread's CPU time between two waits, so pauses of the machine do not count. The files
are empty, and on a tmpfs. Each figure includes the background work that follows the command, such
as renewing a pin and saving the state.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, Row
from benchmarks.host import cpu_seconds
from rig.build import BUILD
from rig.daemon import Daemon, eventually
from rig.scratch import scratch_directory

FILES_IN_A_FOLDER = 1000
QUIET_SECONDS = 0.5


def wait_until_idle(daemon: Daemon) -> None:
    def is_idle() -> bool:
        before = cpu_seconds([daemon.process.pid])
        time.sleep(QUIET_SECONDS)
        return cpu_seconds([daemon.process.pid]) - before < 0.05 * QUIET_SECONDS

    eventually(is_idle, 300)


def run(bench: Bench) -> Iterator[Row]:
    top = bench.stack.enter_context(scratch_directory("/dev/shm/fc-stalls-"))
    data = top / "data"
    for folder in range(8 if bench.quick else 840):
        (data / str(folder)).mkdir(parents=True)
        for number in range(FILES_IN_A_FOLDER):
            path = f"{data}/{folder}/clip{number}.bin"
            os.mknod(path)
            os.utime(path, (1, 1))
    flags = ["--source", data, "--capacity", "2G", "--arena-dir", top / "arena", "--revalidate", 0]
    environment = {**os.environ, "LD_PRELOAD": str(BUILD / "lib" / "libbench_turns.so")}
    daemon = bench.stack.enter_context(Daemon(bench.directory(), *flags, env=environment))

    for measure, command in [
        ("warm", ["warm", "--name", "clips", data]),
        ("pin", ["pin", data]),
        ("refresh of one file", ["refresh", data / "7/clip1.bin"]),
        ("unpin", ["unpin", data]),
        ("pin by the dataset's name", ["pin", "clips"]),
        ("refresh of all", ["refresh"]),
        ("evict --force", ["evict", "--force", "--all"]),
    ]:
        logged = len(daemon.log.read_text())
        daemon.ctl(*command, timeout=600)
        wait_until_idle(daemon)
        turns = re.findall(r"turn of (\S+) s", daemon.log.read_text()[logged:])
        yield Row(measure, 1000 * max(map(float, turns), default=0), {}, " ms")
