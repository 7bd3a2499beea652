import json
import os
import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from guest import (
    CLIPS,
    CONFIG,
    EXPORT,
    MOUNT,
    as_user,
    eventually,
    install,
    python_as,
    read_clips,
    run,
    server_read_bytes,
    source,
    status,
    unit,
)


def test_an_ordinary_user_reads_a_mounted_file_with_no_config(service):
    read_clips()
    assert source(MOUNT)["method"] == "libnfs"
    assert status()["source_bytes"] > 0
    assert Path(f"/proc/{unit('MainPID')}").owner() == "featurecache"
    assert unit("StatusText")
    print(unit("StatusText"), run("featurectl", "status").stdout, sep="\n")


def test_hot_reads_send_no_getattr(service):
    run("featurectl", "warm", MOUNT / "clips")
    script = """
paths = sorted(map(str, (guest.MOUNT / "clips").iterdir()))
for read in (fc.open, lambda path: np.load(path, mmap_mode="r")):
    for path in paths:
        read(path)[:15].sum()
    before = guest.getattrs()
    for path in paths * 25:
        read(path)[100:115].sum()
    print(*np.subtract(guest.getattrs(), before))
"""
    lines = run(*python_as("alice", script)).stdout.splitlines()
    ours, numpy = ([int(word) for word in line.split()] for line in lines)
    print(f"GETATTRs for {CLIPS * 25} reads (mount, server): fc.open {ours}, np.load {numpy}")
    assert ours == [0, 0]
    assert min(numpy) >= CLIPS * 25


def test_opens_under_any_reader_send_no_getattr(service):
    script = """
import os
paths = sorted(map(str, (guest.MOUNT / "clips").iterdir()))
def read(path):
    with open(path, "rb") as file:
        assert os.path.samestat(os.stat(path), os.fstat(file.fileno()))
        return file.read()
for path in paths:
    assert read(path) == (guest.EXPORT / "clips" / os.path.basename(path)).read_bytes()
before = guest.getattrs()
for path in paths * 25:
    read(path)
print(*np.subtract(guest.getattrs(), before))
"""
    reader = python_as("alice", script)
    launcher = "featurectl", "run", "--any-reader", "--pin", MOUNT / "clips", "--"
    ours, plain = (
        [int(word) for word in run(*command).stdout.split()]
        for command in (python_as("alice", script, launcher=launcher), reader)
    )
    print(f"GETATTRs for {CLIPS * 25} opens (mount, server): --any-reader {ours}, plain {plain}")
    assert ours == [0, 0]
    assert min(plain) >= CLIPS * 25


def wait_for_successor(pid):
    eventually(lambda: unit("MainPID") not in (pid, "0") and unit("ActiveState") == "active")


