"""Room in a full cache: dead bytes, views, shares, and what is copied instead of mapped."""

import errno
import os
import pickle
import warnings

import numpy as np
import pytest
from seeded_files import MIB, fetched, memory, read, reads_right, resident, save, save_many

import featurecache as fc
from rig.daemon import eventually
from rig.users import Session, User

KIB = 1 << 10
GUEST = User(61001)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")


@pytest.fixture
def small(start_daemon, data):
    return start_daemon("--source", data, "--capacity", "32M")


@pytest.mark.sanitized
def test_a_pin_is_whole_again_after_many_of_its_files_are_replaced(small, data):
    paths = save_many(data, 200, 128 * KIB)
    fc.pin(data)
    for number, path in enumerate(paths):
        if number % 5 < 2:
            save(path, number, 128 * KIB)
    assert small.json("doctor", data)["verdict"]["outcome"] == "fits"
    fc.refresh()
    eventually(lambda: small.status()["files"] == 200)
    assert reads_right(paths)
    assert small.status()["evictions"] == 0


def test_dead_bytes_are_shown_until_they_are_freed(small, data):
    paths = save_many(data, 8, 128 * KIB)
    fc.warm(data)
    assert memory(small)["dead"] == 0
    paths[0].unlink()
    fc.refresh()
    assert memory(small)["dead"] == pytest.approx(128 * KIB, abs=KIB)
    assert "KiB dead" in small.ctl("status").stdout
    assert any("is dead" in advice for advice in small.json("doctor")["verdict"]["advice"])
    fc.evict(paths[1])
    assert memory(small)["dead"] == 0


@pytest.mark.sanitized
@pytest.mark.parametrize("writable", [False, True], ids=["views", "copy-on-write maps"])
def test_a_warm_evicts_nothing_that_views_would_keep_in_ram(small, data, writable):
    old = save_many(data / "old", 15, 2 * MIB)
    save_many(data / "new", 10, 2 * MIB)
    fc.warm(data / "old")
    views = [fc.open(path, writable=writable)[: None if writable else 1] for path in old[4:]]
    with pytest.raises(OSError) as refusal:
        fc.warm(data / "new")
    assert refusal.value.errno == errno.ENOSPC
    assert (resident(small), memory(small)["held"]) == ({"old": 11, "new": 4}, 0)

    views.clear()
    fc.warm(data / "new")
    assert resident(small)["new"] == 10


def test_lasting_views_cost_a_dataset_in_use_one_segment(small, data):
    busy = save_many(data / "busy", 15, 2 * MIB)
    save_many(data / "pinned", 10, 2 * MIB)
    fc.warm(data / "busy")
    views = [fc.open(path)[:1] for path in busy]
    small.ctl("pin", "--no-wait", data / "pinned")
    eventually(lambda: reads_right(busy[:1]) and not small.status()["jobs"])
    assert resident(small)["busy"] == len(views) - 1


def test_a_pin_takes_room_from_a_job_that_always_has_new_views(small, data):
    busy = save_many(data / "busy", 15, 2 * MIB)
    save_many(data / "pinned", 10, 2 * MIB)
    fc.warm(data / "busy")
    batch = [fc.open(path)[:1] for path in busy]
    small.ctl("pin", "--no-wait", data / "pinned")

    def is_pinned_after_a_step():
        batch[:] = [fc.open(path)[:1] for path in busy]
        return resident(small).get("pinned") == 10

    eventually(is_pinned_after_a_step)


@pytest.mark.sanitized
def test_a_second_job_gets_its_share_of_a_full_cache_and_keeps_it(small, data):
    first, second = save_many(data / "first", 200, 200 * KIB), save_many(data / "b", 20, 200 * KIB)
    assert reads_right(first)

    def run_an_epoch():
        """Both jobs read. Returns how many of the second one's files are then in RAM."""
        for number, path in enumerate(second):
            assert reads_right([path, *first[number::20]])
        return resident(small)["b"]

    eventually(lambda: run_an_epoch() == 20)
    evictions = small.status()["evictions"]
    assert evictions <= 30
    assert (run_an_epoch(), small.status()["evictions"]) == (20, evictions)


def gather_all(paths):
    clips = fc.Clips(paths)
    index = np.arange(len(paths))
    return clips.gather(index, np.zeros_like(index), 1)[0]


def counters(daemon):
    [client] = [each for each in daemon.json("clients")["clients"] if each["uid"] == GUEST.uid]
    return client


@needs_root
@pytest.mark.sanitized
@pytest.mark.parametrize("read_all", [reads_right, gather_all])
def test_a_few_unreadable_files_leave_the_rest_zero_copy(small, data, read_all):
    paths = save_many(data, 1000, 24 * KIB)
    for path in paths[::100]:
        path.chmod(0o600)
    readable = [path for number, path in enumerate(paths) if number % 100]
    small.ctl("warm", data)
    before = fetched(small)

    with Session(GUEST) as guest:

        def copies_in_an_epoch():
            copies = counters(small)["copies"]
            guest.run(read_all, readable)
            return counters(small)["copies"] - copies

        guest.run(read_all, readable)
        if read_all is reads_right:
            assert counters(small)["copies"] < 0.05 * len(readable)
        eventually(lambda: copies_in_an_epoch() == 0)
        assert guest.run(reads_right, readable)
        with pytest.raises(PermissionError):
            guest.run(reads_right, paths[:1])
    assert (small.status()["files"], fetched(small)) == (1000, before)


@needs_root
def test_clients_shows_reads_that_were_copied(small, data):
    paths = save_many(data / "unlisted", 4, 24 * KIB)
    frames = paths[0].with_name("frames.pkl")
    frames.write_bytes(pickle.dumps([{"at": np.array([i])} for i in range(5)]))
    paths[0].parent.chmod(0o711)
    small.ctl("warm", data)
    with Session(GUEST) as guest:
        assert guest.run(reads_right, paths)
        assert counters(small)["copies"] == 4
        assert guest.run(read, frames).ravel().tolist() == list(range(5))
        assert counters(small)["copies"] > 4
        assert "COPIES" in small.ctl("clients").stdout


def test_the_limit_on_copy_on_write_results_gives_one_warning(small, data):
    expected = save(data / "a.npy", 1, MIB + KIB)
    fc.warm(data)
    array = fc.open(data / "a.npy", writable=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [array[:] for _ in range(16_000)]
        assert not caught
        results += [array[:] for _ in range(20)]
    assert ["16000 writable results" in str(warning.message) for warning in caught] == [True]
    assert np.array_equal(results[-1], expected)
