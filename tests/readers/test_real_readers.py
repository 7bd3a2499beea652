"""Third-party readers, with no edits, under `featurectl run`."""

import os
import re
import subprocess
import sys
import textwrap

import lmdb
import numpy as np
import pytest
import real_readers
from real_readers import READERS

from rig import any_reader
from rig.build import FEATURECTL
from rig.ctl import ctl, ctl_json


def python(script, *arguments):
    return sys.executable, "-c", textwrap.dedent(script), *arguments


@pytest.fixture(autouse=True)
def _offline(monkeypatch, scratch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(scratch / "hf"))


@pytest.mark.parametrize("name", READERS)
def test_a_second_epoch_is_equal_and_opens_no_file_at_the_source(nfs_daemon, data, scratch, name):
    READERS[name].write(data)
    for path in data.rglob("*"):
        path.chmod(0o755)  # the server squashes root
        os.utime(path, (1e9, 1e9))
    expected = f"{real_readers.digest(name, data)}\n".encode()
    epoch = sys.executable, real_readers.__file__, name, data

    assert any_reader.run(data, *epoch, flags=("--pin", data))[0] == expected
    fetched = nfs_daemon.status()["source_bytes"]
    output, report = any_reader.run(data, *any_reader.strace(scratch / "log"), *epoch)
    assert output == expected
    assert any_reader.opened_at_source(scratch / "log", data) == set()
    assert report["served_opens"] > 0 and not report["missed"]
    assert nfs_daemon.status()["source_bytes"] == fetched


def test_without_the_flag_the_report_names_it_for_h5py(daemon, data):
    READERS["h5py"].write(data)
    errors = ctl("run", "--data", data, sys.executable, real_readers.__file__, "h5py", data).stderr
    assert "the cache was not used" in errors
    assert re.search(r"1 \.h5 file: .*--any-reader", errors)


def test_an_exclusive_lock_does_not_stop_h5py(daemon, data):
    READERS["h5py"].write(data)
    command = "flock", "-x", "0", sys.executable, real_readers.__file__, "h5py", data
    script = 'exec <"$0"; "$1" "$2" "$3"; shift 3; "$@"'
    output, report = any_reader.run(data, "sh", "-c", script, data / "a.h5", *command)
    assert output.decode().strip() == real_readers.digest("h5py", data)
    assert report["served_opens"] >= 2 and not report["missed"]


@pytest.mark.parametrize("subdir", [True, False])
def test_lmdb_with_locks_sees_a_later_commit(daemon, data, subdir):
    lmdb.open(str(data / "db"), subdir=subdir).close()
    write = f"""
        import lmdb
        with lmdb.open("db", subdir={subdir}).begin(write=True) as transaction:
            transaction.put(b"key", b"new")
    """
    read = f"""
        import lmdb, subprocess, sys
        database = lmdb.open("db", subdir={subdir}, readonly=True)
        print(database.begin().get(b"key"))
        subprocess.run(sys.argv[1:], check=True)
        print(database.begin().get(b"key"))
    """
    output, report = any_reader.run(data, *python(read, *python(write)), cwd=data)
    assert output == b"None\nb'new'\n"
    assert "database" in report["missed"][0]["reason"]


def test_joblib_sends_a_served_memmap_by_name(daemon, data):
    np.save(data / "a.npy", np.arange(1_000_000).reshape(1000, 1000))
    script = """
        import os, numpy as np
        from joblib import Parallel, delayed
        mapped = np.load("a.npy", mmap_mode="r")
        look = delayed(lambda rows: (rows.filename, rows[0, 0]))
        found = Parallel(2)([look(mapped), look(mapped[500:])])
        assert found == [(os.path.abspath("a.npy"), first) for first in (0, 500_000)], found
    """
    assert ctl_json("run", "--data", data, *python(script), cwd=data)["served"] == 3


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("flags", [[], ["--any-reader"]], ids=["patch", "any-reader"])
def test_numpys_own_io_tests_pass(daemon, data, scratch, flags):
    """They write their files in TMPDIR, and then read them back."""
    modules = [
        *("lib.tests.test_io", "lib.tests.test_format", "lib.tests.test_loadtxt"),
        *(
            "lib.tests.test__datasource",
            "_core.tests.test_memmap",
            "_core.tests.test_multiarray::TestIO",
        ),
    ]
    tests = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow"]
    tests += ["--pyargs", *(f"numpy.{module}" for module in modules)]
    command = "env", f"TMPDIR={data}", *tests

    launcher = FEATURECTL, "run", *flags, "--data", data
    result = subprocess.run([*launcher, *command], cwd=scratch, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0 and " passed" in result.stdout
    assert re.search(r"served [1-9][\d,]* loads", result.stderr)
