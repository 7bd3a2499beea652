"""fc.open_fd: real descriptors of cached files."""

import errno
import fcntl
import json
import mmap
import os
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from seeded_files import MIB, fetched, memory, save, save_many

import featurecache as fc
from rig.build import BUILD
from rig.daemon import eventually
from rig.users import User
from rig.workload import backdate

pytestmark = pytest.mark.sanitized

SMALL, LARGE = 100_000, 5 * MIB + 123
EITHER_SIZE = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")


def put(path, size, seed=0):
    draft = path.with_name(".draft")
    draft.write_bytes(np.random.default_rng(seed).bytes(size))
    backdate(draft)
    return draft.rename(path)


def opened(path):
    return open(fc.open_fd(path), "rb", buffering=0)


def read(path):
    with opened(path) as file:
        return file.read()


def inode(path):
    """Of the memory behind a descriptor."""
    with opened(path) as file:
        return os.fstat(file.fileno()).st_ino


def mapped_inode(array):
    address = array.__array_interface__["data"][0]
    with open("/proc/self/maps") as maps:
        for span, _, _, _, number, *_ in map(str.split, maps):
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= address < end:
                return int(number)
    raise LookupError(address)


@pytest.mark.parametrize("size", [0, 1, 4096, MIB, MIB + 1, 2 * MIB, 20 * MIB + 5])
def test_a_descriptor_has_exactly_the_files_bytes(any_cache, data, size):
    path = put(data / "a", size)
    for _ in "cold", "hot":
        with opened(path) as file:
            assert os.fstat(file.fileno()).st_size == size
            assert not os.get_inheritable(file.fileno())
            assert file.read() == path.read_bytes()


@EITHER_SIZE
def test_each_descriptor_has_its_own_offset(daemon, data, size):
    content = put(data / "a", size).read_bytes()
    with opened(data / "a") as first, opened(data / "a") as second:
        assert first.read(1000) == content[:1000]
        assert second.read(10) == content[:10]
        assert first.read(10) == content[1000:1010]


@EITHER_SIZE
def test_no_write_passes_through(daemon, data, size):
    path = put(data / "a", size)
    with opened(path) as file, open(f"/proc/self/fd/{file.fileno()}", "r+b", buffering=0) as again:
        assert fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        for fd in file.fileno(), again.fileno():
            for write in (
                lambda fd: os.write(fd, b"x"),
                lambda fd: os.ftruncate(fd, 1),
                lambda fd: os.posix_fallocate(fd, 0, 2 * size),
                lambda fd: mmap.mmap(fd, 0),
            ):
                with pytest.raises(OSError, match=r"Bad file|Invalid arg|not permitted|denied"):
                    write(fd)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as private:
            private[:4] = b"mine"
        assert file.read() == read(path) == path.read_bytes()


@pytest.mark.parametrize("first", ["open_fd", "warm", "open"])
def test_a_large_file_is_one_copy_and_one_fetch(nfs_daemon, data, first):
    path = data / "a.npy"
    array, size = save(path, 0, 24 * MIB), path.stat().st_size
    if first == "warm":
        fc.warm(path)
    elif first == "open":
        assert len(fc.read_bytes(path)) == size
    with ThreadPoolExecutor(8) as ranks:
        (shared,) = set(ranks.map(inode, [path] * 8))
    view = fc.open(path)[:]
    assert np.array_equal(view, array)
    assert mapped_inode(view) == shared
    eventually(lambda: size <= memory(nfs_daemon)["used"] <= size + 8192)
    assert fetched(nfs_daemon) == size


