"""The cache's memory on this kernel: NUMA nodes, huge pages, --arena-dir and a cgroup's limit."""

import json
import os
import platform
import re
from pathlib import Path

import numpy as np
import pytest
from guest import CONFIG, EXPORT, MOUNT, python_as, run, server_read_bytes, status, unit

MIB = 1 << 20
FILES = 10
FILE_SIZE = 20 * MIB
ARENA = Path("/mnt/arena")
CGROUP = Path("/sys/fs/cgroup/system.slice/featurecache.service")
SHMEM_ENABLED = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
CAN_COLLAPSE = [int(part) for part in platform.release().split(".")[:2]] >= [6, 1]


@pytest.fixture(scope="module", autouse=True)
def _large_files():
    (EXPORT / "large").mkdir(exist_ok=True)
    for number in range(FILES):
        path = EXPORT / f"large/{number}.npy"
        np.save(path, np.arange(FILE_SIZE // 8).reshape(-1, 1024) + (number << 32))
        os.utime(path, (1e9, 1e9))
    yield
    SHMEM_ENABLED.write_text("never")


def paths(count):
    return [MOUNT / f"large/{number}.npy" for number in range(count)]


def read(count):
    """Checks that many files. Returns the reader's numa_maps and smaps_rollup."""
    script = """
views = []
for path in map(guest.Path, sys.argv[1:]):
    views.append(fc.open(path)[:])
    assert np.array_equal(views[-1], np.load(guest.EXPORT / "large" / path.name, mmap_mode="r"))
print(open("/proc/self/numa_maps").read(), open("/proc/self/smaps_rollup").read())
"""
    return run(*python_as("alice", script, *paths(count))).stdout


def start_with(**settings):
    CONFIG.write_text(json.dumps(settings))
    run("systemctl", "start", "featurecache")


def mount_arena(mount, options):
    mount(ARENA, "-t", "tmpfs", "-o", f"uid=featurecache,mode=700,{options}", "tmpfs")
    start_with(arena_dir=str(ARENA))


def cgroup_value(file, key):
    return int(dict(map(str.split, (CGROUP / file).read_text().splitlines()))[key])


@pytest.mark.parametrize("huge", ["never", "advise"])
@pytest.mark.parametrize("store", ["memfd", "arena-dir"])
def test_pages_are_interleaved_counted_and_huge_as_doctor_says(mount, stopped_service, store, huge):
    """With "advise", it makes the settings of docs/operations.md#kernels-and-huge-pages."""
    SHMEM_ENABLED.write_text(huge if store == "memfd" else "never")
    if store == "memfd":
        start_with()
    else:
        mount_arena(mount, f"huge={huge}")
    run("featurectl", "warm", *paths(3))
    maps = read(3)

    segments = "\n".join(re.findall(rf"^.* file=(?:/memfd:|{ARENA}/).*", maps, re.M))
    nodes = [4096 * sum(map(int, re.findall(rf" N{node}=(\d+)", segments))) for node in (0, 1)]
    huge_share = int(re.search(r"ShmemPmdMapped: +(\d+)", maps)[1]) * 1024 / (3 * FILE_SIZE)
    used, charged = status()["memory"]["used"], cgroup_value("memory.stat", "shmem")
    doctor = " ".join(run("featurectl", "doctor").stdout.split())
    print(f"{nodes=} {huge_share=:.2f} {used=} {charged=}", doctor, sep="\n")

    assert sum(nodes) >= 3 * FILE_SIZE
    assert min(nodes) >= 0.4 * sum(nodes)
    assert abs(used - charged) <= MIB
    if CAN_COLLAPSE or huge == "advise":
        assert huge_share >= 0.9
        assert "the cache gets huge pages" in doctor
    else:
        assert huge_share == 0
        assert (str(SHMEM_ENABLED) if store == "memfd" else "huge=advise") in doctor


def test_an_arena_dir_outlives_a_stop(mount, stopped_service):
    mount_arena(mount, "size=100M")
    run("featurectl", "warm", *paths(2))
    fetched = server_read_bytes()
    run("systemctl", "stop", "featurecache")
    run("systemctl", "start", "featurecache")
    read(2)
    assert server_read_bytes() == fetched


@pytest.mark.parametrize("huge", ["never", "advise"])
def test_a_full_arena_dir_is_read_through(mount, stopped_service, huge):
    mount_arena(mount, f"size=30M,huge={huge}")
    pid = unit("MainPID")
    assert run("featurectl", "warm", *paths(2), check=False).returncode == 1
    read(2)
    assert (unit("MainPID"), status()["files"]) == (pid, 1)


@pytest.fixture
def limit(stopped_service):
    run("systemctl", "set-property", "--runtime", "featurecache", "MemoryMax=160M")
    yield 160 * MIB
    run("systemctl", "set-property", "--runtime", "featurecache", "MemoryMax=infinity")


@pytest.mark.parametrize("capacity", [None, "1G"])
def test_a_dataset_larger_than_the_cgroups_limit_is_read(limit, capacity):
    SHMEM_ENABLED.write_text("advise")
    start_with(capacity=capacity)
    assert int((CGROUP / "memory.max").read_text()) == limit < FILES * FILE_SIZE
    pid = unit("MainPID")
    assert run("featurectl", "warm", MOUNT / "large", check=False).returncode == 1
    read(FILES)

    memory = status()["memory"]
    print(memory, (CGROUP / "memory.events").read_text().split())
    assert capacity or 0.4 * limit <= memory["capacity"] <= 0.5 * limit
    assert 2 * FILE_SIZE <= memory["used"] <= min(memory["capacity"], limit)
    assert (cgroup_value("memory.events", "oom_kill"), unit("MainPID")) == (0, pid)
