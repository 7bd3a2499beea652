"""What the periodic checks cost the source, and what they notice, for several layouts."""

import os
import re
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from seeded_files import fetched, read, reads_right, save

import featurecache as fc
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

CLIPS = 100


def make_clips(top, files_each=1, count=CLIPS):
    paths = [top / f"clip{clip:03}/{n}.npy" for clip in range(count) for n in range(files_each)]
    for seed, path in enumerate(paths):
        save(path, seed, 1024)
    return paths


def rate_of(count, seconds):
    began, before = time.monotonic(), count()
    time.sleep(seconds)
    return (count() - before) / (time.monotonic() - began)


def is_denied(path):
    try:
        read(path)
    except PermissionError:
        return True
    return False


@pytest.fixture
def serve(proxy, start_daemon, data):
    return lambda *flags: start_daemon("--source", f"{data}={proxy.url}", *flags)


@pytest.mark.parametrize("files_each", [1, 3])
def test_a_directory_costs_one_call_in_each_interval(serve, proxy, data, files_each):
    paths = make_clips(data / "a/b/c", files_each)
    daemon = serve("--revalidate", 1)
    assert reads_right(paths)
    began = proxy.calls.total()
    eventually(lambda: proxy.calls.total() > began + 2 * CLIPS)
    accesses = proxy.calls["ACCESS"]
    assert 0 < rate_of(lambda: proxy.calls.total(), 2.7) < 1.6 * CLIPS
    assert proxy.calls["ACCESS"] == accesses
    assert not daemon.status()["revalidate_late"]


def test_a_deep_tree_costs_a_few_calls_for_each_level(serve, proxy, data):
    depth = 200
    paths = [data.joinpath(*"d" * level, "a.npy") for level in range(depth)]
    for path in paths:
        save(path, 1, 1024)
    serve("--revalidate", 2)
    assert reads_right(paths[:1])
    assert fc.warm(data)["done_files"] == depth
    assert proxy.calls.total() < 6 * depth
    before = proxy.calls
    eventually(lambda: (proxy.calls - before)["READDIRPLUS"] > 2 * depth)
    # That was two rounds of checks, of which the first had no stored handles.
    assert (proxy.calls - before).total() < 8 * depth


@pytest.mark.parametrize("verb", ["refresh", "verify"])
def test_a_check_on_demand_looks_up_each_directory_once(serve, proxy, data, verb):
    paths = [data.joinpath(*"d" * level, "a.npy") for level in range(100)]
    for path in paths:
        save(path, 1, 1024)
    daemon = serve("--revalidate", 0)
    fc.warm(data)
    assert reads_right(paths)
    save(paths[50], 2, 2048)
    before = proxy.calls.total()
    daemon.ctl(verb, expect=int(verb == "verify"))
    assert proxy.calls.total() - before < 5 * len(paths)
    assert reads_right(paths)


def test_the_rate_holds_and_lateness_is_reported(serve, proxy, data, scratch):
    paths = make_clips(data / "set")
    config = scratch / "config.json"
    config.write_text('{"check_rate": 30}')
    daemon = serve("--revalidate", 1, "--config", config)
    assert reads_right(paths)
    eventually(lambda: daemon.status()["revalidate_late"])
    assert 0 < rate_of(lambda: proxy.calls.total(), 2) < 1.2 * 30
    assert "--check-rate 30" in " ".join(daemon.ctl("status").stdout.split())
    assert daemon.log.read_text().count("cannot be kept within --check-rate 30") == 1

    config.write_text('{"check_rate": 0}')
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: not daemon.status()["revalidate_late"])


def test_the_rate_holds_through_the_kernel(start_daemon, data, scratch):
    paths = [data / f"{number}.npy" for number in range(300)]
    for path in paths:
        save(path, 1, 1024)
    daemon = start_daemon("--source", data, "--revalidate", 1, "--check-rate", 50)
    assert reads_right(paths)
    log = scratch / "trace"
    trace = ["strace", "-f", "-o", log, "-e", "trace=statx", "-p", str(daemon.process.pid)]
    with subprocess.Popen(trace, stderr=subprocess.PIPE, text=True) as tracer:
        if "not permitted" in tracer.stderr.readline():
            pytest.skip("tracing the daemon needs root")
        eventually(lambda: daemon.status()["revalidate_late"])
        rate = rate_of(lambda: len(re.findall(r'\.npy", AT_STATX_FORCE', log.read_text())), 2)
        tracer.terminate()
    assert 0 < rate < 1.2 * 50


def test_a_change_high_in_the_tree_does_not_wait_for_the_files(serve, proxy, data):
    paths = make_clips(data / "set", count=400)
    serve("--revalidate", 1, "--check-rate", 20)
    assert reads_right(paths)
    before = proxy.calls.total()
    (data / "set").chmod(0o700)  # root is squashed
    eventually(lambda: is_denied(paths[-1]))
    assert proxy.calls.total() - before < len(paths) / 2
    assert all(map(is_denied, paths))


def close_clip(path):
    path.parent.chmod(0o744)


def close_top(path):
    path.parents[3].chmod(0o744)


def close_file(path):
    path.chmod(0o600)


@pytest.mark.parametrize("close", [close_clip, close_top, close_file])
def test_a_permission_that_is_removed_is_noticed(serve, proxy, data, close):
    paths = make_clips(data / "a/b", files_each=3, count=3)
    serve("--revalidate", 0.5)
    assert reads_right(paths)
    eventually(lambda: proxy.calls["READDIRPLUS"] > 8)
    close(paths[1])
    eventually(lambda: is_denied(paths[1]))


def swap(level):
    """The old directory lives on under another name, so its handle still works."""

    def change(path):
        directory = path.parents[level]
        directory.rename(directory.with_name("old"))
        save(path, 999, 1024)

    return change


def remove_and_make_again(path):
    shutil.rmtree(path.parent)
    save(path, 999, 1024)


def repoint_link(path):
    link = path.parents[2]
    save(link.with_name("other") / path.relative_to(link), 999, 1024)
    link.with_name("draft").symlink_to("other")
    os.replace(link.with_name("draft"), link)


@pytest.mark.parametrize("over_nfs", [True, False], ids=["nfs", "directory"])
@pytest.mark.parametrize(
    "change",
    [swap(0), swap(1), remove_and_make_again, repoint_link],
    ids=["swap clip", "swap set", "remove", "repoint"],
)
def test_a_directory_that_is_replaced_is_noticed(request, start_daemon, data, change, over_nfs):
    make_clips(data / "real/set", files_each=2, count=3)
    (data / "link").symlink_to("real")
    paths = sorted((data / "link").glob("*/*/*.npy"))
    source = f"{data}={request.getfixturevalue('nfs').url}" if over_nfs else data
    daemon = start_daemon("--source", source, "--revalidate", 0.4)
    assert reads_right(paths)
    before = fetched(daemon)
    time.sleep(1)  # for the checks to store the handles
    assert reads_right(paths) and fetched(daemon) == before
    change(paths[0])
    eventually(lambda: np.array_equal(read(paths[0]), np.load(paths[0])))