INTERRUPTIONS = {
    "restart": lambda pid: run("systemctl", "restart", "featurecache"),
    "kill -9": lambda pid: os.kill(pid, signal.SIGKILL),
    "watchdog": lambda pid: os.kill(pid, signal.SIGSTOP),
    "upgrade": lambda pid: install(),
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_nothing_is_fetched_again_after(service, interruption):
    run("featurectl", "warm", "--pin", "--name", "clips", MOUNT / "clips")
    script = """
clip = guest.MOUNT / "clips/0.npy"
held = fc.open(clip)[:]
print("holding", flush=True)
sys.stdin.read()
assert np.array_equal(held, np.load(guest.EXPORT / "clips/0.npy"))
assert np.array_equal(fc.open(clip.with_stem("1"))[:], np.load(guest.EXPORT / "clips/1.npy"))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(python_as("alice", script), **pipes) as running:
        assert running.stdout.readline() == b"holding\n"
        fetched, pid = server_read_bytes(), unit("MainPID")
        INTERRUPTIONS[interruption](int(pid))
        wait_for_successor(pid)
    assert running.returncode == 0
    read_clips()
    print(f"{interruption}: the server read {server_read_bytes() - fetched} bytes")
    assert server_read_bytes() == fetched
    (dataset,) = status()["datasets"]
    assert (dataset["name"], dataset["files"], dataset["pinned"]) == ("clips", CLIPS, True)


def test_a_descriptor_has_the_mounts_attributes_and_survives_a_restart(service):
    (EXPORT / "large.bin").write_bytes(os.urandom(3 << 20))
    os.utime(EXPORT / "large.bin", (1e9, 1e9))
    script = """
import ctypes, os
path = guest.MOUNT / "large.bin"
with open(fc.open_fd(path), "rb") as file:
    assert file.read() == (guest.EXPORT / "large.bin").read_bytes()
    about = (ctypes.c_uint64 * 32)()
    assert ctypes.CDLL("libfeaturecache.so.1").fc_fstat(file.fileno(), about) & 1
    assert about[:2] == [path.stat().st_dev, path.stat().st_ino]
    print(os.fstat(file.fileno()).st_ino)
"""
    shared = run(*python_as("alice", script)).stdout
    run("systemctl", "restart", "featurecache")
    assert run(*python_as("bob", script)).stdout == shared
    assert status()["source_bytes"] == 0


def test_evicted_files_leave_the_fd_store_and_do_not_come_back(service):
    run("featurectl", "warm", MOUNT / "clips")
    run("featurectl", "evict", "--all")
    eventually(lambda: status()["memory"]["used"] == 0)
    run("systemctl", "restart", "featurecache")
    assert (status()["files"], status()["memory"]["used"]) == (0, 0)


def test_a_file_changed_while_the_daemon_was_away_is_not_served_stale(service):
    script = "print(fc.open(guest.MOUNT / 'changing.npy')[0])"
    np.save(EXPORT / "changing.npy", np.full(9, 1))
    run("featurectl", "warm", MOUNT / "changing.npy")
    pid = unit("MainPID")
    os.kill(int(pid), signal.SIGSTOP)
    np.save(EXPORT / "changing.npy", np.full(9, 2))
    run("systemctl", "kill", "--signal", "KILL", "featurecache")
    wait_for_successor(pid)
    assert run(*python_as("alice", script)).stdout == "2\n"


def test_a_client_starts_the_service_through_its_socket(service):
    run("featurectl", "stop")
    eventually(lambda: unit("ActiveState") == "inactive")
    # A new client waits only 5 s, and an emulated CPU may take longer to start the service.
    run(*as_user("alice", "featurectl", "status"), check=False)
    eventually(lambda: unit("ActiveState") == "active")
    read_clips()


def test_a_reload_applies_a_good_config_and_fails_on_a_bad_one(service):
    pid = unit("MainPID")
    CONFIG.write_text('{"capacity": "123M"}')
    run("systemctl", "reload", "featurecache")
    eventually(lambda: status()["memory"]["capacity"] == 123 << 20)
    CONFIG.write_text('{"capacity": "lots"}')
    assert run("systemctl", "reload", "featurecache", check=False).returncode != 0
    assert (unit("MainPID"), status()["memory"]["capacity"]) == (pid, 123 << 20)


def expect_only_bob_reads(path):
    script = "print(fc.open(sys.argv[1])[4])"
    assert run(*python_as("bob", script, path)).stdout == "4\n"
    assert "PermissionError" in run(*python_as("alice", script, path), check=False).stderr


def test_a_private_file_stays_private(service):
    expect_only_bob_reads(MOUNT / "bob.npy")


def test_a_later_nfsv4_mount_is_read_through_the_kernel(service, mount):
    path = Path("/mnt/version 4")
    mount(path, "-t", "nfs", "-o", "vers=4.2", f"127.0.0.1:{EXPORT}")
    read_clips(mount=path)
    expect_only_bob_reads(path / "bob.npy")
    print(source(path))
    assert source(path)["method"] == "io_uring"
    assert source(path)["note"]


def test_a_bind_mount_shares_the_one_copy(service, mount):
    run("featurectl", "warm", MOUNT / "clips")
    fetched = server_read_bytes()
    Path("/mnt/bound").mkdir()
    mount("/mnt/bound/clips", "--bind", MOUNT / "clips")
    read_clips(mount="/mnt/bound")
    assert server_read_bytes() == fetched


def test_home_the_disk_tier_and_metrics_work_inside_the_sandbox(service):
    run("cp", "-a", EXPORT / "clips", EXPORT / "bob.npy", "/home/")
    settings = {"source": "/home", "disk": "/var/cache/featurecache", "metrics": "127.0.0.1:9477"}
    CONFIG.write_text(json.dumps(settings))
    run("systemctl", "restart", "featurecache")
    run("featurectl", "warm", "--to", "disk", "/home/clips")
    fetched = status()["source_bytes"]
    read_clips(mount="/home")
    assert status()["source_bytes"] == fetched
    expect_only_bob_reads("/home/bob.npy")
    with urllib.request.urlopen("http://127.0.0.1:9477/metrics") as reply:
        assert b"featurecache_" in reply.read()


def test_a_users_own_daemon_reads_a_secure_export():
    assert not Path("/run/featurecache/featurecache.sock").exists()
    read_clips()
    through = source(MOUNT, "alice")
    run(*as_user("alice", "featurectl", "stop"))
    print(through)
    assert through["method"] != "libnfs"
    assert "port" in through["note"]


def test_a_users_own_daemon_has_no_socket_on_nfs():
    launcher = "env", f"TMPDIR={MOUNT}"
    run(*as_user("alice", *launcher, "featurectl", "warm", MOUNT / "clips/0.npy"))
    assert [path.owner() for path in Path("/tmp").glob("featurecache-*/daemon.sock")] == ["alice"]
    run(*as_user("alice", *launcher, "featurectl", "stop"))


def test_the_unit_is_hardened():
    verdict = run("systemd-analyze", "security", "featurecache.service").stdout.splitlines()[-1]
    print(verdict)
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 3.0


def test_purging_the_package_leaves_nothing_running(service):
    pid = unit("MainPID")
    run("dpkg", "--purge", "featurecache")
    assert not Path(f"/proc/{pid}").exists()
    assert not CONFIG.exists()
    assert not Path("/run/featurecache/featurecache.sock").exists()
    install()
