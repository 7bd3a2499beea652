"""Admission, eviction and pins."""

import errno
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from seeded_files import MIB, fetched, memory, read, reads_right, resident, save, save_many

import featurecache as fc
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


@pytest.fixture
def small(start_daemon, data):
    return start_daemon("--source", data, "--capacity", "33M")


def segment_bytes(daemon):
    """What the kernel says that the daemon's segments occupy."""
    total = 0
    for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        if "featurecache-segment" in os.readlink(fd):
            total += fd.stat().st_blocks * 512
    return total


def test_used_is_what_the_kernel_allocated(daemon, data):
    save_many(data / "large", 5, 7 * MIB)
    save_many(data / "tiny", 300, 20 << 10)
    fc.warm(data)
    assert memory(daemon)["used"] == segment_bytes(daemon)


def test_used_never_passes_the_capacity(small, data):
    sets = [save_many(data / name, 24) for name in "abc"]
    peaks, stop = [], threading.Event()

    def watch():
        while not stop.wait(0.001):
            peaks.append(fc.status()["memory"]["used"])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for paths in sets * 2:
            small.ctl("warm", paths[0].parent)
    finally:
        stop.set()
        watcher.join()
    assert 24 * MIB < max(peaks) <= 33 * MIB
    assert all(map(reads_right, sets))


def test_a_warm_that_cannot_fit_keeps_what_does(small, data):
    paths = save_many(data, 50)
    assert "fits" in small.ctl("warm", data, expect=1).stderr
    assert small.status()["files"] == 32
    assert reads_right(paths)


def test_the_longest_idle_dataset_goes_first(small, data):
    old, recent, _ = (save_many(data / name, 14) for name in ("old", "recent", "new"))
    small.ctl("warm", data / "recent")
    small.ctl("warm", data / "old")
    script = f"import featurecache as fc; fc.open({str(recent[0])!r})[:]"
    subprocess.run([sys.executable, "-c", script], check=True)
    small.ctl("warm", data / "new")
    counts = resident(small)
    assert (counts["recent"], counts["new"]) == (14, 14)
    assert counts["old"] < len(old)


def test_a_dataset_in_use_keeps_its_share(small, data):
    busy, other = save_many(data / "busy", 24), save_many(data / "other", 24)
    fc.warm(data / "busy")
    for mine, theirs in zip(busy, other, strict=True):
        assert reads_right([mine, theirs])
    assert resident(small)["busy"] >= 15


def test_a_warm_replaces_a_dataset_that_was_read_until_just_now(small, data):
    assert reads_right(save_many(data / "last", 24))
    save_many(data / "next", 24)
    fc.warm(data / "next")
    assert resident(small)["next"] == 24


def test_a_warm_leaves_its_share_to_a_dataset_that_goes_on_being_read(small, data):
    busy = save_many(data / "busy", 24)
    save_many(data / "next", 24)
    assert reads_right(busy)
    small.ctl("warm", "--no-wait", data / "next")
    eventually(lambda: reads_right(busy[:1]) and not small.status()["jobs"])
    assert resident(small)["busy"] >= 15


def test_a_dataset_does_not_evict_itself(small, data):
    paths = save_many(data, 64)
    order = np.random.default_rng(0)
    assert reads_right(paths)
    before = fetched(small)
    for _ in range(2):
        assert reads_right([paths[i] for i in order.permutation(64)])
    assert small.status()["evictions"] == 0
    assert fetched(small) - before <= 2 * 32 * (MIB + 1024)


def test_a_file_larger_than_the_cache_evicts_nothing_and_costs_only_its_rows(small, data):
    save_many(data / "kept", 8)
    expected = save(data / "huge" / "a.npy", 1, 48 * MIB)
    small.ctl("warm", data / "kept")
    before = fetched(small)
    assert np.array_equal(fc.open(data / "huge" / "a.npy")[30_000:30_100], expected[30_000:30_100])
    assert fetched(small) - before <= 1.2 * 100 * 1024
    assert np.array_equal(read(data / "huge" / "a.npy"), expected)
    assert resident(small)["kept"] == 8


