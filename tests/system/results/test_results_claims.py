"""One process decodes a file, and another takes over if it fails."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from decoded import TAG, array_in, encoded, put, read, rows, state, store, version_of

from featurecache import _core
from rig.client import Script, assert_same
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

CLAIM = """
    from featurecache import _core
    say("asking")
    claim = _core.Claim((sys.argv[1], sys.argv[2]), True)
    say(claim.state)
"""


def test_many_threads_decode_each_file_once(daemon, data):
    paths = [put(data / str(number)) for number in range(20)]
    decoded = []

    def work(_):
        for number, path in enumerate(paths):
            with _core.Claim((path, TAG), True) as claim:
                if claim.state == "granted":
                    decoded.append(number)
                    claim.store(version_of(path), encoded(rows(number)))
            assert_same(read(path), rows(number))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, range(12)))
    assert sorted(decoded) == list(range(20))


def test_a_claim_is_busy_until_it_is_closed(daemon, data):
    path = put(data / "a")
    claim = _core.Claim((path, TAG), wait=False)
    assert (claim.state, state(path)) == ("granted", "busy")
    claim.close()
    with pytest.raises(ValueError, match="closed"):
        claim.store(version_of(path), encoded(rows(1)))
    store(path, rows(1))
    assert state(path) == "done"


def test_a_waiter_takes_over_from_a_holder_that_dies(daemon, data):
    path = put(data / "a")
    child = "    os.fork()\n    import time; time.sleep(600)"
    with Script(CLAIM + child, path, TAG) as holder:
        assert (holder.hear(), holder.hear()) == ("asking", "granted")
        with Script(CLAIM, path, TAG) as waiter:
            waiter.hear()
            assert state(path) == "busy"
            holder.process.kill()  # its forked child lives on
            assert waiter.hear() == "granted"


def test_a_stalled_decoder_is_duplicated_and_the_first_result_wins(start_daemon, data):
    start_daemon("--source", data, "--decode-timeout", 0.3)
    path = put(data / "a")
    with _core.Claim((path, TAG), True) as slow:
        store(path, rows(1))
        assert_same(array_in(slow.store(version_of(path), encoded(rows(2)))), rows(1))


def test_a_wait_can_be_cancelled_and_interrupted(daemon, data):
    path = put(data / "a")
    with _core.Claim((path, TAG), True):
        with pytest.raises(InterruptedError):
            _core.Claim((path, TAG), True, cancelled=lambda: True)
        with Script(CLAIM, path, TAG) as waiter:
            waiter.hear()
            waiter.process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in waiter.finish(-signal.SIGINT)
    eventually(lambda: state(path) == "granted")


def test_a_restart_between_the_claim_and_the_store_is_no_error(daemon, data):
    path = put(data / "a")
    with _core.Claim((path, TAG), True) as claim:
        version = version_of(path)
        daemon.kill()
        daemon.start()
        assert_same(array_in(claim.store(version, encoded(rows(1)))), rows(1))
    assert state(path) == "done"
