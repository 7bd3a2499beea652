"""Two files are one only if their handles are equal, and the cache makes the only copy of each."""

import os
import subprocess

import pytest
from seeded_files import MIB, fetched, reads_right, save, save_many

import featurecache as fc
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


@pytest.mark.parametrize("capacity", ["256M", "1K"], ids=["in RAM", "on disk"])
@pytest.mark.parametrize("same_times", [True, False])
def test_files_with_one_file_id_stay_apart(
    proxy, start_daemon, data, scratch, tmpfs, same_times, capacity
):
    paths = save_many(data, 5, 300 << 10)
    for path in paths if same_times else []:
        os.utime(path, (10**9, 10**9))
    proxy.collide(ctimes=same_times)
    daemon = start_daemon(
        *("--source", f"{data}={proxy.url}", "--capacity", capacity, "--arena-dir", tmpfs),
        *("--disk", scratch / "tier", "--disk-reserve", 0),
    )
    daemon.ctl("warm", "--to", "disk", data)
    assert reads_right(paths) and fc.refresh()["changed"] == 0 and reads_right(paths)
    assert fetched(daemon) == sum(path.stat().st_size for path in paths)
    daemon.stop()
    daemon.start()
    assert reads_right(paths[::-1])
    assert fetched(daemon) == 0


def test_another_fsid_does_not_make_another_file(proxy, start_daemon, data):
    paths = save_many(data, 5, 300 << 10)
    daemon = start_daemon("--source", f"{data}={proxy.url}")
    fc.warm(data)
    proxy.zero_fsids()
    assert fc.refresh()["changed"] == 0 and reads_right(paths)
    assert fetched(daemon) == sum(path.stat().st_size for path in paths)


@pytest.mark.parametrize("over_nfs", [True, False], ids=["nfs", "directory"])
def test_hard_links_are_one_file(request, start_daemon, data, over_nfs):
    save(data / "a.npy", 1, 4096)
    os.link(data / "a.npy", data / "b.npy")
    source = f"{data}={request.getfixturevalue('nfs').url}" if over_nfs else data
    daemon = start_daemon("--source", source)
    assert reads_right([data / "a.npy", data / "b.npy"])
    assert daemon.status()["files"] == 1


def test_without_handles_the_path_tells_files_apart(start_daemon, data):
    """ramfs has no file handles. A listing and a lookup must still give one id."""
    if subprocess.run(["mount", "-t", "ramfs", "ramfs", data]).returncode:
        pytest.skip("mounting needs root")
    try:
        paths = save_many(data, 3, 4096)
        os.link(paths[0], data / "hard.npy")
        (data / "soft.npy").symlink_to(paths[1])
        daemon = start_daemon("--source", data)
        fc.warm(data)
        assert reads_right(sorted(data.iterdir())) and fc.refresh()["changed"] == 0
        assert daemon.status()["files"] == len(paths) + 1
    finally:
        subprocess.run(["umount", "--lazy", data], check=True)


def bytes_in_page_cache(path):
    command = ["fincore", "--bytes", "--noheadings", "--output", "RES", path]
    return int(subprocess.check_output(command))


def drop_from_page_cache(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return not bytes_in_page_cache(path)


def test_a_warm_leaves_the_page_cache_as_it_was(daemon, data):
    cold = [data / f"{size}.npy" for size in (1024, 300 << 10, 9 * MIB)]
    for path in cold:
        save(path, 1, int(path.stem))
    if not all(map(drop_from_page_cache, cold)):
        pytest.skip("the temporary directory is in RAM")
    save(data / "hot.npy", 2, 2 * MIB)
    hot = bytes_in_page_cache(data / "hot.npy")
    fc.warm(data)
    eventually(lambda: daemon.status()["files"] == len(cold) + 1)
    assert [bytes_in_page_cache(path) for path in cold] == [0, 0, 0]
    assert bytes_in_page_cache(data / "hot.npy") == hot > 0
    assert reads_right(data.iterdir())
