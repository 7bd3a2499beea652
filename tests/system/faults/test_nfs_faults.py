"""Whatever the server or the network does, a read gives the right bytes or a clear error."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import featurecache as fc
from rig.daemon import eventually
from rig.nfs import Proxy

pytestmark = pytest.mark.sanitized

MIB = 1 << 20
NFS3ERR_IO, NFS3ERR_STALE, NFS3ERR_NOTSUPP, NFS3ERR_JUKEBOX = 5, 70, 10004, 10008


def write(path, size=3 * MIB + 5):
    path.write_bytes(random.Random(path.name).randbytes(size))
    return path


def reads_right(path):
    return bytes(fc.read_bytes(path)) == path.read_bytes()


def source(daemon):
    (only,) = daemon.status()["sources"]
    return only


@pytest.fixture
def background():
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


def test_a_reply_cut_at_any_byte_is_asked_for_again(nfs_daemon, proxy, data):
    # Each word of the headers, an odd byte in each part, and places all through the data.
    places = [*range(0, 140, 4), 1, 7, 131, *random.Random(1).sample(range(MIB), 10), 2 * MIB]
    for at in places:
        path = write(data / f"cut{at}", MIB + at)
        proxy.cut(at)
        assert reads_right(path), at
    assert proxy.faults == len(places)


def test_large_reads_that_are_cut_midway_give_the_right_bytes(nfs_daemon, proxy, data):
    path = write(data / "big", 24 * MIB)
    proxy.cut(400_000, times=20)
    assert reads_right(path)
    assert proxy.faults == 20
    assert source(nfs_daemon)["errors"] > 0


@pytest.mark.parametrize("procedure", ["FSINFO", "LOOKUP", "ACCESS", "READLINK", "READDIRPLUS"])
def test_other_replies_may_be_cut_too(proxy, start_daemon, data, procedure):
    (data / "set").mkdir()
    (data / "set/link").symlink_to(write(data / "file"))
    proxy.cut(40, times=2, procedure=procedure)
    start_daemon("--source", f"{data}={proxy.url}")
    assert fc.warm(data / "set")["done_files"] == 1
    assert reads_right(data / "set/link")
    assert proxy.faults == 2


def test_a_reply_that_stops_halfway_is_asked_for_again(nfs_daemon, proxy, data):
    path = write(data / "file")
    proxy.hang(1000)
    assert reads_right(path)
    assert proxy.faults == 1


def test_short_reads_are_continued(nfs_daemon, proxy, data):
    path = write(data / "file")
    proxy.shorten(9999)
    assert reads_right(path)
    assert proxy.calls["READ"] > path.stat().st_size / 9999


def test_a_server_with_a_small_read_size(start_nfs, start_daemon, data):
    start_daemon("--source", f"{data}={start_nfs(max_read=65536).url}")
    assert reads_right(write(data / "file"))


def test_fragments_are_read_or_named(nfs_daemon, proxy, data):
    path = write(data / "file")
    proxy.fragment(5000)
    try:
        assert reads_right(path)
    except OSError as error:  # libnfs 6
        assert error.errno == errno.EPROTONOSUPPORT
        assert "fragments" in nfs_daemon.log.read_text()


@pytest.mark.parametrize("attributes", [True, False])
def test_a_file_rewritten_between_two_reads_is_not_mixed(
    nfs_daemon, proxy, data, background, attributes
):
    path = write(data / "file", 8 * MIB)
    proxy.strip_attributes(not attributes)
    proxy.shorten(MIB // 4)
    proxy.delay(50)
    reader = background(fc.read_bytes, path)
    eventually(lambda: proxy.bytes > MIB)
    old, new = path.read_bytes(), random.Random(2).randbytes(8 * MIB)
    with proxy.stalled(), path.open("r+b") as file:
        file.write(new)
    proxy.delay(0)
    assert bytes(reader.result()) in (old, new)


@pytest.mark.parametrize("status", [NFS3ERR_STALE, NFS3ERR_JUKEBOX])
def test_a_passing_error_is_not_seen(nfs_daemon, proxy, data, status):
    proxy.fail(status)
    assert reads_right(write(data / "file"))
    assert proxy.faults == 1


def test_an_io_error_is_reported_and_not_remembered(nfs_daemon, proxy, data):
    path = write(data / "file")
    proxy.fail(NFS3ERR_IO, times=1000)
    with pytest.raises(OSError, match="file") as failure:
        fc.read_bytes(path)
    assert failure.value.errno == errno.EIO
    proxy.fail(NFS3ERR_IO, times=0)
    assert reads_right(path)


def test_a_stale_root_is_mounted_again(nfs_daemon, proxy, data):
    assert reads_right(write(data / "first", 10))
    proxy.fail(NFS3ERR_STALE, procedure="LOOKUP")
    assert reads_right(write(data / "second", 10))
    assert proxy.calls["FSINFO"] == 2


@pytest.mark.parametrize("plus", [True, False])
def test_a_listing_of_several_pages(nfs_daemon, proxy, data, plus):
    names = [f"{number:0200}" for number in range(800)]
    for name in names:
        (data / name).touch()
    proxy.fail(NFS3ERR_NOTSUPP, procedure="READDIRPLUS", times=0 if plus else 1000)
    assert [os.path.basename(path) for path in fc.Clips(data).paths] == names
    assert proxy.calls["READDIRPLUS" if plus else "READDIR"] > 1


def test_a_read_outlasts_a_killed_server(nfs_daemon, nfs, proxy, data, background):
    cached, path = write(data / "cached"), write(data / "file", 16 * MIB)
    fc.warm(cached)
    before = proxy.calls["READ"]
    proxy.delay(200)
    reader = background(reads_right, path)
    eventually(lambda: proxy.calls["READ"] > before)
    nfs.kill()
    proxy.delay(0)
    eventually(lambda: not source(nfs_daemon)["up"])
    assert reads_right(cached)
    nfs.start()
    assert reader.result()
    log = nfs_daemon.log.read_text()
    assert (log.count(" is down: "), log.count(" is up again")) == (1, 1)


def test_a_stalled_server_is_an_error_in_time_and_then_recovers(nfs_daemon, nfs, data, monkeypatch):
    assert reads_right(write(data / "first"))
    path = write(data / "second")
    nfs.stall()
    with monkeypatch.context() as patch, pytest.raises(fc.Unavailable, match="second"):
        patch.setenv("FEATURECACHE_TIMEOUT", "1")
        fc.read_bytes(path)
    nfs.resume()
    assert reads_right(path)


def test_a_slow_server_is_not_starved_by_impatient_sweeps(proxy, start_daemon, data):
    start_daemon("--source", f"{data}={proxy.url}", "--revalidate", "0.2")
    assert reads_right(write(data / "swept", 10))
    proxy.delay(1500)
    assert reads_right(write(data / "file", 10))


def test_the_daemon_stops_while_the_server_is_stalled(nfs_daemon, proxy, data):
    path = write(data / "file")
    proxy.hang(1000, times=1000)
    fc.warm(path, wait=False)
    eventually(lambda: proxy.faults)
    nfs_daemon.stop()
    assert nfs_daemon.process.returncode == 0


def test_a_source_that_is_down_at_start_comes_up(nfs, start_daemon, data):
    nfs.kill()
    daemon = start_daemon("--source", f"{data}={nfs.url}")
    assert "refused" in eventually(lambda: source(daemon)["note"])
    nfs.start()
    eventually(lambda: source(daemon)["up"])
    assert reads_right(write(data / "file"))


def test_a_secure_export_names_the_cause(start_nfs, start_daemon, data):
    with Proxy(start_nfs(secure=True)) as unprivileged:
        start_daemon("--source", f"{data}={unprivileged.url}")
        with pytest.raises(PermissionError, match=r"secure.*1024"):
            fc.read_bytes(write(data / "file"))


def test_root_reads_a_secure_export(start_nfs, start_daemon, data):
    start_daemon("--source", f"{data}={start_nfs(secure=True).url}")
    assert reads_right(write(data / "file"))


def test_a_wrong_export_names_the_cause(nfs, start_daemon, data):
    start_daemon("--source", f"/wrong={nfs.url.replace(str(data), '/nothing')}")
    with pytest.raises(PermissionError, match="/nothing: it is not exported"):
        fc.read_bytes("/wrong/file")


@pytest.mark.parametrize("connections", [1, 4, 16])
def test_reads_are_spread_over_the_connections(proxy, start_daemon, data, connections):
    start_daemon("--source", f"{data}={proxy.url}", "--connections", connections)
    proxy.delay(20)
    assert reads_right(write(data / "file", 24 * MIB))
    # The handshake has one of its own, and closes it.
    assert connections / 2 <= proxy.connections - 1 <= connections


def test_reads_and_lookups_take_turns_on_one_connection(proxy, start_daemon, data):
    daemon = start_daemon("--source", f"{data}={proxy.url}", "--connections", 1)
    paths = [write(data / str(number), number * 9999) for number in range(64)]
    proxy.delay(2)
    with ThreadPoolExecutor(8) as readers:
        assert all(readers.map(reads_right, paths))
    assert source(daemon)["errors"] == 0


def test_two_prefixes_for_one_export_share_a_copy(proxy, start_daemon, data):
    daemon = start_daemon("--source", f"/one={proxy.url}", "--source", f"/one/two={proxy.url}")
    path = write(data / "file")
    fc.warm("/one/file")
    assert bytes(fc.read_bytes("/one/two/file")) == path.read_bytes()
    assert daemon.status()["source_bytes"] < 1.1 * path.stat().st_size


def test_paths_in_one_directory_share_the_walk_to_it(nfs_daemon, proxy, data):
    (data / "a/b/c").mkdir(parents=True)
    paths = [write(data / f"a/b/c/{number}", 10) for number in range(300)]
    fc.warm(paths)
    assert proxy.calls["LOOKUP"] < 1.1 * len(paths)
    assert proxy.calls["ACCESS"] < 1.1 * len(paths)