def test_a_file_moves_out_of_a_shared_segment_and_leaves_the_others_right(daemon, data):
    paths = save_many(data, 12, 3 * MIB // 2)
    fc.warm(data)
    views = [fc.open(path)[:] for path in paths]
    for path in paths[::2] + paths:
        assert read(path) == path.read_bytes()
    assert all(np.array_equal(view, np.load(path)) for view, path in zip(views, paths, strict=True))
    del views
    total = sum(path.stat().st_size for path in paths)
    eventually(lambda: memory(daemon)["used"] < 1.01 * total)
    assert fetched(daemon) == total


def test_a_file_that_fits_only_once_is_still_shared(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "8M")
    fc.pin(path := put(data / "a", LARGE))
    with opened(path) as file:
        assert inode(path) == os.fstat(file.fileno()).st_ino
        assert file.read() == path.read_bytes()
    assert memory(daemon)["pinned"] == LARGE


@pytest.mark.parametrize("is_in_table", [False, True], ids=["npy", "compressed npz"])
def test_a_writable_load_of_a_shared_file_is_a_private_mapping(daemon, data, is_in_table):
    array = np.random.default_rng(0).random(400_000)
    with open(path := data / "a", "wb") as file:
        (np.savez_compressed if is_in_table else np.save)(file, array)
    backdate(path)
    shared = inode(path)
    for _ in range(2):
        loaded = fc.load(path)["arr_0"] if is_in_table else fc.load(path)
        assert np.array_equal(loaded, array)
        assert mapped_inode(loaded) != 0
        assert (mapped_inode(loaded) == shared) != is_in_table
        loaded[:] = 0
    assert read(path) == path.read_bytes()


def test_only_files_that_are_asked_for_get_a_memfd(kept, data, tmpfs):
    paths = save_many(data, 4, 2 * MIB)
    fc.warm(data)
    read(put(data / "small", SMALL))
    assert not list(tmpfs.glob("featurecache-file-*"))
    read(paths[1])
    assert len(list(tmpfs.glob("featurecache-file-*"))) == 1


def test_it_outlives_eviction_a_change_and_the_daemon_and_counts_as_held(daemon, data):
    content = put(data / "a", LARGE).read_bytes()
    put(data / "b", LARGE)
    with opened(data / "a") as file, opened(data / "b") as other:
        mapping = mmap.mmap(other.fileno(), 0, prot=mmap.PROT_READ)
        other.close()
        put(data / "a", LARGE, seed=1)
        fc.refresh()
        assert read(data / "a") == (data / "a").read_bytes()
        daemon.ctl("evict", "--all")
        pages = -(-LARGE // mmap.PAGESIZE) * mmap.PAGESIZE
        eventually(lambda: memory(daemon)["held"] == memory(daemon)["used"] == 2 * pages)
        mapping.close()
        eventually(lambda: memory(daemon)["used"] == pages)
        daemon.kill()
        assert file.read() == content


def test_a_file_that_is_still_mapped_is_not_evicted_to_make_room(start_daemon, data):
    daemon = start_daemon("--source", data, "--capacity", "12M")
    closed, mapped, pinned = (put(data / name, LARGE) for name in ("closed", "mapped", "pinned"))
    read(closed)
    with opened(mapped) as file:
        shared = os.fstat(file.fileno()).st_ino
        mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with mapping:
        fc.pin(pinned)
        assert (inode(mapped), fetched(daemon)) == (shared, 3 * LARGE)


def test_a_warm_can_give_large_files_their_memfds_at_once(kept, data, tmpfs):
    paths = [*save_many(data, 3, 2 * MIB), put(data / "small", SMALL)]
    connection = fc._core.Connection()
    request = {"verb": "warm", "targets": [str(data)], "standalone": True}
    job = json.loads(connection.control(json.dumps(request)))["job"]
    connection.control(json.dumps({"verb": "wait", "job": job, "seconds": 60}))
    connection.close()
    warmed = {entry.stat().st_ino for entry in tmpfs.glob("featurecache-file-*")}
    assert warmed == set(map(inode, paths[:3]))


def test_a_hot_open_of_a_small_file_needs_no_daemon(daemon, data):
    content = put(data / "a", SMALL).read_bytes()
    read(data / "a")
    daemon.kill()
    assert read(data / "a") == content


def test_a_restart_keeps_the_same_memory(kept, data, tmpfs):
    path = data / "a.npy"
    array, before, used = save(path, 0, 3 * MIB), inode(path), memory(kept)["used"]
    kept.kill()
    kept.start()
    assert (inode(path), memory(kept)["used"], fetched(kept)) == (before, used, 0)
    assert np.array_equal(fc.open(path)[:], array)
    kept.ctl("evict", "--all")
    eventually(lambda: memory(kept)["used"] == 0)
    assert [entry.name for entry in tmpfs.iterdir()] == ["featurecache-state"]


@pytest.mark.parametrize("lost", ["featurecache-file-*", "featurecache-segment-*"])
def test_half_of_a_stored_file_is_freed_and_fetched_again(kept, data, tmpfs, lost):
    inode(path := put(data / "a", LARGE))
    kept.stop()
    next(tmpfs.glob(lost)).unlink()
    kept.start()
    eventually(lambda: memory(kept)["used"] == 0)
    assert [entry.name for entry in tmpfs.iterdir()] == ["featurecache-state"]
    assert read(path) == path.read_bytes()


def test_past_the_limit_on_fds_files_are_copied(start_daemon, data):
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))  # noqa: E731
    daemon = start_daemon("--source", data, "--capacity", "256M", preexec_fn=limit)
    paths = [put(data / str(seed), MIB + 1, seed) for seed in range(70)]
    assert all(read(path) == path.read_bytes() for path in paths)
    for count, path in enumerate(paths):
        with opened(path) as file:
            assert (inode(path) == os.fstat(file.fileno()).st_ino) == (count < 128 // 4)
    assert daemon.status()["datasets"][0]["resident_files"] == len(paths)


def test_errors_are_those_of_any_read(no_room, data, scratch):
    with open(data / "huge", "wb") as file:
        file.truncate(257 * MIB)
    with pytest.raises(OSError, match=r"no room.*limit of 256") as caught:
        fc.open_fd(data / "huge")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(data / "huge"))
    for path, error in (
        (data / "missing", FileNotFoundError),
        (data, IsADirectoryError),
        (put(scratch / "outside", 1), fc.NotServed),
    ):
        with pytest.raises(error):
            fc.open_fd(path)


