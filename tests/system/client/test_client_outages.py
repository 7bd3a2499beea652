"""Finding, starting and waiting for the daemon."""

import contextlib
import os
import signal
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor

import pytest

import featurecache as fc
from featurecache import _core
from rig.client import Script, assert_same, noise, save
from rig.ctl import ctl, ctl_json
from rig.daemon import daemons_of, eventually


@pytest.fixture
def two_files(data):
    return [save(data / f"{n}.npy", noise(n, (1000, 1024))) for n in range(2)]


def test_a_process_that_never_reached_a_daemon_gives_up(data):
    with Script("fc.open(sys.argv[1])", data / "a.npy", FEATURECACHE_TIMEOUT="inf") as script:
        errors = script.finish(1)
    assert "featurecache.Unavailable" in errors
    assert "/nonexistent/featurecache.sock" in errors
    assert "a.npy" in errors


def test_a_bad_timeout_is_named(monkeypatch, data):
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "soon")
    with pytest.raises(OSError, match=r"FEATURECACHE_TIMEOUT.*soon"):
        fc.open(data / "a.npy")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_mapped_files_are_read_and_misses_time_out(daemon, two_files, monkeypatch, how):
    fc.open(two_files[0])[:]
    daemon.process.send_signal(how)
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "0.3")
    for options in ({}, {"writable": True}):
        assert_same(fc.open(two_files[0], **options)[:], noise(0, (1000, 1024)))
    with pytest.raises(fc.Unavailable, match=r"1\.npy"):
        fc.open(two_files[1])


def test_no_wait_tells_a_frozen_daemon_from_a_slow_source(nfs_daemon, proxy, two_files):
    with ThreadPoolExecutor(1) as threads:
        with proxy.stalled():
            slow = threads.submit(_core.File, two_files[0], _core.NO_WAIT)
            with pytest.raises(futures.TimeoutError):
                slow.result(1.5)
        assert slow.result().size == two_files[0].stat().st_size
    nfs_daemon.process.send_signal(signal.SIGSTOP)
    with pytest.raises(fc.Unavailable, match=r"the daemon at .* does not answer"):
        _core.File(two_files[1], _core.NO_WAIT)


def test_a_forked_child_reads_on_while_the_daemon_is_away(daemon, two_files):
    code = """
        fc.open(sys.argv[1])[:]; say(); wait()
        if os.fork() == 0:
            say(np.array_equal(fc.open(sys.argv[1])[:], np.load(sys.argv[1])))
    """
    with Script(code, two_files[0]) as script:
        script.hear()
        daemon.kill()
        script.go()
        assert script.hear() == "True"


def test_a_miss_waits_says_so_and_resumes(daemon, two_files):
    code = """
        fc.open(sys.argv[1]); say(); wait()
        say(np.array_equal(fc.open(sys.argv[2])[:], np.load(sys.argv[2])))
    """
    with Script(code, *two_files) as script:
        script.hear()
        daemon.kill()
        script.go()
        notice = script.process.stderr.readline()
        assert "waiting" in notice
        assert "1.npy" in notice
        daemon.start()
        assert script.hear() == "True"


def test_ctrl_c_ends_a_wait_and_later_reads_are_right(nfs_daemon, proxy, two_files):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            fc.open(sys.argv[1])
        except KeyboardInterrupt:
            say("interrupted")
        wait()
        say(np.array_equal(fc.open(sys.argv[2])[:], np.load(sys.argv[2])))
    """
    with proxy.stalled(), Script(code, *two_files) as script:
        eventually(fc.clients)
        script.process.send_signal(signal.SIGINT)
        assert script.hear() == "interrupted"
        proxy.resume()
        script.go()
        assert script.hear() == "True"


def test_a_slow_miss_holds_up_no_other_thread(nfs_daemon, proxy, two_files):
    fc.warm(two_files[0])
    with ThreadPoolExecutor(1) as threads:
        with proxy.stalled():
            before = proxy.calls
            miss = threads.submit(lambda: fc.open(two_files[1])[:])
            eventually(lambda: proxy.calls != before)
            assert_same(fc.open(two_files[0])[:], noise(0, (1000, 1024)))
            assert not miss.done()
        assert_same(miss.result(), noise(1, (1000, 1024)))


def test_no_old_version_is_read_after_a_restart(daemon, two_files):
    array = fc.open(two_files[0])
    array[:]
    daemon.kill()
    save(two_files[0], newer := noise(9, (5, 5)))
    daemon.start()
    assert_same(array[:], newer)


def test_ranks_that_race_and_die_leave_one_warm_daemon(own_directory, two_files):
    code = """
        import signal
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.set_inheritable(os.dup(1), True)
        say(); wait()
        say(np.array_equal(fc.open(sys.argv[1])[:], np.load(sys.argv[1]))); wait(); wait()
    """
    seen = set()
    for ending in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
        with contextlib.ExitStack() as stack:
            ranks = [stack.enter_context(Script(code, two_files[0])) for _ in range(4)]
            for step in (Script.hear, Script.go):
                for rank in ranks:
                    step(rank)
            assert [rank.hear() for rank in ranks] == ["True"] * 4
            for rank in ranks:
                os.killpg(rank.process.pid, ending)
                rank.finish(-ending)
        status = ctl_json("status")
        assert daemons_of(own_directory) == [status["pid"]]
        seen.add((status["pid"], status["source_bytes"]))
    assert len(seen) == 1
    assert os.readlink(f"/proc/{status['pid']}/cwd") == "/"
    assert own_directory.stat().st_mode & 0o777 == 0o700


def test_only_a_miss_starts_the_daemon_again(own_directory, two_files):
    code = """
        for path in sys.argv[1:]:
            say(np.array_equal(fc.open(path)[:], np.load(path))); wait()
    """
    with Script(code, two_files[0], *two_files) as script:
        assert script.hear() == "True"
        ctl("stop")
        eventually(lambda: not daemons_of(own_directory))
        for daemons in (0, 1):
            script.go()
            assert script.hear() == "True"
            assert len(daemons_of(own_directory)) == daemons


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"FEATURECACHE_AUTOSTART": "0"}, "no daemon is running"),
        ({"FEATURECACHE_CAPACITY": "plenty"}, "plenty"),
    ],
)
def test_a_daemon_that_is_not_started_is_explained(own_directory, environment, cause):
    with Script("fc.status()", FEATURECACHE_TIMEOUT="0.5", **environment) as script:
        assert cause in script.finish(1)
    assert not daemons_of(own_directory)


def test_a_directory_that_others_may_use_is_refused(own_directory):
    own_directory.mkdir(0o755)
    with Script("fc.status()") as script:
        assert f"PermissionError: [Errno 13] {own_directory}" in script.finish(1)