def test_rows_of_a_cold_file_are_followed_by_the_rest(daemon, data):
    expected = save(data / "a.npy", 1, 8 * MIB)
    assert np.array_equal(fc.open(data / "a.npy")[5:9], expected[5:9])
    eventually(lambda: daemon.status()["files"] == 1)
    assert fetched(daemon) < 8 * MIB + 8192


def test_a_capacity_of_nothing_still_serves(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "0")
    assert reads_right(save_many(data, 3, 4096))
    assert memory(daemon)["used"] == 0


def test_evicting_one_file_frees_it_and_refetches_no_other(small, data):
    paths = save_many(data, 128, 256 << 10)
    fc.warm(data)
    used, before = memory(small)["used"], fetched(small)
    small.ctl("evict", paths[40])
    assert memory(small)["used"] <= used - (250 << 10)
    assert reads_right(paths[:40] + paths[41:])
    assert fetched(small) == before


def test_a_pin_that_cannot_fit_is_refused_before_any_fetch(small, data):
    save_many(data / "a", 20)
    save_many(data / "b", 20)
    fc.pin(data / "a")
    before = fetched(small)
    with pytest.raises(OSError, match="does not fit") as refusal:
        fc.pin(data / "b")
    assert refusal.value.errno == errno.ENOSPC
    assert fetched(small) == before
    assert resident(small) == {"a": 20}


def test_a_pin_pushes_aside_what_is_in_use(small, data):
    busy = save_many(data / "busy", 30)
    save_many(data / "pinned", 20)
    assert reads_right(busy)
    fc.pin(data / "pinned")
    assert resident(small)["pinned"] == 20


def test_pinned_files_stay_while_their_neighbours_make_room(small, data):
    first = save_many(data / "first", 120, 256 << 10)
    save_many(data / "second", 24)
    small.ctl("warm", data / "first")
    small.ctl("pin", *first[::7])
    small.ctl("warm", data / "second")
    before = fetched(small)
    assert reads_right(first[::7])
    assert fetched(small) == before


def test_mending_a_pin_does_not_shield_its_neighbours(start_daemon, proxy, data):
    save_many(data / "first" / "pinned", 1)
    save_many(data / "first" / "loose", 28)
    save_many(data / "second", 24)
    daemon = start_daemon("--source", f"{data}={proxy.url}", "--capacity", "33M")
    daemon.ctl("warm", data / "first")
    daemon.ctl("pin", data / "first" / "pinned")

    save(data / "first" / "pinned" / "new.npy", 0, 1 << 10)
    proxy.hang(0)
    daemon.ctl("refresh")
    eventually(lambda: proxy.faults)
    daemon.ctl("warm", data / "second")
    assert resident(daemon)["second"] == 24


def test_a_pin_resists_evict_until_forced(small, data):
    paths = save_many(data, 4)
    fc.pin(data)
    assert "pinned" in small.ctl("evict", data, expect=1).stderr
    assert memory(small)["pinned"] == sum(path.stat().st_size for path in paths)
    small.ctl("evict", "--force", data)
    small.ctl("refresh")
    assert (memory(small)["used"], small.status()["datasets"]) == (0, [])


def test_a_file_unpinned_from_a_directory_stays_unpinned(small, data):
    paths = save_many(data, 4)
    fc.pin(data)
    fc.unpin(paths[0])
    save(data / "added.npy", 9)
    fc.refresh()
    eventually(lambda: small.status()["files"] == 5)
    assert memory(small)["pinned"] == 4 * paths[0].stat().st_size