@needs_root
@EITHER_SIZE
def test_access_is_checked_for_each_user(kept, data, size):
    public, secret = put(data / "public", size), put(data / "secret", size, seed=1)
    secret.chmod(0o600)
    assert read(secret) == secret.read_bytes()
    with opened(public) as file:
        is_shared = User(61002).run(inode, public) == os.fstat(file.fileno()).st_ino
    assert is_shared == (size == LARGE)
    assert User(61002).run(read, public) == public.read_bytes()
    with pytest.raises(PermissionError):
        User(61002).run(read, secret)


def read_bytes(path):
    return bytes(fc.read_bytes(path))


@needs_root
def test_a_link_shares_the_bytes_of_a_file_whose_own_name_is_private(daemon, data):
    (data / "private").mkdir(0o700)
    os.link(path := put(data / "private/a", LARGE), link := data / "link")
    with opened(path) as file:
        assert User(61002).run(read_bytes, link) == path.read_bytes()
        assert User(61002).run(inode, link) == os.fstat(file.fileno()).st_ino


def print_attributes(path):
    program = BUILD / "tests" / "print_attributes"
    return subprocess.run([program, path], capture_output=True, text=True, check=False)


def attributes_of(path):
    """As tests/c/print_attributes.c prints them."""
    about = path.stat()
    names = "dev", "ino", "mode", "nlink", "uid", "gid", "size", "blocks"
    times = (divmod(time, 10**9) for time in (about.st_mtime_ns, about.st_ctime_ns))
    return [str(getattr(about, f"st_{name}")) for name in names] + [f"{s}.{n:09}" for s, n in times]


@EITHER_SIZE
@pytest.mark.parametrize("served", ["daemon", "kept", "nfs_daemon"])
def test_stat_and_fstat_give_the_sources_attributes(request, served, data, size):
    path = put(data / "a", size)
    os.link(path, data / "b")
    path.chmod(0o654)
    if os.geteuid() == 0:
        os.chown(path, 61001, 61100)
    os.utime(path, ns=(0, 1_234_567_890 if served == "nfs_daemon" else -1_234_567_890))
    request.getfixturevalue(served)
    lines = [
        line.split() for name in "aab" for line in print_attributes(data / name).stdout.splitlines()
    ]
    # A source that is a URL has no device of its own, so it gets a made-up one.
    device = lines[0][0] if served == "nfs_daemon" else attributes_of(path)[0]
    assert lines == [[device, *attributes_of(path)[1:]]] * 9


@EITHER_SIZE
def test_a_cached_file_needs_no_nfs_call(nfs_daemon, proxy, data, size):
    read(path := put(data / "a", size))
    before = proxy.calls
    assert print_attributes(path).returncode == 0
    assert read(path) == path.read_bytes()
    assert proxy.calls == before


def test_cached_only_reads_nothing_that_does_not_fit(no_room, data):
    assert print_attributes(put(data / "a", SMALL)).returncode == errno.ENOSPC
    assert fetched(no_room) == 0
