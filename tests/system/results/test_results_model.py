"""Seeded sequences of operations. A result that is served is always the last one stored."""

import random

import pytest
from decoded import put, read, rows, state, store, tag

from featurecache import _core
from rig.client import assert_same

pytestmark = pytest.mark.sanitized

TAGS = [tag(), tag(code="edited"), tag("other")]


@pytest.mark.parametrize("seed", range(4))
def test_a_result_is_right_or_missing(start_daemon, data, scratch, tmpfs, seed):
    choose = random.Random(seed)
    disk = ("--disk", scratch / "disk", "--disk-reserve", 0) if seed % 2 else ()
    daemon = start_daemon("--source", data, "--capacity", "2M", "--arena-dir", tmpfs, *disk)
    paths = [put(data / f"{number % 2}/{number}", bytes(100_000)) for number in range(8)]
    stored, served = {}, 0

    for step in range(200):
        path, decoder = choose.choice(paths), choose.choice(TAGS)
        action = choose.choices(["use", "change", "evict", "warm", "restart"], [40, 2, 2, 2, 1])[0]
        if action == "change":
            put(path, choose.randbytes(100_000))
            daemon.ctl("refresh")
            stored = {key: array for key, array in stored.items() if key[0] != path}
        elif action == "evict":
            daemon.ctl("evict", choose.choice([path, path.parent]))
        elif action == "warm":
            _core.File(path, _core.WHOLE)
        elif action == "restart":
            choose.choice([daemon.stop, daemon.kill])()
            daemon.start()
        elif state(path, decoder) == "done":
            assert_same(read(path, decoder), stored[path, decoder])
            served += 1
        else:
            array = stored[path, decoder] = rows(step, choose.randrange(1, 1000))
            assert_same(store(path, array, decoder), array)
    assert served > 20
    daemon.ctl("evict", "--all")
    assert daemon.status()["datasets"] == []
