"""A result is served only to the user who made it, and only while they may read its source."""

import ctypes
import os

import pytest
from decoded import TAG, exists, put, read, rows, state, store

import featurecache as fc
from featurecache import _core
from rig.client import assert_same
from rig.users import Session, User

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="other uids take root")

TEAM = 61000
ALICE, BOB = User(61001), User(61002)


def decoders():
    return [each["name"] for each in fc.status()["datasets"] if each["results"]]


def evict_everything():
    return fc.evict(all=True)["files"]


def is_mapped(path):
    return _core.File((path, TAG)).mapped


def enter_mount_namespace():
    return ctypes.CDLL(None).unshare(0x20000) == 0


def test_each_user_has_their_own_results(daemon, data):
    path = put(data / "a")
    ALICE.run(store, path, rows(1))
    assert not BOB.run(exists, path)
    assert not exists(path)
    assert BOB.run(decoders) == []
    assert BOB.run(evict_everything) == 0
    assert_same(BOB.run(store, path, rows(2)), rows(2))
    assert_same(ALICE.run(read, path), rows(1))
    assert decoders() == ["read", "read"]


def test_a_result_is_refused_once_its_source_is_unreadable(daemon, data):
    path = put(data / "folder/a")
    with Session(ALICE) as alice:
        alice.run(store, path, rows(1))
        path.parent.chmod(0o700)
        daemon.ctl("refresh")
        for attempt in read, state:
            with pytest.raises(PermissionError):
                alice.run(attempt, path)


def test_one_uid_with_fewer_groups_gets_only_what_it_may_read(daemon, data):
    public, private = put(data / "public"), put(data / "private")
    os.chown(private, 0, TEAM)
    private.chmod(0o640)
    with Session(User(ALICE.uid, (TEAM,))) as member, Session(ALICE) as outsider:
        member.run(store, public, rows(1))
        member.run(store, private, rows(2))
        assert_same(outsider.run(read, public), rows(1))
        with pytest.raises(PermissionError):
            outsider.run(read, private)
        assert_same(member.run(read, private), rows(2))


@pytest.mark.parametrize("scope", ["user", "namespace"])
def test_the_scope_decides_whether_namespaces_share(start_daemon, data, scope):
    start_daemon("--source", data, "--result-scope", scope)
    path = put(data / "a")
    with Session(User(0)) as pod:
        if not pod.run(enter_mount_namespace):
            pytest.skip("a mount namespace takes CAP_SYS_ADMIN")
        store(path, rows(1))
        assert User(0).run(exists, path)
        assert pod.run(exists, path) == (scope == "user")
        if scope == "namespace":
            pod.run(store, path, rows(2))
        assert pod.run(is_mapped, path)
    assert_same(read(path), rows(1))


def test_a_change_of_scope_reveals_no_result(start_daemon, data, scratch, tmpfs):
    keep = "--arena-dir", tmpfs, "--disk", scratch / "disk", "--disk-reserve", 0
    daemon = start_daemon("--source", data, *keep)
    path = put(data / "a")
    store(path, rows(1))
    daemon.stop()
    daemon.flags += ["--result-scope", "namespace"]
    daemon.start()
    assert not exists(path)
