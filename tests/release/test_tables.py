"""Released clients read today's tables, and a released refusal does not outlive an upgrade."""

import argparse
import os
import pickle

import numpy as np
import pytest
from builds import TODAY, run

import featurecache as fc

X = np.arange(8.0).reshape(4, 2)
SWAPPED = np.ones(2, "u1,f4")[["f1", "f0"]]


@pytest.fixture
def files(data):
    values = {
        "code": ({"x": X, "meta": argparse.Namespace()}, 4),
        "old": ({"x": X}, 0),
        "objects": ({"grid": np.array([[1, 2]], object), "x": X}, 4),
        "frames": ([{"x": row} for row in X], 4),
    }
    for name, (value, protocol) in values.items():
        (data / name).write_bytes(pickle.dumps(value, protocol))
    return data


def read_the_only_arrays(top):
    for name in "code", "old", "objects", "frames":
        assert np.array_equal(fc.open(top / name)[:], X)
        assert np.array_equal(fc.open(top / name, "x")[:], X)
    with pytest.raises(fc.FormatError, match="Namespace"):
        fc.load(top / "code")


def refuse_a_new_dtype(path):
    for read in fc.load, lambda path: fc.open(path)[:]:
        with pytest.raises(fc.FormatError):
            read(path)


@pytest.mark.parametrize("capacity", ["64M", "0"])
def test_a_released_client_reads_new_tables(release, start_daemon, files, capacity):
    daemon = start_daemon("--source", files, "--capacity", capacity)
    release.call(read_the_only_arrays, files, daemon=daemon)
    (files / "swapped").write_bytes(pickle.dumps(SWAPPED))
    release.call(refuse_a_new_dtype, files / "swapped", daemon=daemon)


def test_only_the_files_that_became_readable_are_fetched_again(release, start_daemon, files, tmpfs):
    (files / "raw").write_bytes(bytes(9999))
    flags = "--source", files, "--capacity", "64M", "--arena-dir", tmpfs
    for path in files.iterdir():
        os.utime(path, (0, 0))
    daemon = start_daemon(*flags, program=release.featurecached)
    run(release.featurectl, "pin", files)
    daemon.stop()
    daemon.program = TODAY.featurecached
    daemon.start()

    TODAY.call(read_the_only_arrays, files, daemon=daemon)
    assert bytes(fc.read_bytes(files / "raw")) == bytes(9999)
    status = daemon.status()
    assert status["files"] == 5
    assert status["source_bytes"] < 9999
