"""Without SO_PEERGROUPS, as under gVisor, a client is served only if its groups can be found."""

import os

import pytest

import featurecache as fc
from rig.build import BUILD
from rig.client import backdate
from rig.users import User

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="other uids take root")

TEAM = 61000
MEMBER, OUTSIDER = User(61001, (*range(100, 400), TEAM)), User(61002)


def start(start_daemon, peer, *flags):
    library = BUILD / "lib/libno-peer-groups.so"
    assert library.exists()
    return start_daemon(*flags, env={**os.environ, "LD_PRELOAD": str(library), "PEER": peer})


def put(path, mode):
    path.write_bytes(b"content")
    os.chown(path, 0, TEAM)
    path.chmod(mode)
    return backdate(path)


def read(path):
    with open(fc.open_fd(path), "rb") as file:
        return file.read()


@pytest.mark.parametrize(
    ("mode", "allowed", "denied"), [(0o640, MEMBER, OUTSIDER), (0o604, OUTSIDER, MEMBER)]
)
def test_groups_from_proc_give_access_and_deny_it(start_daemon, data, mode, allowed, denied):
    start(start_daemon, "visible", "--source", data)
    path = put(data / "file", mode)
    assert allowed.run(read, path) == b"content"
    with pytest.raises(PermissionError):
        denied.run(read, path)


@pytest.mark.parametrize(("peer", "cause"), [("hidden", "SO_PEERGROUPS"), ("self", "who is")])
def test_an_unknown_client_is_served_only_by_its_own_daemon(start_daemon, data, peer, cause):
    path = put(data / "file", 0o604)
    start(start_daemon, peer, "--source", data)
    with pytest.raises(PermissionError, match=cause):
        MEMBER.run(read, path)

    own = start(start_daemon, peer, "--user", "--source", data)
    assert User(0).run(read, path) == b"content"
    assert own.socket.stat().st_mode & 0o777 == 0o600
