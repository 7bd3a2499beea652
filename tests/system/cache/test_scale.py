"""The real job's counts and sizes. How long they take is for tools/bench."""

import contextlib
import pickle
import resource
import subprocess

import numpy as np
import pytest

import featurecache as fc
from rig.build import BUILD
from rig.daemon import eventually
from rig.workload import backdate

PROCESSES = 384
ROW_BYTES = 4096
# Rows on either side of 2 GiB and of 4 GiB, and the last.
EDGES = [0, (1 << 31) // ROW_BYTES - 1, (1 << 32) // ROW_BYTES - 1, (1 << 32) // ROW_BYTES + 999]


def usual_limit_on_files():
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )


def test_384_processes_share_one_fetch_under_the_usual_limit_on_files(start_daemon, data):
    array = np.random.default_rng(0).integers(1 << 62, size=(PROCESSES, 8))
    np.save(path := data / "clip.npy", array)
    backdate(path)
    daemon = start_daemon("--source", data, "--capacity", "1G", preexec_fn=usual_limit_on_files)

    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        holders = [
            stack.enter_context(subprocess.Popen([BUILD / "tests/holder", path, str(row)], **pipes))
            for row in range(PROCESSES)
        ]

        def read_all_at_once():
            for holder in holders:
                holder.stdin.write(b"\n")
            return [holder.stdout.readline().decode() for holder in holders]

        expected = [f"{value} shared\n" for value in array[:, 0]]
        assert read_all_at_once() == expected
        assert daemon.status()["clients"] == PROCESSES
        assert daemon.status()["source_bytes"] == path.stat().st_size
        listed = {client["pid"] for client in daemon.json("clients")["clients"]}
        assert listed >= {holder.pid for holder in holders}

        daemon.kill()
        daemon.start()
        assert read_all_at_once() == expected

    assert [holder.returncode for holder in holders] == [0] * PROCESSES
    eventually(lambda: daemon.status()["clients"] == 0)


@pytest.fixture
def huge(data):
    """Over 4 GiB, and nearly all of it a hole."""
    path = data / "huge.npy"
    array = np.lib.format.open_memmap(path, "w+", np.int64, (EDGES[-1] + 2, ROW_BYTES // 8))
    for row in EDGES:
        array[row : row + 2] = np.random.default_rng(row).integers(1 << 62, size=array[:2].shape)
    array.flush()
    backdate(path)
    return path


def assert_edges_are_right(path):
    expected = np.load(path, mmap_mode="r")
    array = fc.open(path)
    assert array.shape == expected.shape
    for row in EDGES:
        np.testing.assert_array_equal(array[row : row + 2], expected[row : row + 2])
    batch, _ = fc.Clips([path]).gather([0] * len(EDGES), EDGES, 2)
    np.testing.assert_array_equal(batch, [expected[row : row + 2] for row in EDGES])


@pytest.mark.parametrize("served_by", ["daemon", "nfs_daemon"])
def test_a_file_over_4_gib_is_read_through(huge, served_by, request):
    daemon = request.getfixturevalue(served_by)
    assert_edges_are_right(huge)
    assert daemon.status()["source_bytes"] < 1 << 20


def test_a_file_over_4_gib_is_cached(huge, start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "5G", "--reserve", "256M")
    if daemon.status()["memory"]["available"] < 5 << 30:
        pytest.skip("it takes 5 GiB of free memory")
    assert fc.warm(huge)["done_bytes"] == huge.stat().st_size
    assert_edges_are_right(huge)
    assert daemon.status()["source_bytes"] == huge.stat().st_size
    fc.evict(huge)
    eventually(lambda: daemon.status()["memory"]["used"] == 0)


@pytest.mark.sanitized
def test_one_pickle_of_thousands_of_clips_keyed_by_absolute_paths(daemon, data):
    random = np.random.default_rng(0)
    merged = {
        f"/mnt/videos/speaker {i % 50}/clip{i}.mp4": {
            "n_frames": 2 + i % 5,
            "motion": [{"exp": random.random((1, 21, 3), np.float32)} for _ in range(2 + i % 5)],
        }
        for i in range(5000)
    }
    (path := data / "merged.pkl").write_bytes(pickle.dumps(merged))
    backdate(path)

    assert fc.keys(path) == [
        f"{clip}/{key}" for clip in merged for key in ("n_frames", "motion/exp")
    ]
    for clip, content in merged.items():
        expected = np.stack([frame["exp"] for frame in content["motion"]])
        assert np.array_equal(fc.open(path, (clip, "motion", "exp"))[:], expected)
        assert np.array_equal(fc.open(path, f"{clip}/motion/exp")[1:], expected[1:])
    np.testing.assert_equal(fc.load(path), merged)
    assert daemon.status()["source_bytes"] < 1.01 * path.stat().st_size
