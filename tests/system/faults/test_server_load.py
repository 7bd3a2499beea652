"""The load on the file server is bounded, whatever the layout is and whatever the server says."""

import time

import pytest
from seeded_files import reads_right, save_many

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
