"""Results outlive the daemon, in its arena or on its disk tier."""

import pytest
from decoded import exists, put, read, results_in, rows, state, store, tag

from rig.client import assert_same, noise

pytestmark = pytest.mark.sanitized


@pytest.fixture(params=["arena", "disk", "disk with no RAM"])
def keeper(request, start_daemon, data, scratch, tmpfs):
    disk = "--disk", scratch / "disk", "--disk-reserve", 0
    flags = {
        "arena": ("--arena-dir", tmpfs),
        "disk": disk,
        "disk with no RAM": (*disk, "--capacity", "1K"),
    }
    return start_daemon("--source", data, *flags[request.param])


def test_results_are_kept_unless_their_source_changed(keeper, data):
    small, large, changed = (put(data / name) for name in ("small", "large", "changed"))
    store(small, rows(1))
    store(small, rows(2), tag(code="other"))
    store(large, noise(3, (3000, 500), "f4"))
    store(changed, rows(4))
    keeper.stop()
    put(changed, b"new")
    keeper.start()

    assert state(small) == "done"
    assert_same(read(small), rows(1))
    assert_same(read(small, tag(code="other")), rows(2))
    assert_same(read(large), noise(3, (3000, 500), "f4"))
    assert not exists(changed)
    status = keeper.status()
    assert status["source_bytes"] == 0
    assert {dataset["name"] for dataset in results_in(status)} == {"read"}


def test_a_source_and_its_result_are_both_taken_over(start_daemon, data, tmpfs):
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs)
    path = put(data / "a")
    store(path, rows(1))
    daemon.ctl("warm", path)
    daemon.kill()
    daemon.start()
    assert daemon.status()["files"] == 2
    assert_same(read(path), rows(1))


def test_a_damaged_copy_is_made_again(start_daemon, data, scratch):
    daemon = start_daemon("--source", data, "--disk", scratch / "disk", "--disk-reserve", 0)
    path = put(data / "a")
    store(path, rows(1))
    daemon.stop()
    for copy in (scratch / "disk").glob("*/*"):
        if copy.name != "catalog":
            copy.write_bytes(bytes(copy.stat().st_size))
    daemon.start()
    assert not exists(path)
    assert_same(store(path, rows(2)), rows(2))