def test_a_pin_lapses(small, data):
    save_many(data, 2)
    fc.pin(data, ttl=3600)
    assert memory(small)["pinned"] > 0
    fc.pin(data, ttl=0.2)
    eventually(lambda: memory(small)["pinned"] == 0)
    assert small.status()["files"] == 2


def test_a_pinned_file_that_changes_is_fetched_again(small, data):
    save_many(data, 2)
    fc.pin(data)
    expected = save(data / "0000.npy", 7, 2 * MIB)
    fc.refresh()
    eventually(lambda: memory(small)["pinned"] > 3 * MIB)
    assert np.array_equal(read(data / "0000.npy"), expected)


def test_a_reload_changes_the_capacity_and_the_pins(start_daemon, scratch, data):
    for name in "abc":
        save_many(data / name, 8)
    config = scratch / "config.json"
    config.write_text(json.dumps({"capacity": "64M", "pin": [str(data / "a")]}))
    daemon = start_daemon("--source", data, "--config", config)
    daemon.ctl("warm", data / "b", data / "c")
    eventually(lambda: resident(daemon) == {"a": 8, "b": 8, "c": 8})
    config.write_text(json.dumps({"capacity": "10M", "pin": [str(data / "b")]}))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: memory(daemon)["used"] <= 10 * MIB)
    assert [d["name"] for d in daemon.status()["datasets"] if d["pinned"]] == [str(data / "b")]
    eventually(lambda: resident(daemon)["b"] == 8)


def test_a_reload_of_a_broken_config_changes_nothing(start_daemon, scratch, data):
    config = scratch / "config.json"
    config.write_text('{"capacity": "64M"}')
    daemon = start_daemon("--source", data, "--config", config)
    config.write_text('{"capacity": "lots"}')
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "lots" in daemon.log.read_text())
    assert memory(daemon)["capacity"] == 64 * MIB


def test_idle_exit_waits_for_pins(start_daemon, data):
    save_many(data, 1)
    daemon = start_daemon("--source", data, "--idle-exit", "1", "--pin", data)
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(1.5)
    daemon.ctl("unpin", data)
    assert daemon.process.wait(30) == 0


def test_a_directory_for_each_clip_does_not_take_a_segment_each(daemon, data):
    paths = [save_many(data / f"clip{i}", 1, 4096)[0] for i in range(400)]
    assert reads_right(paths)
    assert len(daemon.status()["datasets"]) < 140


def test_a_file_that_expands_past_its_segment_is_cached(daemon, data):
    np.savez_compressed(data / "zeros.npz", a=np.zeros(160 * MIB, np.uint8))
    fc.warm(data)
    assert memory(daemon)["used"] > 160 * MIB
    assert not fc.open(data / "zeros.npz", "a")[-MIB:].any()


def test_overlapping_targets_count_once(small, data):
    paths = save_many(data, 20)
    (data / "link.npy").hardlink_to(paths[0])
    assert fc.pin(data, paths[1], paths[2])["files"] == 20


def test_warming_outside_the_sources_says_so(small, scratch):
    (scratch / "outside").mkdir()
    assert "outside" in small.ctl("warm", scratch / "outside", expect=1).stderr.split(": ")[-1]


def test_more_pickles_than_one_reply_may_parse_are_read_through(start_daemon, data):
    start_daemon("--source", data, "--capacity", "1M")
    for i in range(14):
        (data / f"{i:02}.pkl").write_bytes(pickle.dumps(np.zeros((i + 20, MIB), np.uint8)))
    assert list(fc.Clips(data).lengths) == list(range(20, 34))


def test_a_warm_never_shows_more_done_than_there_is(small, data):
    save_many(data, 3, 2 * MIB)
    fc.warm(data, rate="8M", wait=False)
    while jobs := fc.status()["jobs"]:
        assert jobs[0]["done_bytes"] <= jobs[0]["bytes"]
        assert jobs[0]["done_bytes"] <= (jobs[0]["done_files"] + 2) * (2 * MIB + 128)
