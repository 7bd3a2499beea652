"""The load on the file server is bounded, whatever the layout is and whatever the server says."""

import contextlib
import errno
import threading
import time

import numpy as np
import pytest
from seeded_files import MIB, reads_right, save, save_many

import featurecache as fc
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

NFS3ERR_JUKEBOX = 10008


@pytest.mark.parametrize("connections", [1, 16])
def test_a_connection_has_at_most_128_calls_in_flight(proxy, start_daemon, data, connections):
    paths = save_many(data, 700, 1024)
    start_daemon("--source", f"{data}={proxy.url}", "--connections", connections)
    proxy.delay(100)
    assert fc.warm(paths)["done_files"] == len(paths)
    assert 64 < proxy.most_in_flight <= 128


@pytest.mark.parametrize("procedure", ["READ", "LOOKUP"])
def test_the_pause_after_jukebox_doubles(nfs_daemon, proxy, data, procedure):
    paths = save_many(data, 20, 1024)
    proxy.fail(NFS3ERR_JUKEBOX, times=10**6, procedure=procedure)
    began = time.monotonic()
    fc.warm(paths, wait=False)
    eventually(lambda: proxy.faults > 5 * len(paths))
    # Some call has been sent six times. A slow machine only makes this later.
    assert time.monotonic() - began > 0.1 + 0.2 + 0.4 + 0.8 + 1.6
    proxy.fail(NFS3ERR_JUKEBOX, times=0)
    assert reads_right(paths)


@contextlib.contextmanager
def growing(path):
    stop = threading.Event()

    def append():
        with path.open("ab", buffering=0) as file:
            while not stop.wait(0.001):
                file.write(b"more")

    writer = threading.Thread(target=append)
    writer.start()
    try:
        yield
    finally:
        stop.set()
        writer.join()


READS = {
    "read_bytes": fc.read_bytes,
    "slice": lambda path: fc.open(path)[:5],
    "gather": lambda path: fc.Clips([path]).gather([0], [0], 5),
}


@pytest.mark.parametrize("capacity", ["1G", "1K"], ids=["cached", "read through"])
@pytest.mark.parametrize("read", READS)
def test_a_file_that_keeps_growing_is_tried_three_times(
    proxy, start_daemon, data, capacity, read, monkeypatch
):
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "15")
    path = data / "log.npy"
    save(path, 1, 4 * MIB)
    start_daemon("--source", f"{data}={proxy.url}", "--capacity", capacity)
    proxy.delay(100)
    with growing(path), pytest.raises(OSError, match=r"keeps changing") as failure:
        READS[read](path)
    assert (failure.value.errno, failure.value.filename) == (errno.EBUSY, str(path))
    # Clips first tries to measure the clip, and then to read it.
    assert proxy.calls["LOOKUP"] == (6 if read == "gather" else 3)
    proxy.delay(0)
    assert bytes(fc.read_bytes(path)) == path.read_bytes()


def test_a_file_that_changes_between_each_open_and_its_read_is_tried_three_times(no_room, data):
    path = data / "a.npy"
    save(path, 0)

    class ChangesTheFile:
        """An index is converted after the file is opened, and before its rows are read."""

        def __index__(self):
            save(path, 1)
            return 5

    with pytest.raises(OSError, match="keeps changing"):
        fc.open(path)[: ChangesTheFile()]
    assert no_room.status()["changes"] <= 4


@pytest.mark.parametrize("decoded", [False, True])
def test_a_file_that_nobody_writes_is_never_said_to_keep_changing(no_room, data, decoded):
    path, modes = data / "a.npy", [0o644, 0o664] * 4
    save(path, 0)
    expected = np.load(path)

    def make_stale():
        if modes:
            path.chmod(modes.pop())
            fc.refresh()

    class MakesItStale:
        def __index__(self):
            make_stale()
            return 5

    def decode(file):
        make_stale()
        return np.load(file)

    if decoded:
        rows = fc.open(path, decode=fc.Decoder(decode, version=1, check=False))[:5]
    else:
        rows = fc.open(path)[: MakesItStale()]
    assert not modes
    assert np.array_equal(rows, expected[:5])
