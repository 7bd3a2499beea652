"""The VM, as its operator and its users see it. tools/vm-test runs these tests inside it."""

import json
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
EXPORT = Path("/srv/export")
MOUNT = Path("/mnt/data")
CONFIG = Path("/etc/featurecache/featurecache.json")
CLIPS = 8


def run(*command, check=True):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    assert not check or result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result


def as_user(name, *command):
    switch = ["setpriv", "--reuid", name, "--regid", name, "--init-groups", "--reset-env"]
    return [*switch, "env", f"PYTHONPATH={HERE}:{HERE / 'site'}", *map(str, command)]


def python_as(name, script, *arguments, launcher=()):
    prelude = "import sys, guest, numpy as np, featurecache as fc\n"
    return as_user(name, *launcher, sys.executable, "-c", prelude + script, *arguments)


def read_clips(user="alice", mount=MOUNT):
    """Checks every clip against the exported directory, which costs the NFS server nothing."""
    script = """
for clip in sorted((guest.EXPORT / "clips").iterdir()):
    assert np.array_equal(fc.open(f"{sys.argv[1]}/clips/{clip.name}")[:], np.load(clip))
"""
    run(*python_as(user, script, mount))


def install():
    run("dpkg", "--install", *HERE.glob("*.deb"))


def status(user="root"):
    return json.loads(run(*as_user(user, "featurectl", "status", "--json")).stdout)


def source(prefix, user="root"):
    return next(each for each in status(user)["sources"] if each["prefix"] == str(prefix))


def unit(name):
    return run("systemctl", "show", "--value", "-p", name, "featurecache").stdout.strip()


def eventually(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.5)


def _numbers_after(label, text):
    line = next(line for line in text.splitlines() if line.split()[:1] == [label])
    return [int(word) for word in line.split()[1:]]


def server_read_bytes():
    return _numbers_after("io", Path("/proc/net/rpc/nfsd").read_text())[0]


def getattrs():
    """As the mount counts them, and as the server does."""
    mount = Path("/proc/self/mountstats").read_text().split(f" mounted on {MOUNT} ")[1]
    _count, _null, server, *_ = _numbers_after("proc3", Path("/proc/net/rpc/nfsd").read_text())
    return _numbers_after("GETATTR:", mount)[0], server
