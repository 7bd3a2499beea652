import gc
import os

import pytest
from loading import loader_threads

from rig.ctl import ctl
from rig.daemon import daemons_of, eventually


@pytest.fixture(autouse=True)
def _no_stray_loader():
    """One that went on prefetching would be a client of the next test's daemon."""
    yield
    if loader_threads():
        gc.collect()
    for thread in loader_threads():
        thread.join(1)


@pytest.fixture
def own_directory(scratch, data, monkeypatch):
    """Leaves the user's own daemon as the only one to find, and stops it afterwards."""
    if os.path.exists("/run/featurecache/featurecache.sock"):
        pytest.skip("this host has a system daemon, which would be found first")
    monkeypatch.delenv("FEATURECACHE_SOCKET")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(scratch))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(scratch))
    monkeypatch.setenv("FEATURECACHE_CAPACITY", "256M")
    directory = scratch / f"featurecache-{os.geteuid()}"
    yield directory
    if daemons_of(directory):
        ctl("stop")
        eventually(lambda: not daemons_of(directory))
