import os
import sys
import tempfile
from pathlib import Path

import pytest
from cluster import HEAD, Cluster, set_up_head

from rig.build import FEATURECTL
from rig.nfs import Proxy


@pytest.fixture(scope="session", autouse=True)
def _head():
    set_up_head()


@pytest.fixture
def shared():
    """A directory that the nodes can see too."""
    with tempfile.TemporaryDirectory(prefix="fc-", dir="/var/tmp") as path:
        os.chmod(path, 0o755)  # for munge
        yield Path(path)


@pytest.fixture
def proxy(start_nfs):
    """The nodes cannot see `data`, which is in this node's /tmp. So this counts all their reads."""
    with Proxy(start_nfs(address=HEAD)) as running:
        yield running


@pytest.fixture
def start_cluster(shared, proxy, monkeypatch):
    """start_cluster(*settings) adds those to slurm.conf. Jobs find `data` at /data."""
    for name in "FEATURECACHE_SOCKET", "XDG_RUNTIME_DIR", "TMPDIR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("FEATURECACHE_SOURCE", f"/data={proxy.url}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(shared))
    monkeypatch.setenv("SLURM_CONF", str(shared / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{FEATURECTL.parent}:{Path(sys.executable).parent}", os.pathsep)
    with Cluster() as cluster:

        def start(*settings):
            cluster.start(shared, *settings)
            return cluster

        yield start


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()
