"""Fails the Nth allocation or the Nth new fd over a read, a warm and an evict.

A few values of N are tried, or every one with --every-countdown. LeakSanitizer is preloaded too,
so a process that lost memory ends with a status other than 0.
"""

import collections
import contextlib
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
import traceback

import numpy as np
import pytest

from rig.build import BUILD
from rig.daemon import Daemon, eventually
from rig.usage import Usage
from rig.workload import backdate
from soaker.corpus import Clip

KINDS = ["allocation", "fd"]
QUICK_POINTS = 8
OUT_OF_MEMORY = 71
HANG_SECONDS = 60  # a directory that gets no thread is given up on, and tried again, after 30
# These use what malloc() returns without a look, so no caller can save them.
UNCHECKED_BY_LIBNFS = re.compile(r"alloc\+.*\n.*libnfs.*\((libnfs_authunix_create|zdr_malloc)\+")

pytestmark = pytest.mark.timeout(3600)


class Countdown:
    def __init__(self, directory, kind):
        self.counters = np.memmap(directory / "countdown", np.int64, "w+", shape=len(KINDS))
        self.kind = KINDS.index(kind)
        self.env = {
            "COUNTDOWN_FILE": str(directory / "countdown"),
            "LD_PRELOAD": f"{BUILD}/lib/libcountdown.so liblsan.so.0",
        }

    def set(self, calls):
        """Returns what was left: more than 0 if no call has failed."""
        left = int(self.counters[self.kind])
        self.counters[self.kind] = calls
        return left


class Scenario:
    def __init__(self, clips, env):
        command = [BUILD / "tests" / "countdown_scenario", clips[0].parent, *clips]
        self.process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        assert self.process.stdout.readline() == b"ready\n"

    def run(self, meanwhile=lambda: None):
        self.process.stdin.write(b"\n")
        deadline = time.monotonic() + HANG_SECONDS
        while not select.select([self.process.stdout], [], [], 0.01)[0]:
            assert time.monotonic() < deadline, "it hangs"
            meanwhile()
        answer = self.process.stdout.readline().decode().strip()
        assert answer, f"the client ended with {self.process.wait()}"
        return answer

    def finish(self):
        self.process.communicate(timeout=HANG_SECONDS)
        assert self.process.returncode == 0

    def close(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def clips(data):
    """One that is fetched whole, one that is read by rows or shared, and two to unpack."""
    lengths = {"a.npy": 20, "b.npy": 2100, "c.npz": 20, "d.pkl": 20}
    for number, (name, rows) in enumerate(lengths.items()):
        (data / name).write_bytes(Clip(number, data / name, rows).encode(0))
        backdate(data / name)
    return [data / name for name in lengths]


@pytest.fixture
def sweep(request):
    """sweep(attempt) calls attempt(N), which returns its outcome and what was left."""

    def run(attempt):
        never = 10**9
        outcome, left = attempt(never)
        calls = never - left
        assert outcome == "ok" and calls > 0
        stride = 1 if request.config.getoption("every_countdown") else -(-calls // QUICK_POINTS)
        outcomes = collections.Counter()
        failed = []
        for n in range(1, calls + 1, stride):
            try:
                outcome, left = attempt(n)
                outcomes["not reached" if left > 0 else outcome] += 1
            except Exception:
                print(f"After failing call {n}: {traceback.format_exc(-1)}", flush=True)
                failed.append(n)
        print(f"\n{request.node.name}: {calls} calls, {dict(outcomes)}")
        assert not failed
        assert set(outcomes) != {"not reached"}

    return run


def outcome_of(answer):
    return "ok" if answer == "ok" else "error"


def ending_of(daemon):
    log = daemon.log.read_text()
    if daemon.process.returncode == -signal.SIGSEGV and UNCHECKED_BY_LIBNFS.search(log):
        return "crash inside libnfs"
    assert daemon.process.returncode == OUT_OF_MEMORY
    assert "featurecached: out of memory" in log
    return "out of memory"


def is_empty(daemon):
    memory = daemon.status()["memory"]
    return memory["used"] == memory["held"] == 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["nfs", "directory"])
def test_the_daemon_recovers_or_says_it_is_out_of_memory(
    source, kind, request, sweep, scratch, data, clips
):
    countdown = Countdown(scratch, kind)
    spec = f"{data}={request.getfixturevalue('nfs').url}" if source == "nfs" else data
    usual = []

    def attempt(n):
        with contextlib.ExitStack() as stack:
            home = scratch / "daemon"
            flags = ["--source", spec, "--connections", 2, "--capacity", "64M", "--reserve", 0]
            if source == "directory":
                arena = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
                flags += ["--arena-dir", arena, "--disk", home / "disk", "--disk-reserve", 0]
            shutil.rmtree(home, ignore_errors=True)
            daemon = Daemon(home, *flags, env=os.environ | countdown.env)
            stack.callback(daemon.kill)
            stack.push(lambda failure, *_: failure and print(daemon.log.read_text()))
            daemon.status()
            scenario = stack.enter_context(contextlib.closing(Scenario(clips, daemon.env)))
            endings = []

            def restart_if_out_of_memory():
                if daemon.process.poll() is not None:
                    assert kind == "allocation"
                    endings.append(ending_of(daemon))
                    daemon.start()

            countdown.set(n)
            answer = scenario.run(restart_if_out_of_memory)
            left = countdown.set(0)
            # A call that failed just now may still end the daemon, under the next scenario.
            before = daemon.process
            second = scenario.run(restart_if_out_of_memory)
            assert (second if daemon.process is before else scenario.run()) == "ok"
            scenario.finish()
            eventually(lambda: is_empty(daemon))
            usual.append(Usage.of(daemon.process.pid))
            eventually(lambda: Usage.of(daemon.process.pid).fds <= usual[0].fds)
            daemon.stop()
            return endings[0] if endings else outcome_of(answer), left

    sweep(attempt)


@pytest.mark.parametrize("kind", KINDS)
def test_the_client_gives_an_error_or_right_bytes(kind, sweep, scratch, daemon, clips):
    countdown = Countdown(scratch, kind)
    usual = []

    def attempt(n):
        with contextlib.closing(Scenario(clips, daemon.env | countdown.env)) as scenario:
            countdown.set(n)
            answer = scenario.run()
            left = countdown.set(0)
            assert scenario.run() == "ok"
            eventually(lambda: is_empty(daemon))
            usual.append(Usage.of(scenario.process.pid))
            assert usual[-1].fds <= usual[0].fds
            assert usual[-1].shared_maps <= usual[0].shared_maps
            scenario.finish()
        return outcome_of(answer), left

    sweep(attempt)
