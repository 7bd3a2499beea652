"""The daemon's memory outside the arena: parsing and transfers keep to one budget."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from seeded_files import (
    MIB,
    backdate,
    fetched,
    memory,
    read,
    reads_right,
    resident,
    save,
    save_many,
)

import featurecache as fc
from rig.daemon import eventually
from rig.workload import motion_of, save_motions

RANK = """
import sys, featurecache as fc
print(flush=True)
sys.stdin.readline()
for _ in range(2):
    print(fc.open(sys.argv[1], "clip7/motion/exp")[10:20].tobytes().hex())
"""


def expressions(motion):
    return np.stack([frame["exp"] for frame in motion["motion"]])


@pytest.fixture(scope="module")
def large_pickle(tmp_path_factory):
    """1,000 clips with a dict for each frame, and the expressions of one of them."""
    path = tmp_path_factory.mktemp("heap") / "motions.pkl"
    expected = expressions(save_motions(path, 1000)["clip7"])
    assert path.stat().st_size > 80e6
    return path, expected


def save_zeros(path, size):
    """A small file whose table takes `size` bytes. Only its last byte is not zero."""
    array = np.zeros(size, np.uint8)
    array[-1] = 7
    np.savez_compressed(path, array=array)
    backdate(path)


def test_a_parse_that_cannot_fit_costs_no_pin(cgroup, start_daemon, data, large_pickle):
    path, expected = large_pickle
    group = cgroup(512 * MIB)
    pinned = save_many(data / "pinned", 25, 4 * MIB)
    daemon = start_daemon("--source", data, "--source", path.parent, preexec_fn=group.enter)
    daemon.ctl("pin", data / "pinned")

    with pytest.raises(MemoryError, match="short of memory"):
        fc.open(path, "clip7/motion/exp")
    before = fetched(daemon)
    with pytest.raises(MemoryError, match="short of memory"):
        fc.load(path)
    assert fetched(daemon) - before < MIB
    assert fc.read_bytes(path) == path.read_bytes()
    assert resident(daemon)["pinned"] == 25 and reads_right(pinned)
    assert "shedding" not in daemon.log.read_text()

    group.set_limit(2048 * MIB)
    eventually(lambda: memory(daemon)["available"] > 1024 * MIB)
    assert np.array_equal(fc.open(path, "clip7/motion/exp"), expected)


@pytest.mark.parametrize("capacity", ["1K", "30M"])
def test_parses_that_do_not_fit_together_take_turns(cgroup, start_daemon, data, capacity):
    group = cgroup(128 * MIB)
    paths = [data / f"{i}.npz" for i in range(6)]
    for path in paths:
        save_zeros(path, 45 * MIB)
    start_daemon("--source", data, "--capacity", capacity, preexec_fn=group.enter)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda path: fc.open(path)[-1], paths)) == [7] * 6


def test_a_full_cache_lends_its_reserve_and_keeps_its_pins(cgroup, start_daemon, data):
    group = cgroup(300 * MIB)
    save_many(data / "pinned", 42, 4 * MIB)
    large = save(data / "large.npy", 0, 100 * MIB)
    paths = [data / f"{i}.npz" for i in range(8)]
    for path in paths:
        save_zeros(path, 35 * MIB)
    daemon = start_daemon(
        "--source", data, "--capacity", "1G", "--reserve", "100M", preexec_fn=group.enter
    )
    daemon.ctl("pin", data / "pinned")

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda path: fc.open(path)[-1], paths)) == [7] * 8
    # One request of the largest size would not fit in the budget.
    assert np.array_equal(read(data / "large.npy"), large)
    assert resident(daemon)["pinned"] == 42
    assert "PINNED" not in daemon.log.read_text()


def test_ranks_share_one_fetch_of_a_pickle_that_does_not_fit(start_daemon, large_pickle):
    path, expected = large_pickle
    daemon = start_daemon("--source", path.parent, "--capacity", "64M")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, path], **pipes) for _ in range(8)]
    for rank in ranks:
        rank.stdout.readline()
    for rank in ranks:
        print(file=rank.stdin, flush=True)

    for rank in ranks:
        assert rank.communicate()[0].split() == [expected[10:20].tobytes().hex()] * 2
    assert fetched(daemon) < 1.01 * path.stat().st_size


def test_a_refusal_for_lack_of_memory_is_not_remembered(cgroup, start_daemon, data):
    group = cgroup(128 * MIB)
    save_zeros(data / "a.npz", 150 * MIB)
    daemon = start_daemon("--source", data, "--capacity", "1G", preexec_fn=group.enter)

    failed = daemon.ctl("warm", data, expect=1)
    assert "short of memory" in failed.stdout + failed.stderr
    with pytest.raises(MemoryError, match="short of memory"):
        fc.Clips([data / "a.npz"]).lengths  # noqa: B018

    group.set_limit(1024 * MIB)
    eventually(lambda: memory(daemon)["available"] > 512 * MIB)
    daemon.ctl("warm", data)
    assert resident(daemon) == {"data": 1}
    assert fc.open(data / "a.npz")[-1] == 7


def test_the_default_capacity_counts_inherited_memory(cgroup, tmpfs, start_daemon, data):
    group = cgroup(400 * MIB)
    save_many(data, 42, 4 * MIB)
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs, preexec_fn=group.enter)
    daemon.ctl("pin", data)
    capacity, before = memory(daemon)["capacity"], fetched(daemon)
    assert before > 400 * MIB / 3

    daemon.stop()
    daemon.start()
    assert memory(daemon)["capacity"] > 0.95 * capacity
    assert resident(daemon) == {"data": 42} and fetched(daemon) == 0


def test_inherited_memory_counts_against_the_limit_of_a_new_cgroup(
    cgroup, tmpfs, start_daemon, data
):
    save_many(data, 40, 4 * MIB)
    flags = ["--source", data, "--arena-dir", tmpfs, "--capacity", "1G"]
    old = start_daemon(*flags)
    old.ctl("warm", data)
    old.stop()

    new = start_daemon(*flags, preexec_fn=cgroup(128 * MIB).enter)
    eventually(lambda: 0 < memory(new)["used"] <= 128 * MIB)
    assert memory(new)["used"] + memory(new)["available"] <= 128 * MIB


class Motions:
    """2,400 pickles, whose tables together are more than the daemon keeps when they are idle."""

    def __init__(self, directory):
        motions = [motion_of(100 + i, np.random.default_rng(i)) for i in range(7)]
        contents = [pickle.dumps(motion) for motion in motions]
        self.expected = [expressions(motion) for motion in motions]
        self.paths = [directory / f"{i:04}.pkl" for i in range(2400)]
        for i, path in enumerate(self.paths):
            path.write_bytes(contents[i % 7])
            backdate(path)
        self.size = sum(path.stat().st_size for path in self.paths)

    def read_epoch(self, daemon):
        """Returns the share of the dataset that it fetched, with two batches of the next epoch."""
        before, seen = fetched(daemon), 0
        clips = fc.Clips(self.paths, "motion/exp")
        fields = {"now": fc.Window(clips, 10), "other": fc.Window(clips, 5, independent=True)}
        for batch in fc.Loader(fields, 48, framework="numpy"):
            for index, start, rows in zip(
                batch["index"], batch["start"], batch["now"], strict=True
            ):
                assert np.array_equal(rows, self.expected[index % 7][start : start + 10])
                seen += 1
        assert seen == len(self.paths)
        return (fetched(daemon) - before) / self.size


def test_an_epoch_fetches_each_pickle_at_most_once(cgroup, start_daemon, data):
    group = cgroup(160 * MIB)  # so that the daemon cannot keep every table
    motions = Motions(data)
    daemon = start_daemon("--source", data, "--capacity", "16M", preexec_fn=group.enter)
    assert motions.read_epoch(daemon) < 1.05
    assert 0.3 < motions.read_epoch(daemon) <= 1


def test_the_disk_tier_keeps_the_parsed_form(start_daemon, scratch, data):
    motions = Motions(data)
    flags = ("--capacity", "16M", "--disk", scratch / "disk", "--disk-reserve", "0")
    daemon = start_daemon("--source", data, *flags)
    # The next epoch may begin before the last copies have reached the disk.
    assert motions.read_epoch(daemon) < 1.05
    eventually(lambda: daemon.status()["disk"]["files"] == len(motions.paths))
    assert motions.read_epoch(daemon) == 0

    daemon.stop()
    daemon.start()
    assert motions.read_epoch(daemon) == 0


@pytest.mark.sanitized
def test_a_table_on_disk_follows_its_file(start_daemon, scratch, data):
    path, disk = data / "a.npz", scratch / "disk"
    noise = np.random.default_rng(0).integers(0, 4, MIB, np.uint8)
    daemon = start_daemon(
        "--source", data, "--capacity", "1K", "--disk", disk, "--disk-reserve", "0"
    )

    def read_after_restart():
        daemon.stop()
        daemon.start()
        return read(path)

    for array in (noise, noise[::-1]):
        np.savez_compressed(path, array=array)
        backdate(path)
        assert np.array_equal(read_after_restart(), array)
        eventually(lambda: daemon.status()["disk"]["used"] > MIB + path.stat().st_size)
        assert np.array_equal(read_after_restart(), array)
        assert fetched(daemon) == 0
        assert MIB < daemon.status()["disk"]["read_bytes"] < MIB + 4096

    (table,) = (file for file in disk.glob("*/*") if file.stat().st_size > MIB)
    with table.open("r+b") as file:
        file.write(b"damaged")
    assert np.array_equal(read_after_restart(), array)
    assert daemon.status()["disk"]["damaged"] == 1 and fetched(daemon) == 0

    daemon.ctl("evict", "--disk", data)
    eventually(lambda: daemon.status()["disk"]["used"] == 0)
