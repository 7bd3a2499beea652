"""Linux 5.4, imitated with seccomp. A tmpfs's huge= option stands in for shmem_enabled."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from seeded_files import MIB, fetched, memory, reads_right, save_many

import featurecache as fc
from rig.build import BUILD, FEATURECTL
from rig.ctl import ctl_json
from rig.daemon import eventually

OLD_KERNEL = {"executable": BUILD / "tests/old_kernel"}
SHMEM_ENABLED = Path("/sys/kernel/mm/transparent_hugepage/shmem_enabled")
PAGE = os.sysconf("SC_PAGESIZE")

needs_huge_pages = pytest.mark.skipif(
    PAGE != 4096
    or not SHMEM_ENABLED.exists()
    or re.search(r"\[(deny|force)\]", SHMEM_ENABLED.read_text()) is not None,
    reason="needs huge pages of 2 MiB that follow a tmpfs's options",
)


@pytest.fixture
def mount_tmpfs(scratch):
    path = scratch / "arena"

    def mount(options):
        path.mkdir()
        if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "arena", path]).returncode:
            pytest.skip("cannot mount a tmpfs")
        return path

    yield mount
    if path.is_mount():
        subprocess.run(["umount", "--lazy", path], check=True)


def allocated(arena):
    return sum(path.stat().st_blocks * 512 for path in arena.iterdir() if "state" not in path.name)


def mappings_of(arena):
    """This process's mappings of the files there, as text from smaps."""
    entries = re.split(r"(?m)^(?=\w+-\w+ )", Path("/proc/self/smaps").read_text())
    return [entry for entry in entries if str(arena) in entry]


def mapped(arena, field):
    return sum(int(re.search(rf"{field}: +(\d+)", entry)[1]) << 10 for entry in mappings_of(arena))


@needs_huge_pages
@pytest.mark.parametrize(
    ("kernel", "huge", "method"),
    [
        (OLD_KERNEL, "never", "none"),
        (OLD_KERNEL, "advise", "fault"),
        (OLD_KERNEL, "within_size", "fault"),
        (OLD_KERNEL, "always", "fault"),
        ({}, "always", "fault"),
    ],
)
def test_huge_pages_are_used_and_counted_exactly(
    mount_tmpfs, start_daemon, data, kernel, huge, method
):
    arena = mount_tmpfs(f"huge={huge}")
    paths = save_many(data / "packed", 90, 500 << 10) + save_many(data / "tiny", 3, 2048)
    paths += save_many(data / "standalone", 1, 5 * MIB)
    daemon = start_daemon("--source", data, "--capacity", "1G", "--arena-dir", arena, **kernel)
    assert daemon.status()["huge_pages"] == method
    fc.warm(data / "packed")
    fc.warm(data / "tiny")
    os.close(fc.open_fd(paths[-1]))
    assert reads_right(paths)

    used = memory(daemon)["used"]
    assert used == allocated(arena)
    assert used < sum(path.stat().st_size for path in paths) + 5 * MIB
    assert (mapped(arena, "ShmemPmdMapped") > used // 2) == (method == "fault")
    # khugepaged would fill up the last huge page of any other mapping.
    for entry in mappings_of(arena):
        if "segment" in entry and " nh" not in entry:
            assert Path(entry.split()[5]).stat().st_blocks * 512 % (2 * MIB) == 0

    daemon.stop()
    daemon.start()
    assert memory(daemon)["used"] == used
    assert reads_right(paths)
    assert fetched(daemon) == 0


def test_a_tmpfs_that_fills_up_during_a_fetch_raises_no_sigbus(mount_tmpfs, start_daemon, data):
    arena = mount_tmpfs("size=8m")
    paths = save_many(data, 1, 6 * MIB)
    daemon = start_daemon("--source", data, "--arena-dir", arena, "--rate", "64K", **OLD_KERNEL)
    with subprocess.Popen([FEATURECTL, "warm", data], stderr=subprocess.PIPE) as warm:
        eventually(lambda: fetched(daemon))
        with contextlib.suppress(OSError):
            (arena / "other").write_bytes(bytes(8 * MIB))
        assert b"no room" in warm.stderr.read()
    assert reads_right(paths)


@pytest.mark.parametrize("kernel", [{}, OLD_KERNEL], ids=["new client", "old client"])
def test_a_segment_of_small_pages_is_faulted_in_once_it_is_read_often(
    mount_tmpfs, start_daemon, data, kernel
):
    if PAGE != 4096:
        pytest.skip("the sizes here are for pages of 4 KiB")
    arena = mount_tmpfs("size=1g")
    (path,) = save_many(data, 1, 32 * MIB)
    start_daemon("--source", data, "--arena-dir", arena, **OLD_KERNEL)
    fc.warm(data)
    script = """if True:
        import sys, time, featurecache as fc
        from test_older_kernels import MIB, eventually, mapped
        path, arena = sys.argv[1:]
        fc.open(path)[0].sum()
        time.sleep(0.2)
        assert mapped(arena, "Rss") < 4 * MIB
        for _ in range(16):
            fc.open(path)[0].sum()
        eventually(lambda: mapped(arena, "Rss") >= 32 * MIB)
    """
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, path, arena]
    subprocess.run(command, check=True, env=environment, **kernel)


@needs_huge_pages
def test_doctor_gives_the_cost_and_the_cure(mount_tmpfs, start_daemon, data, monkeypatch):
    arena = mount_tmpfs("huge=never")
    save_many(data, 4)
    monkeypatch.setenv("FEATURECACHE_ARENA_DIR", str(arena / "not made yet"))
    assert ctl_json("doctor", **OLD_KERNEL)["huge_pages"]["method"] == "none"
    subprocess.run(["mount", "-o", "remount,huge=advise", arena], check=True)
    assert ctl_json("doctor", **OLD_KERNEL)["huge_pages"]["method"] == "fault"

    subprocess.run(["mount", "-o", "remount,huge=never", arena], check=True)
    start_daemon("--source", data, **OLD_KERNEL)
    report = ctl_json("doctor", data)
    assert report["huge_pages"]["page_table_bytes"] == report["data"]["bytes"] // PAGE * 8
    assert any("8.0 KiB of page" in text and "huge=advise" in text for text in report["warnings"])


@needs_huge_pages
def test_doctor_names_shmem_enabled_for_memfds():
    text = subprocess.check_output([FEATURECTL, "doctor"], text=True, **OLD_KERNEL)
    assert (str(SHMEM_ENABLED) in text) == ("[never]" in SHMEM_ENABLED.read_text())


def test_a_kernel_that_is_too_old_is_named(start_daemon, monkeypatch):
    monkeypatch.setenv("OLD_KERNEL_LACKS_SEAL", "1")
    with pytest.raises(RuntimeError, match=r"F_SEAL_FUTURE_WRITE.*needs Linux 5\.1 or later"):
        start_daemon(**OLD_KERNEL)
