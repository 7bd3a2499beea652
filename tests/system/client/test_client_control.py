"""featurectl's verbs, from Python."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

import featurecache as fc
from rig.ctl import cached, write_files
from rig.daemon import eventually


def test_warm_takes_paths_in_any_form(daemon, data, monkeypatch):
    write_files(data, ["a.bin", "b.bin", "c.bin", "d/e.bin", "d/f.txt"])
    monkeypatch.chdir(data)
    assert fc.warm(data, dry_run=True)["files"] == 5
    assert cached(data) == set()
    fc.warm("a.bin", [data / "b.bin"])
    fc.warm("d", include="*.bin", name="mine", rate="1G")
    assert cached(data) == {"a.bin", "b.bin", "d/e.bin"}
    fc.evict("mine")
    assert cached(data) == {"a.bin", "b.bin"}
    assert fc.verify()["done_files"] == 2


def test_a_pin_holds_until_it_is_removed(daemon, data):
    names = write_files(data, 3)
    fc.pin(data, ttl="1h")
    assert fc.status()["memory"]["pinned"] > 0
    with pytest.raises(OSError, match="pinned"):
        fc.evict(data)
    assert cached(data) == names
    fc.unpin(data)
    fc.evict(data)
    assert cached(data) == set()


def test_failures_name_their_paths(daemon, data, scratch):
    names = write_files(data, 1)
    with pytest.raises(FileNotFoundError, match="missing"):
        fc.warm(data, data / "missing")
    assert cached(data) == names
    with pytest.raises(fc.NotServed, match=str(scratch)):
        fc.warm(scratch)
    for verb in (fc.warm, fc.evict, fc.refresh):
        with pytest.raises(ValueError, match="at least one"):
            verb([])


def test_what_does_not_fit_is_an_error(start_daemon, data):
    write_files(data, 12, 1 << 20)
    start_daemon("--source", data, "--capacity", "8M")
    for verb, anything_fetched in [(fc.pin, False), (fc.warm, True)]:
        with pytest.raises(OSError, match=str(data)) as failure:
            verb(data)
        assert failure.value.errno == errno.ENOSPC
        assert bool(cached(data)) == anything_fetched


def test_a_warm_can_be_cancelled(daemon, data):
    names = write_files(data, 20, 1 << 20)
    fc.warm(data, rate="1M", wait=False)
    assert fc.cancel(data)["cancelled"] == 1
    assert cached(data) < names


def test_a_warm_goes_on_after_a_restart(nfs_daemon, proxy, data):
    names = write_files(data, 3)
    with ThreadPoolExecutor(1) as threads:
        with proxy.stalled():
            warm = threads.submit(fc.warm, data)
            eventually(lambda: fc.status()["jobs"])
            nfs_daemon.kill()
        nfs_daemon.start()
        warm.result()
    assert cached(data) == names
