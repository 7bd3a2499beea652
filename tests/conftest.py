import contextlib
import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from rig.build import PYTHON_PATH
from rig.cgroup import CgroupUnavailable, MemoryCgroup
from rig.daemon import Daemon
from rig.nfs import NfsServer, NfsUnavailable, Proxy

sys.path.insert(0, str(PYTHON_PATH))

# A background job, or nohup, ignores these, and every process under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption(
        "--every-countdown", action="store_true", help="fail every allocation and fd in turn"
    )


@pytest.fixture(autouse=True)
def _no_other_daemon(monkeypatch):
    """A test never reaches, or starts, a daemon that it did not ask for."""
    monkeypatch.setenv("FEATURECACHE_SOCKET", "/nonexistent/featurecache.sock")
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "60")
    monkeypatch.setenv("PYTHONPATH", str(PYTHON_PATH))


@pytest.fixture
def scratch():
    """Unlike tmp_path, short enough for a socket, and open to other uids and a squashed root."""
    umask = os.umask(0o022)
    path = Path(tempfile.mkdtemp(prefix="fc-")).resolve()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)
    os.umask(umask)


@pytest.fixture
def data(scratch):
    path = scratch / "data"
    path.mkdir()
    return path


@pytest.fixture
def tmpfs():
    with tempfile.TemporaryDirectory(prefix="fc-", dir="/dev/shm") as path:
        yield Path(path)


@pytest.fixture
def cgroup():
    """cgroup(limit) makes a memory cgroup, or skips the test and says why.

    Name it before start_daemon, so that it is removed after the daemon has ended.
    """
    with contextlib.ExitStack() as groups:

        def make(limit):
            try:
                return groups.enter_context(MemoryCgroup(limit))
            except CgroupUnavailable as cause:
                pytest.skip(str(cause))

        yield make


@pytest.fixture
def start_daemon(scratch, monkeypatch):
    """start_daemon(*flags) also points this process, and its children, at the new daemon."""
    numbers = itertools.count()
    with contextlib.ExitStack() as daemons:

        def start(*flags, **popen):
            daemon = Daemon(scratch / f"daemon{next(numbers)}", *flags, **popen)
            daemons.enter_context(daemon)
            monkeypatch.setenv("FEATURECACHE_SOCKET", str(daemon.socket))
            return daemon

        yield start


@pytest.fixture
def daemon(start_daemon, data):
    """Serves `data` as a directory."""
    return start_daemon("--source", data, "--capacity", "1G")


@pytest.fixture
def start_nfs(data):
    """start_nfs(**options) exports `data`, or skips the test and says why."""
    with contextlib.ExitStack() as servers:

        def start(export=data, **options):
            try:
                return servers.enter_context(NfsServer(export, **options))
            except NfsUnavailable as cause:
                pytest.skip(str(cause))

        yield start


@pytest.fixture
def nfs(start_nfs):
    return start_nfs()


@pytest.fixture
def proxy(nfs):
    with Proxy(nfs) as running:
        yield running


@pytest.fixture
def nfs_daemon(proxy, start_daemon, data):
    """Serves `data` from the NFS server, through the proxy."""
    return start_daemon("--source", f"{data}={proxy.url}", "--capacity", "1G")


@pytest.fixture
def kept(tmpfs, start_daemon, data):
    """Serves `data` from a cache that is kept across restarts."""
    return start_daemon("--source", data, "--capacity", "256M", "--arena-dir", tmpfs)


@pytest.fixture
def no_room(start_daemon, data):
    """Serves `data` with no room to cache it, so that every read goes through."""
    return start_daemon("--source", data, "--capacity", "1K")


@pytest.fixture(params=["daemon", "no_room"])
def any_cache(request):
    return request.getfixturevalue(request.param)
