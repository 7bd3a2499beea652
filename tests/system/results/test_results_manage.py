"""Results in `featurectl`, and their place in the cache's memory."""

import multiprocessing

import numpy as np
import pytest
from decoded import TAG, exists, put, read, results_in, rows, store, tag

from featurecache import _core
from rig.client import assert_same
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

OTHER = tag("other")


@pytest.fixture
def paths(data):
    return [put(data / name) for name in "abc"]


def listed(daemon, *target):
    files = daemon.json("ls", *target)["files"]
    return [(each["decoder"], each["path"], each["where"]) for each in files if "decoder" in each]


def pinned(daemon):
    return [each["path"] for each in daemon.json("ls", "read")["files"] if each["pinned"]]


def test_status_ls_and_evict_take_a_decoders_name(daemon, paths):
    for path in paths:
        store(path, rows(1))
    store(paths[0], rows(2), tag(code="edited"))
    store(paths[0], rows(3), OTHER)
    daemon.ctl("warm", paths[0])
    shown = {each["name"]: each["resident_files"] for each in results_in(daemon.status())}
    assert shown == {"read": 4, "other": 1}
    assert "100% results" in daemon.ctl("status").stdout
    assert "Results of other:" in daemon.ctl("ls").stdout
    assert listed(daemon, "read") == [("read", str(path), "ram") for path in (paths[0], *paths)]
    assert listed(daemon, paths[1]) == [("read", str(paths[1]), "ram")]

    assert daemon.json("evict", "read")["files"] == 4
    assert [exists(paths[0]), exists(paths[0], OTHER)] == [False, True]
    assert _core.File(paths[0], _core.NO_FILL).mapped
    assert daemon.json("evict", paths[0].parent)["files"] == 2
    status = daemon.status()
    assert (status["datasets"], status["files"]) == ([], 0)


def test_results_that_are_only_on_disk_are_addressed_too(start_daemon, data, scratch, paths):
    daemon = start_daemon("--source", data, "--disk", scratch / "disk", "--disk-reserve", 0)
    store(paths[0], rows(1))
    store(paths[0], rows(2), OTHER)
    daemon.stop()
    daemon.start()
    assert listed(daemon, "read") == [("read", str(paths[0]), "disk")]
    assert daemon.json("evict", "--disk", "read")["disk_bytes"] > 0
    assert not exists(paths[0])
    assert_same(read(paths[0], OTHER), rows(2))


def test_a_pin_holds_a_decoders_results_and_takes_new_ones(start_daemon, data, tmpfs, paths):
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs)
    store(paths[0], rows(1))
    store(paths[0], rows(2), OTHER)
    assert "alone" in daemon.ctl("pin", "read", data, expect=1).stderr
    assert daemon.json("pin", "read")["done_files"] == 1
    store(paths[1], rows(3))
    eventually(lambda: pinned(daemon) == [str(path) for path in paths[:2]])
    daemon.stop()
    daemon.start()

    assert daemon.json("evict", "--all", expect=1)["files"] == 1
    assert_same(read(paths[1]), rows(3))
    assert daemon.status()["source_bytes"] == 0
    assert daemon.json("unpin", paths[1])["unpinned"] == 1
    assert daemon.json("unpin", "read")["unpinned"] == 1
    assert daemon.json("evict", "read")["files"] == 2


def test_the_bytes_of_sources_give_way_to_their_results(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "8M")
    paths = [put(data / str(number), bytes(500_000)) for number in range(40)]
    daemon.ctl("warm", data, expect=1)
    for number, path in enumerate(paths):
        _core.File(path, _core.NO_FILL).buffer()
        store(path, rows(number, 500))
    for number, path in enumerate(paths):
        assert_same(read(path), rows(number, 500))
    assert daemon.status()["memory"]["used"] <= 8 << 20


def test_an_edited_decoder_evicts_the_results_of_its_old_code(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "8M")
    paths = [put(data / str(number)) for number in range(40)]
    earlier_run = multiprocessing.get_context("fork").Process(target=store_all, args=(paths, TAG))
    earlier_run.start()
    earlier_run.join()
    assert daemon.status()["files"] == 40
    eventually(lambda: daemon.status()["clients"] == 0)
    store_all(paths, tag(code="edited"))
    assert all(exists(path, tag(code="edited")) for path in paths)


def store_all(paths, tag):
    for number, path in enumerate(paths):
        store(path, rows(number, 500), tag)


@pytest.mark.parametrize("changes", [False, True])
def test_a_source_that_was_just_written_is_compared_again(start_daemon, tmpfs, changes):
    """On a tmpfs, a second write to a mapped page changes none of the file's times."""
    daemon = start_daemon("--source", tmpfs, "--capacity", "1M")
    content = np.memmap(tmpfs / "a", "u1", "w+", shape=2 << 20)
    content[0] = 1
    (tmpfs / "a").touch()
    before = (tmpfs / "a").stat()
    store(tmpfs / "a", rows(1))
    content[0] += changes
    assert (tmpfs / "a").stat().st_ctime_ns == before.st_ctime_ns
    assert daemon.json("refresh")["changed"] == changes
    assert exists(tmpfs / "a") != changes
