"""Nobody gets bytes or names that they could not read themselves, from any source."""

import contextlib
import ctypes
import json
import mmap
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

import featurecache as fc
from rig.build import FEATURECTL
from rig.daemon import eventually
from rig.users import Session, User

pytestmark = [
    pytest.mark.sanitized,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users"),
]

TEAM = 61100
ROOT, ALICE, BOB = User(0), User(61001, (TEAM,)), User(61002)
SECRET = b"for alice's eyes only " * 100
PUBLIC = b"anyone may read this " * 100


@pytest.fixture(params=["daemon", "nfs_daemon"])
def served(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def featurectl(scratch):
    """A copy that other users can run."""
    return shutil.copy(FEATURECTL, scratch)


def put(path, content=PUBLIC, mode=0o644, owner=0, group=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    own(path, mode, owner, group)
    return path


def own(path, mode, owner=ALICE.uid, group=0):
    os.chown(path, owner, group)
    path.chmod(mode)


def read(path):
    return bytes(fc.read_bytes(path))


def names(directory):
    return [os.path.basename(path) for path in fc.Clips(directory).paths]


def output(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stdout + result.stderr


def is_refused(user, function, *arguments):
    try:
        user.run(function, *arguments)
    except PermissionError:
        return True
    return False


def shared_place(path):
    """The inode and offset of the shared memory that a read lands in, or None for a copy."""
    view = np.frombuffer(fc.read_bytes(path), np.uint8)
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, rights, offset, _, inode, *_ = line.split()
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= view.ctypes.data < end and rights == "r--s":
            return int(inode), int(offset, 16) + view.ctypes.data - start
    return None


@contextlib.contextmanager
def given_fds():
    """The index, the live set and every segment that the daemon hands this user (proto/wire.h)."""
    hello, segments, report_page = 1, 2, 2
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(os.environ["FEATURECACHE_SOCKET"])

        def ask(kind, body=b""):
            daemon.sendall(struct.pack("IHHiIQ", 0x48434346, 1, kind, 0, 0, len(body)) + body)
            header, fds, _, _ = socket.recv_fds(daemon, 24, 64)
            status, size = struct.unpack("8xi4xQ", header)
            assert status == 0
            assert not size or len(daemon.recv(size, socket.MSG_WAITALL)) == size
            return fds

        yield ask(hello)[:report_page] + ask(segments, struct.pack("64I", *range(64)))


def is_given(text):
    with given_fds() as fds:
        return any(text in os.pread(fd, os.fstat(fd).st_size, 0) for fd in fds)


def successful_writes():
    """Returns how many fds there were, and each way of changing one that worked."""
    libc = ctypes.CDLL(None, use_errno=True)

    def checked(result):
        if result != 0:
            raise OSError(ctypes.get_errno(), "refused")

    def make_writable(fd):
        view = np.frombuffer(mmap.mmap(fd, 4096, prot=mmap.PROT_READ), np.uint8)
        checked(libc.mprotect(ctypes.c_void_p(view.ctypes.data), 4096, mmap.PROT_WRITE))

    ways = {
        "write": lambda fd: os.pwrite(fd, b"x", 0),
        "map": lambda fd: mmap.mmap(fd, 4096),
        "mprotect": make_writable,
        "shrink": lambda fd: os.ftruncate(fd, 0),
        "grow": lambda fd: os.ftruncate(fd, 1 << 32),
        "punch": lambda fd: checked(libc.fallocate(fd, 3, ctypes.c_long(0), ctypes.c_long(4096))),
        "reopen": lambda fd: os.write(os.open(f"/proc/self/fd/{fd}", os.O_RDWR), b"x"),
    }
    worked = []
    with given_fds() as fds:
        for fd in fds:
            for name, way in ways.items():
                with contextlib.suppress(OSError):
                    way(fd)
                    worked.append(name)
    return len(fds), worked


@pytest.mark.parametrize("mode", [0o600, 0o711])
def test_a_cached_file_is_still_its_owners_alone(served, data, mode):
    path = put(data / "file", SECRET, mode, ALICE.uid)
    assert is_refused(BOB, read, path)
    assert ALICE.run(read, path) == SECRET
    assert is_refused(BOB, read, path)
    assert is_refused(BOB, fc.keys, path)
    assert is_refused(BOB, fc.warm, path)


def test_every_directory_on_the_path_counts(served, data):
    path = put(data / "private/open/file", SECRET)
    put(data / "public")
    own(data / "private", 0o700)
    ALICE.run(fc.warm, data / "private")
    assert is_refused(BOB, read, path)
    # A name that does not exist looks the same, and ".." is no way round.
    assert is_refused(BOB, read, data / "private/missing")
    assert is_refused(BOB, read, f"{data}/private/../public")
    assert ALICE.run(read, f"{data}/private/../public") == PUBLIC


def test_directories_above_the_prefix_count(start_daemon, data):
    path = put(data / "home/set/file", SECRET)
    own(data / "home", 0o700)
    start_daemon("--source", path.parent)
    assert ALICE.run(read, path) == SECRET
    assert is_refused(BOB, read, path)


@pytest.mark.parametrize("others", [0, 40])
def test_supplementary_groups_count(served, data, others):
    path = put(data / "team/file", SECRET, 0o640, group=TEAM)
    own(path.parent, 0o750, 0, TEAM)
    lesser = tuple(range(TEAM - others, TEAM))
    assert User(BOB.uid, (*lesser, TEAM)).run(read, path) == SECRET
    assert is_refused(User(BOB.uid, lesser), read, path)


@pytest.mark.parametrize("squash", [True, False])
def test_root_is_what_the_server_makes_of_it(start_nfs, start_daemon, data, squash):
    start_daemon("--source", f"{data}={start_nfs(root_squash=squash).url}")
    path = put(data / "file", SECRET, 0o600, ALICE.uid)
    assert ALICE.run(read, path) == SECRET
    assert is_refused(ROOT, read, path) == squash


@pytest.mark.parametrize("target", ["../private/file", "{data}/private/file"])
def test_a_symlink_gives_no_more_than_its_target(served, data, target):
    put(data / "private/file", SECRET)
    own(data / "private", 0o700)
    link = put(data / "set/public").with_name("link")
    link.symlink_to(target.format(data=data))
    assert ALICE.run(read, link) == SECRET
    assert is_refused(BOB, read, link)


def test_a_symlink_out_of_the_sources_is_not_followed(served, data, scratch):
    (data / "link").symlink_to(put(scratch / "outside"))
    for path in (data / "link", f"{data}/../outside", scratch / "missing"):
        with pytest.raises(fc.NotServed):
            ALICE.run(read, path)


def test_a_symlink_from_outside_is_followed_as_the_requester(served, data, scratch):
    (scratch / "home").mkdir()
    (scratch / "home/link").symlink_to(put(data / "file"))
    own(scratch / "home", 0o700)
    assert ALICE.run(read, scratch / "home/link") == PUBLIC
    assert is_refused(BOB, read, scratch / "home/link")
    assert is_refused(BOB, read, scratch / "home/missing")


def test_a_hard_link_is_judged_by_its_own_path(served, data):
    path = put(data / "private/file")
    own(path.parent, 0o700)
    os.link(path, data / "link")
    ALICE.run(fc.warm, path)
    assert BOB.run(read, data / "link") == PUBLIC
    assert is_refused(BOB, read, path)
    assert served.status()["source_bytes"] == len(PUBLIC)


@pytest.mark.parametrize("what", ["set/file", "set", "."])
def test_a_chmod_after_caching_holds_after_refresh(served, data, what):
    path = put(data / "top/set/file")
    ALICE.run(fc.warm, path.parent)
    with Session(BOB) as bob:
        assert bob.run(read, path) == PUBLIC
        own(data / "top" / what, 0o700)
        ALICE.run(fc.refresh)
        assert is_refused(bob, read, path)
    assert is_refused(BOB, read, path)
    assert ALICE.run(read, path) == PUBLIC


def test_the_sweep_notices_a_chmod(start_daemon, data):
    start_daemon("--source", data, "--revalidate", "0.5")
    path = put(data / "set/file")
    with Session(BOB) as bob:
        assert bob.run(read, path) == PUBLIC
        own(path.parent, 0o700)
        eventually(lambda: is_refused(bob, read, path))


@pytest.mark.parametrize("mode", [0o700, 0o711, 0o744])
def test_a_listing_takes_read_and_search_permission(served, data, featurectl, mode):
    directory = put(data / "set/hidden-name").parent
    own(directory, mode)
    ALICE.run(fc.warm, directory)
    assert ALICE.run(names, directory) == ["hidden-name"]
    assert is_refused(BOB, names, directory)
    for verb in ("ls", "info", "warm", "verify", "refresh", "evict"):
        assert "hidden-name" not in BOB.run(output, featurectl, "--json", verb, directory), verb


def test_no_verb_shows_another_users_names(served, data, featurectl):
    directory = put(data / "private/hidden-directory/hidden-file", SECRET).parent
    own(data / "private", 0o700)
    ALICE.run(output, featurectl, "warm", directory, "--name", "hidden-dataset", "--pin")
    assert "hidden-dataset" in json.dumps(ALICE.run(fc.status))
    for words in ("status", "ls", "clients", "verify", "refresh", "evict --all", f"warm {data}"):
        assert "hidden" not in BOB.run(output, featurectl, "--json", *words.split()), words
    for verb in ("ls", "warm", "verify", "unpin", "evict"):
        said = BOB.run(output, featurectl, "--json", verb, "hidden-dataset")
        assert "hidden-directory" not in said and "hidden-file" not in said, verb
    assert ALICE.run(fc.status)["memory"]["pinned"] > 0


def test_no_fd_holds_what_its_user_may_not_read(served, data):
    public = put(data / "public")
    put(data / "secret", SECRET, 0o600, ALICE.uid)
    ALICE.run(fc.warm, data)
    with Session(ALICE) as alice, Session(BOB) as bob:
        assert alice.run(read, data / "secret") == SECRET
        assert alice.run(is_given, SECRET)
        for _ in range(3):
            assert bob.run(read, public) == PUBLIC
            assert not bob.run(is_given, SECRET)


def test_a_shared_segment_shows_no_later_secret(served, data):
    public = put(data / "public")
    ALICE.run(fc.warm, data)
    with Session(BOB) as bob:
        eventually(lambda: bob.run(shared_place, public))
        assert ALICE.run(read, put(data / "secret", SECRET, 0o600, ALICE.uid)) == SECRET
        assert not bob.run(is_given, SECRET)


def test_a_shared_segment_names_no_file_that_its_user_could_not_list(served, data):
    public = put(data / "public")
    put(data / "unlisted/hidden-name")
    own(data / "unlisted", 0o711)
    ALICE.run(fc.warm, data)
    with Session(BOB) as bob:
        for _ in range(3):
            assert bob.run(read, public) == PUBLIC
            assert not bob.run(is_given, b"hidden-name")


@pytest.mark.parametrize("user", [ROOT, ALICE], ids=["root", "alice"])
def test_no_fd_can_be_written_through(served, data, user):
    path = put(data / "file")
    with Session(user) as session:
        session.run(fc.warm, path)
        assert session.run(read, path) == PUBLIC
        count, worked = session.run(successful_writes)
        assert count >= 3 and worked == []
        assert session.run(read, path) == PUBLIC


@pytest.fixture
def readonly_tmpfs(tmpfs, scratch):
    path = scratch / "readonly"
    path.mkdir()
    if subprocess.run(["mount", "--bind", "-o", "ro", tmpfs, path], check=False).returncode:
        pytest.skip("cannot make a bind mount")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_root_cannot_write_through_a_readonly_arena(tmpfs, readonly_tmpfs, start_daemon, data):
    path = put(data / "file")
    flags = ["--source", data, "--arena-dir", tmpfs, "--arena-readonly", readonly_tmpfs]
    for fetched in (len(PUBLIC), 0):  # a new segment, and then an inherited one
        with start_daemon(*flags) as daemon, Session(ROOT) as session:
            session.run(fc.warm, path)
            assert session.run(read, path) == PUBLIC
            count, worked = session.run(successful_writes)
            assert count >= 3 and worked == []
            assert daemon.status()["source_bytes"] == fetched


def test_a_readonly_arena_must_be_what_it_says(tmpfs, start_daemon, data):
    for flags, complaint in [
        (["--arena-dir", tmpfs, "--arena-readonly", tmpfs], "is not mounted read-only"),
        (["--arena-dir", tmpfs, "--arena-readonly", data], "is not a mount of arena_dir"),
        (["--arena-dir", tmpfs, "--arena-readonly", data / "none"], "cannot open arena_readonly"),
        (["--arena-readonly", tmpfs], "needs arena_dir"),
    ]:
        with pytest.raises(RuntimeError, match=complaint):
            start_daemon("--source", data, *flags)


def test_what_root_warmed_is_one_copy_and_zero_copy_for_all(served, data):
    paths = [put(data / f"{number}", bytes([number]) * 300_000) for number in range(10)]
    ROOT.run(fc.warm, data)
    before = served.status()
    with Session(ROOT) as root, Session(ALICE) as alice, Session(BOB) as bob:
        for path in paths:
            places = {session.run(shared_place, path) for session in (alice, bob, root)}
            assert len(places) == 1 and None not in places
            assert bob.run(read, path) == path.read_bytes()
    assert served.status()["source_bytes"] == before["source_bytes"]
    assert served.status()["memory"]["used"] <= before["memory"]["used"]


def test_a_daemon_without_capabilities_serves_a_directory_to_its_own_uid(start_daemon, data):
    def give_up_setuid():
        capability_drop, cap_setgid, cap_setuid = 24, 6, 7
        for capability in (cap_setgid, cap_setuid):
            ctypes.CDLL(None).prctl(capability_drop, ctypes.c_ulong(capability))

    path = put(data / "file")
    start_daemon("--source", data, preexec_fn=give_up_setuid)
    assert User(0, (TEAM,)).run(read, path) == PUBLIC
    with pytest.raises(PermissionError, match="CAP_SETUID"):
        BOB.run(read, path)


def enter_mount_namespace(shown, at):
    new_mounts, bind, private_throughout = 0x20000, 0x1000, 0x44000
    libc = ctypes.CDLL(None)
    return not (
        libc.unshare(new_mounts)
        or libc.mount(None, b"/", None, ctypes.c_ulong(private_throughout), None)
        or libc.mount(bytes(shown), bytes(at), None, ctypes.c_ulong(bind), None)
    )


@pytest.mark.parametrize("link", [False, True], ids=["path", "link"])
def test_a_client_whose_mounts_disagree_is_refused(daemon, data, scratch, link):
    path, same = put(data / "covered/file"), put(data / "same")
    if link:
        path.unlink()
        path.symlink_to(same)
    theirs = put(scratch / "theirs/file", b"another file by the same path")
    with Session(ROOT) as host, Session(ROOT) as container:
        assert host.run(read, path) == PUBLIC
        if not container.run(enter_mount_namespace, theirs.parent, path.parent):
            pytest.skip("a mount namespace takes CAP_SYS_ADMIN")
        assert container.run(read, same) == PUBLIC
        with pytest.raises(fc.NotServed, match="mount"):
            container.run(read, path)


def test_a_url_is_the_same_in_every_mount_namespace(nfs_daemon, data, scratch):
    path = put(data / "file")
    (scratch / "empty").mkdir()
    with Session(ROOT) as container:
        if not container.run(enter_mount_namespace, scratch / "empty", data):
            pytest.skip("a mount namespace takes CAP_SYS_ADMIN")
        assert container.run(read, path) == PUBLIC
