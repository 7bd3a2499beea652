"""A real systemd holds thousands of segments. An emulated CPU is too slow to make that many, so
this runs a user's service manager on this machine, in namespaces and a cgroup of its own.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import featurecache as fc
from rig.build import FEATURECACHED, PROJECT
from rig.daemon import eventually
from rig.workload import backdate

START_MANAGER = """
mount -t cgroup2 none /sys/fs/cgroup
mount -t tmpfs none /run
mkdir -p /run/systemd/system
exec /lib/systemd/systemd --user --unit featurecache.service
"""


@pytest.fixture
def manager_cgroup():
    command = ["findmnt", "--noheadings", "--first-only", "--types=cgroup2", "--output=TARGET"]
    top = Path(tempfile.mkdtemp(dir=subprocess.check_output(command, text=True).strip()))
    yield top
    for directory, _, _ in os.walk(top, topdown=False):
        os.rmdir(directory)


@pytest.fixture
def systemctl(manager_cgroup, scratch, data, monkeypatch):
    """Starts the service, with the real unit's limits, and returns a function that controls it."""
    units, runtime, socket = scratch / "units", scratch / "runtime", scratch / "sock"
    units.mkdir()
    runtime.mkdir(0o700)
    real_unit = (PROJECT / "systemd/featurecache.service").read_text()
    limits = re.findall(r"^(?:Type|FileDescriptorStoreMax|LimitNOFILE)=.*", real_unit, re.M)
    start = f"ExecStart={FEATURECACHED} --socket {socket} --source {data} --capacity 4G"
    lines = ["[Unit]", "DefaultDependencies=no", "[Service]", start, *limits]
    (units / "featurecache.service").write_text("\n".join(lines))
    monkeypatch.setenv("SYSTEMD_UNIT_PATH", str(units))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    monkeypatch.setenv("FEATURECACHE_SOCKET", str(socket))

    def run(*arguments):
        command = ["systemctl", "--user", *arguments, "featurecache.service"]
        return subprocess.check_output(command, text=True).strip()

    with subprocess.Popen(
        ["unshare", "--mount", "--cgroup", "sh", "-ec", START_MANAGER],
        preexec_fn=lambda: (manager_cgroup / "cgroup.procs").write_text("0"),
    ) as manager:
        try:
            eventually(socket.exists)
            yield run
            run("stop")
        finally:
            manager.kill()


def test_more_segments_survive_than_their_full_names_would_allow(systemctl, data):
    """Those names would be over the 128 KiB that the kernel allows for LISTEN_FDNAMES."""

    def count_stored():
        return int(systemctl("show", "--value", "--property=NFileDescriptorStore"))

    # A large file that is opened as a descriptor has a segment of its own, with two fds.
    paths = [data / str(number) for number in range(2750)]
    for path in paths:
        path.write_text(path.name)
        os.truncate(path, (1 << 20) + 1)
        backdate(path)
        os.close(fc.open_fd(path))
    eventually(lambda: count_stored() > 2 * len(paths), 300)

    systemctl("restart")
    assert all(fc.read_bytes(path) == path.read_bytes() for path in paths)
    assert (fc.status()["files"], fc.status()["source_bytes"]) == (len(paths), 0)
    fc.evict(all=True)
    eventually(lambda: count_stored() == 1, 300)
