"""Events that are harmless alone, and once went wrong together."""

import contextlib
import mmap
import os
import resource
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from seeded_files import MIB, fetched, read, save

import featurecache as fc
from rig.ctl import cached, write_files
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


def test_a_miss_does_not_wait_for_a_slow_warm_in_a_full_cache(start_daemon, data, monkeypatch):
    write_files(data / "slow", 1, 6 << 20)
    write_files(data / "small", ["clip"])
    daemon = start_daemon("--source", data, "--capacity", "8M")
    daemon.ctl("warm", "--no-wait", "--rate", "1K", data / "slow")
    eventually(lambda: daemon.status()["memory"]["used"] >= 6 << 20)
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "10")
    assert fc.read_bytes(data / "small/clip") == (data / "small/clip").read_bytes()

    # Once there is room, a miss waits for its fill again, and so is fetched only once.
    daemon.ctl("cancel", data / "slow")
    eventually(lambda: cached(data / "small"))
    write_files(data / "later", ["clip"], 100_000)
    before = fetched(daemon)
    fc.read_bytes(data / "later/clip")
    eventually(lambda: cached(data / "later"))
    assert fetched(daemon) - before == 100_000


def test_a_pin_that_is_evicted_while_it_is_renewed_leaves_no_dataset(nfs_daemon, proxy, data):
    write_files(data, 3)
    fc.pin(data)
    proxy.delay(200)
    fc.refresh()  # which starts the renewal as it returns
    fc.evict(all=True, force=True)
    eventually(lambda: not fc.status()["jobs"])
    assert fc.status()["datasets"] == []


def test_a_warm_outlives_the_cancelled_one_that_it_joins(nfs_daemon, proxy, data):
    names = write_files(data, 1, 1 << 20)
    proxy.shorten(100_000)
    proxy.delay(100)
    nfs_daemon.ctl("warm", "--no-wait", data)
    eventually(lambda: proxy.calls["READ"])
    nfs_daemon.ctl("cancel", data)
    nfs_daemon.ctl("warm", data)
    assert cached(data) == names


@pytest.mark.parametrize("to", ["ram", "disk"])
@pytest.mark.parametrize("cancel", [False, True])
def test_a_warm_is_not_tied_to_a_slow_one_of_the_same_file(to, cancel, start_daemon, data, scratch):
    names = write_files(data, 1, 24 << 20)
    daemon = start_daemon("--source", data, "--disk", scratch / "disk", "--disk-reserve", 0)
    daemon.ctl("warm", "--to", to, "--no-wait", "--rate", "1K", "--name", "slow", data)
    eventually(lambda: daemon.status()["source_bytes"])
    fc.warm(data / "clip000.bin", to=to, name="quick", rate="20M", wait=False)
    if cancel:
        fc.cancel("slow")
    eventually(lambda: not daemon.status()["jobs"])
    assert cached(data, to) == names


def test_the_last_fd_lets_nobody_in_with_unchecked_mounts(daemon):
    pid = daemon.process.pid
    daemon.status()
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)

    def is_turned_away():
        taken = set(map(int, os.listdir(f"/proc/{pid}/fd")))
        first_free = min(set(range(len(taken) + 1)) - taken)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (first_free + 1, limits[1]))
        with socket.socket(socket.AF_UNIX) as client, contextlib.suppress(TimeoutError):
            client.settimeout(1)
            client.connect(str(daemon.socket))
            return b"too many open files" in client.recv(1000, socket.MSG_WAITALL)

    eventually(is_turned_away)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    daemon.status()


def test_a_crash_and_an_outage_do_not_undo_a_refresh(tmpfs, start_daemon, nfs, data, monkeypatch):
    write_files(data, 8)
    daemon = start_daemon("--source", f"{data}={nfs.url}", "--arena-dir", tmpfs)
    daemon.ctl("warm", data)
    write_files(data, 1)
    fc.refresh()
    daemon.kill()
    nfs.kill()
    daemon.start()
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "3")
    with pytest.raises(fc.Unavailable):
        fc.read_bytes(data / "clip000.bin")


def test_a_process_that_slept_through_a_refresh_learns_of_it_from_the_next_daemon(daemon, data):
    path = data / "clip"
    path.write_text("old")
    script = f"""
import featurecache as fc, sys
for _ in sys.stdin:
    print(bytes(fc.read_bytes({str(path)!r})).decode(), flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as rank:

        def read():
            print(file=rank.stdin, flush=True)
            return rank.stdout.readline().strip()

        assert read() == "old"
        rank.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, rank.pid, os.WSTOPPED)
            daemon.kill()
            path.write_text("newer")
            daemon.start()
            daemon.ctl("refresh")
            daemon.kill()
        finally:
            rank.send_signal(signal.SIGCONT)
        assert read() == "old"
        daemon.start()
        assert read() == "newer"


def test_a_half_written_file_does_not_live_on_in_the_disk_tier(tmpfs, start_daemon, scratch):
    """On a tmpfs, later writes through a mapping leave the file's times alone."""
    daemon = start_daemon("--source", tmpfs, "--disk", scratch / "disk", "--disk-reserve", 0)
    path = tmpfs / "clip"
    path.write_bytes(bytes(1000))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        content[:500] = os.urandom(500)
        daemon.ctl("warm", path)
        content[500:] = os.urandom(500)
    daemon.ctl("evict", path)
    eventually(lambda: time.time() > path.stat().st_mtime + 2)  # no longer fresh
    daemon.ctl("warm", path)
    daemon.ctl("refresh")
    assert fc.read_bytes(path) == path.read_bytes()


@pytest.mark.timeout(120)
def test_fills_from_a_dead_source_make_way_for_another(start_daemon, nfs, proxy, scratch, data):
    for i in range(3):
        with (data / f"{i}.bin").open("wb") as file:
            file.truncate(64 * MIB)
    expected = save(scratch / "local" / "a.npy", 1)
    daemon = start_daemon("--source", f"{data}={proxy.url}", "--source", scratch / "local")
    proxy.hang(0, times=1_000_000)
    daemon.ctl("warm", "--no-wait", data)
    eventually(lambda: proxy.faults)
    nfs.kill()
    daemon.ctl("warm", scratch / "local")
    assert np.array_equal(read(scratch / "local" / "a.npy"), expected)
