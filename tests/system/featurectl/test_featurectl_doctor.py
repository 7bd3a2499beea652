import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from rig.build import FEATURECACHED, FEATURECTL
from rig.ctl import ctl, ctl_json, write_files

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _no_config(scratch, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(scratch))


def sparse(path, size):
    with open(path, "wb") as file:
        file.truncate(size)


def test_the_host_is_described_with_no_daemon():
    report = ctl_json("doctor")
    assert report["daemon"] is None
    assert report["cpu"]["usable_cores"] == len(os.sched_getaffinity(0))
    assert report["shm"]["total"] == os.statvfs("/dev/shm").f_blocks * os.sysconf("SC_PAGESIZE")
    assert 0 < report["data"]["room"] < report["memory"]["available"]
    lines = ctl("doctor").stdout.splitlines()
    rows = {"CPU", "RAM", "Network", "Disk", "/dev/shm", "NUMA", "GPUs", "Mounts", "Verdict"}
    assert rows <= {line.split()[0] for line in lines if line}
    assert max(map(len, lines)) < 80


def test_data_that_fits_is_counted_once_for_all_ranks(data):
    write_files(data, ["a", "sub/b"], MIB)
    (data / "loop").symlink_to(data)
    report = ctl_json("doctor", data, data / "sub", "--ranks", "8")
    assert (report["data"]["files"], report["data"]["bytes"]) == (2, 2 * MIB)
    assert report["verdict"]["outcome"] == "fits"
    assert "a copy each would take 16.0 MiB" in report["verdict"]["advice"][0]


def test_links_count_the_same_with_and_without_a_daemon(start_daemon, data, scratch):
    write_files(data, ["a"], MIB)
    write_files(scratch / "elsewhere", ["b", "sub/c"], MIB)
    write_files(scratch, ["d"], MIB)
    (data / "folder").symlink_to(scratch / "elsewhere")
    (data / "same folder").symlink_to(scratch / "elsewhere")
    (data / "file").symlink_to(scratch / "d")
    without = ctl_json("doctor", data)
    start_daemon("--source", scratch)
    with_one = ctl_json("doctor", data)
    assert without["daemon"] is None and with_one["daemon"]
    for report in without, with_one:
        assert (report["data"]["files"], report["data"]["bytes"]) == (4, 4 * MIB)


def test_counting_with_no_daemon_leaves_nothing_and_uses_no_setting(data, scratch, monkeypatch):
    write_files(data, ["a"])
    (scratch / "tmp").mkdir()
    (scratch / "bin").mkdir()
    for program in FEATURECTL, FEATURECACHED:
        shutil.copy(program, scratch / "bin")
    monkeypatch.setenv("TMPDIR", str(scratch / "tmp"))
    monkeypatch.setenv("FEATURECACHE_DISK", str(scratch / "tmp/disk"))
    output = subprocess.check_output([scratch / "bin/featurectl", "doctor", "--json", data])
    assert json.loads(output)["data"]["files"] == 1
    assert os.listdir(scratch / "tmp") == []
    # This fails with ETXTBSY while any process runs the program.
    (scratch / "bin/featurecached").write_bytes(b"")


def test_a_missing_featurecached_is_named(data, scratch):
    shutil.copy(FEATURECTL, scratch)
    command = [scratch / "featurectl", "doctor", data]
    result = subprocess.run(
        command, env=os.environ | {"PATH": str(data)}, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert "cannot run featurecached: No such file" in result.stderr


def test_a_path_through_dot_dot_is_not_taken_for_a_nested_one(data):
    write_files(data, ["a/x", "b/y"])
    assert ctl_json("doctor", ".", "../b", cwd=data / "a")["data"]["files"] == 2


def test_data_beyond_ram_and_every_disk_gets_its_share(data, monkeypatch):
    monkeypatch.setenv("FEATURECACHE_CAPACITY", "64M")
    for number in range(64):
        sparse(data / str(number), 8 << 40)
    verdict = ctl_json("doctor", data)["verdict"]
    assert verdict["outcome"] == "partly"
    assert "64.0 MiB of 512.0 TiB" in verdict["text"]


def test_the_capacity_that_is_advised_does_hold_the_data(start_daemon, data):
    write_files(data, 24, MIB)
    start_daemon("--source", data, "--capacity", "12M")
    verdict = ctl_json("doctor", data)["verdict"]
    assert verdict["outcome"] == "partly"
    capacity = verdict["advice"][0].split("--capacity ")[1].split(",")[0]

    daemon = start_daemon("--source", data, "--capacity", capacity)
    assert ctl_json("doctor", data)["verdict"]["outcome"] == "fits"
    assert daemon.status()["source_bytes"] == 0
    ctl("warm", data)


def test_a_disk_tier_with_room_is_advised(start_daemon, data, scratch):
    sparse(data / "a", 24 * MIB)
    tier = ["--disk", scratch / "disk", "--disk-reserve", "0"]
    start_daemon("--source", data, "--capacity", "12M", *tier)
    assert "Use the disk tier" in ctl("doctor", data).stdout


def test_a_missing_path_gets_no_verdict(data):
    report = ctl_json("doctor", data / "typo", expect=1)
    assert report["verdict"]["outcome"] == "unknown"
    assert f"{data}/typo: No such file" in report["error"]


def test_a_frozen_daemon_does_not_hang_it(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    assert "not answer" in ctl_json("doctor", expect=1, timeout=60)["error"]


@pytest.mark.skipif(
    os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="needs root and /dev/fuse"
)
def test_a_dead_mount_does_not_hang_it(data):
    """A FUSE mount that nobody serves blocks every call, as a hard NFS mount does in an outage."""
    code = """if True:
        import ctypes, os, subprocess, sys
        options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
        place = sys.argv[3].encode()
        assert ctypes.CDLL(None).mount(b"dead", place, b"fuse", 0, options.encode()) == 0
        sys.exit(subprocess.call(sys.argv[1:], timeout=60))
    """
    command = ["unshare", "--mount", sys.executable, "-c", code, FEATURECTL, "doctor", data]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"{data}: its source has not answered" in result.stderr
