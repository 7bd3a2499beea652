"""Files that change at their source, over NFS and in a directory."""

import errno
import mmap
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from seeded_files import MIB, fetched, read, reads_right, save, save_many

import featurecache as fc
from rig.daemon import eventually
from rig.workload import backdate

pytestmark = pytest.mark.sanitized


@pytest.fixture(params=["nfs", "directory"])
def serve(request, start_daemon, data):
    source = f"{data}={request.getfixturevalue('nfs').url}" if request.param == "nfs" else data
    return lambda *flags: start_daemon("--source", source, "--capacity", "256M", *flags)


def overwrite(path):
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"replaced")


def overwrite_and_set_mtime_back(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_over(path):
    save(path, 99, 8192)


def truncate(path):
    os.truncate(path, 2000)


def outcome(path, load):
    try:
        return load(path).tobytes()
    except FileNotFoundError:
        return "missing"
    except ValueError:
        return "damaged"


CHANGES = [overwrite, overwrite_and_set_mtime_back, rename_over, truncate, os.unlink]


@pytest.mark.parametrize("neighbours", [0, 80], ids=["looked up", "listed"])
def test_the_sweep_finds_every_kind_of_change(serve, data, neighbours):
    paths = save_many(data, len(CHANGES) + neighbours, 4096)
    daemon = serve("--revalidate", "0.4")
    assert reads_right(paths)
    before = fetched(daemon)
    for change, path in zip(CHANGES, paths, strict=False):
        change(path)
    eventually(lambda: all(outcome(path, read) == outcome(path, np.load) for path in paths))
    assert fetched(daemon) - before < 8 * 8192


def test_after_refresh_no_read_is_stale(serve, data):
    paths = save_many(data, len(CHANGES), 4096)
    serve("--revalidate", "0")
    arrays = [fc.open(path) for path in paths]
    originals = [outcome(path, read) for path in paths]
    for change, path in zip(CHANGES, paths, strict=True):
        change(path)
    assert [outcome(path, read) for path in paths] == originals
    assert fc.refresh(data)["changed"] == len(CHANGES)
    assert [outcome(array, np.array) for array in arrays] == [outcome(p, np.load) for p in paths]


def test_refresh_reaches_a_file_that_was_read_through_a_link(serve, data):
    save(data / "real" / "a.npy", 1)
    (data / "link").symlink_to("real")
    serve()
    read(data / "link" / "a.npy")
    expected = save(data / "real" / "a.npy", 2)
    fc.refresh(data / "real")
    assert np.array_equal(read(data / "link" / "a.npy"), expected)


def test_a_link_that_is_repointed_is_followed(serve, data):
    save(data / "v1" / "a.npy", 1)
    expected = save(data / "v2" / "a.npy", 2)
    (data / "latest").symlink_to("v1")
    serve()
    read(data / "latest" / "a.npy")
    (data / "latest").unlink()
    (data / "latest").symlink_to("v2")
    fc.refresh(data / "latest")
    assert np.array_equal(read(data / "latest" / "a.npy"), expected)


def test_a_missing_file_is_found_as_soon_as_it_is_added(serve, data):
    serve()
    with pytest.raises(FileNotFoundError):
        fc.open(data / "a.npy")
    expected = save(data / "a.npy", 1)
    assert np.array_equal(read(data / "a.npy"), expected)
    assert len(fc.Clips(data)) == 1


def test_a_half_written_file_is_an_error_until_it_is_whole(serve, data):
    expected = save(data / "a.npy", 1, 8192)
    whole = (data / "a.npy").read_bytes()
    serve()
    with (data / "a.npy").open("wb", buffering=0) as file:
        file.write(whole[:5000])
        with pytest.raises(fc.FormatError):
            fc.open(data / "a.npy")
        file.write(whole[5000:])
    assert np.array_equal(read(data / "a.npy"), expected)


def test_the_next_run_checks_what_the_last_one_left(serve, data):
    save_many(data, 3)
    daemon = serve()
    script = f"import featurecache as fc; print(fc.open({str(data / '0000.npy')!r})[:].sum())"

    def run():
        return int(subprocess.check_output([sys.executable, "-c", script]))

    run()
    eventually(lambda: daemon.status()["clients"] == 0)
    expected = save(data / "0000.npy", 5)
    assert run() == expected.sum()


def test_a_write_that_leaves_no_trace_just_after_a_fetch_is_caught(serve, data):
    save(data / "a.npy", 1, 4096, settled=False)
    serve("--revalidate", "1")
    with (data / "a.npy").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        # Only the first write to a mapped page moves the file's times.
        mapped[-1] = 1
        assert read(data / "a.npy")[-1, -1] == 1
        mapped[-1] = 2
    eventually(lambda: read(data / "a.npy")[-1, -1] == 2)


def test_verify_drops_a_copy_that_differs(serve, data):
    save_many(data, 2, 4096)
    daemon = serve()
    with (data / "0001.npy").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[-1] = 1
        backdate(data / "0001.npy")
        fc.warm(data)
        mapped[-1] = 2
    assert "0001.npy" in daemon.ctl("verify", expect=1).stderr
    assert read(data / "0001.npy")[-1, -1] == 2


@pytest.mark.parametrize("capacity", ["256M", "1M"], ids=["cached", "read through"])
def test_each_result_is_one_version_while_a_writer_replaces_the_file(serve, data, capacity):
    serve("--revalidate", "0.2", "--capacity", capacity)
    stop = threading.Event()

    def write(version):
        np.save(data / "draft.npy", np.full((3 * MIB // 4 + version % 3,), version, np.uint32))
        (data / "draft.npy").rename(data / "a.npy")

    def keep_writing():
        version = 0
        while not stop.wait(0.02):
            write(version := version + 1)

    write(0)
    writer = threading.Thread(target=keep_writing)
    writer.start()
    seen = set()
    try:
        while len(seen) < 8:
            try:
                array = read(data / "a.npy")
            except OSError as error:  # it was replaced during three tries in a row
                assert error.errno == errno.EBUSY
                continue
            assert (array == array[0]).all()
            assert len(array) == 3 * MIB // 4 + array[0] % 3
            seen.add(int(array[0]))
    finally:
        stop.set()
        writer.join()


def test_a_file_overwritten_during_its_fetch_is_fetched_again(serve, data):
    save(data / "a.npy", 1, 4 * MIB)
    daemon = serve()
    job = threading.Thread(target=fc.warm, args=[data], kwargs={"rate": "4M"})
    job.start()
    eventually(lambda: fetched(daemon) > 0)
    with (data / "a.npy").open("r+b") as file:
        file.seek(128)
        file.write(b"\7" * (4 * MIB))
    job.join()
    fc.refresh()
    assert (read(data / "a.npy") == 7).all()


def test_cached_files_are_listed_and_read_while_the_source_is_down(nfs, start_daemon, data):
    paths = save_many(data, 70, 4096)
    daemon = start_daemon("--source", f"{data}={nfs.url}", "--revalidate", "0.4")
    daemon.ctl("warm", data)
    nfs.kill()
    assert len(fc.Clips(data)) == 70
    assert reads_right(paths)
    eventually(lambda: daemon.status()["sweep_age_seconds"] > 1)
    nfs.start()
    eventually(lambda: daemon.status()["sweep_age_seconds"] < 1)
