import os
import random
import shutil
import subprocess
import time

import numpy as np
import pytest

import featurecache as fc
from rig.build import FEATURECTL
from rig.daemon import eventually
from rig.scratch import small_file_system

pytestmark = pytest.mark.sanitized

CLIPS = 6
CLIP_BYTES = 1000 * 4096


@pytest.fixture
def clips(data):
    paths = [data / f"{number}.npy" for number in range(CLIPS)]
    for number, path in enumerate(paths):
        np.save(path, np.random.default_rng(number).random((1000, 1024), dtype="float32"))
        # The cache fetches once more a file that was written just before it was read.
        os.utime(path, (time.time() - 3600,) * 2)
    return paths


@pytest.fixture
def tier(scratch):
    return scratch / "tier"


@pytest.fixture
def start(start_daemon, data, clips, tier):
    common = ["--source", data, "--disk", tier, "--disk-reserve", 0, "--capacity", "256M"]
    return lambda *flags: start_daemon(*common, *flags)


@pytest.fixture
def small_disk(tier):
    """Room for two clips and a half."""
    if os.geteuid() != 0:
        pytest.skip("mounting a small disk needs root")
    with small_file_system(tier, 10 << 20):
        yield


def copies(tier):
    return sorted(tier.glob("*/*.copy"))


def expect_right_bytes(clips):
    for path in clips:
        assert np.array_equal(fc.open(path)[:], np.load(path))


def test_a_warm_to_disk_takes_no_ram_and_outlives_the_daemon(start, data, clips):
    daemon = start()
    daemon.ctl("warm", "--to", "disk", data)
    assert daemon.status()["memory"]["used"] == 0
    daemon.kill()
    daemon.start()
    expect_right_bytes(clips)
    assert daemon.status()["source_bytes"] == 0


def test_evict_keeps_the_disk_copy_unless_told(start, data, clips, tier):
    daemon = start()
    daemon.ctl("warm", "--to", "disk", data)
    fetched = daemon.status()["source_bytes"]
    daemon.ctl("warm", data)
    daemon.ctl("evict", data)
    expect_right_bytes(clips)
    assert daemon.status()["source_bytes"] == fetched

    daemon.ctl("evict", "--disk", clips[0])
    eventually(lambda: len(copies(tier)) == CLIPS - 1)
    daemon.ctl("evict", "--disk", "--all")
    eventually(lambda: not copies(tier))


def test_rows_come_from_disk_when_ram_is_too_small(start, data, clips):
    daemon = start("--capacity", "2M")
    daemon.ctl("warm", "--to", "disk", data)
    fetched = daemon.status()["source_bytes"]
    draw = random.Random(1)
    for _ in range(30):
        path, row = draw.choice(clips), draw.randrange(985)
        assert np.array_equal(fc.open(path)[row : row + 15], np.load(path)[row : row + 15])
    status = daemon.status()
    assert status["source_bytes"] == fetched
    assert 30 * 15 * 4096 <= status["disk"]["read_bytes"] < 2 * CLIP_BYTES


@pytest.mark.parametrize("capacity", ["0", "256M"])
def test_a_damaged_copy_is_never_served(start, data, clips, tier, capacity):
    daemon = start("--capacity", capacity)
    daemon.ctl("warm", "--to", "disk", data)
    draw = random.Random(2)
    for copy in copies(tier):
        with copy.open("r+b") as file:
            file.seek(500 * 4096 + 128 + draw.randrange(4000))
            file.write(b"damaged!")
    for path in clips:
        assert np.array_equal(fc.open(path)[500], np.load(path)[500])
    assert daemon.status()["disk"]["damaged"] == CLIPS


def test_a_copy_of_an_old_version_is_not_served(start, data, clips):
    daemon = start()
    daemon.ctl("warm", "--to", "disk", data)
    daemon.stop()
    before = clips[0].stat()
    np.save(clips[0], np.load(clips[1]))
    os.utime(clips[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    daemon.start()
    expect_right_bytes(clips)


def test_the_capacity_holds_and_the_warm_says_so(start, data, clips, tier):
    daemon = start("--disk-capacity", "10M")
    daemon.ctl("warm", "--to", "disk", data, expect=1)
    assert len(copies(tier)) == 2
    expect_right_bytes(clips)


@pytest.mark.usefixtures("small_disk")
def test_a_full_disk_costs_only_the_tier(start, data, clips, tier):
    daemon = start()
    (tier / "neighbour").write_bytes(bytes(10 << 20))
    daemon.ctl("warm", "--to", "disk", data, expect=1)
    daemon.ctl("warm", data)
    expect_right_bytes(clips)
    (tier / "neighbour").unlink()
    daemon.ctl("warm", "--to", "disk", clips[0])
    assert copies(tier)


def test_a_scratch_cleaner_costs_only_the_tier(start, data, clips, tier):
    daemon = start()
    daemon.ctl("warm", "--to", "disk", data)
    shutil.rmtree(tier)
    expect_right_bytes(clips)
    daemon.ctl("warm", data)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("fallocate", "0000000000000001.part"),
        ("close", "0000000000000001.part"),
        ("write", "catalog"),
        ("close", "catalog"),
        ("renameat,renameat2", ""),
    ],
)
def test_a_kill_at_each_step_of_a_copy_leaves_right_bytes(start, data, clips, tier, call, name):
    """strace kills the daemon as one of its threads enters that call on that file."""
    daemon = start()
    pid = daemon.process.pid
    trace = ["strace", "-f", "-o", os.devnull, "-e", f"inject={call}:signal=KILL", "-p", str(pid)]
    trace += ["-P", tier / "featurecache-2" / name]
    with subprocess.Popen(trace, stderr=subprocess.PIPE, text=True) as tracer:
        if "not permitted" in (greeting := tracer.stderr.readline()):
            pytest.skip("tracing the daemon needs root")
        assert "attached" in greeting
        # The daemon may die before it answers.
        subprocess.run([FEATURECTL, "warm", "--to", "disk", "--no-wait", clips[0]], check=False)
        assert daemon.process.wait(60) == -9
    daemon.start()
    eventually(lambda: not list(tier.glob("*/*.part")))
    daemon.ctl("warm", "--to", "disk", data)
    expect_right_bytes(clips)
    assert (len(copies(tier)), daemon.status()["disk"]["damaged"]) == (CLIPS, 0)


def test_a_newer_format_is_refused_and_left_alone(start, tier):
    future = tier / "featurecache-3" / "catalog"
    future.parent.mkdir(parents=True)
    future.write_text("from the future")
    with pytest.raises(RuntimeError, match="newer featurecached"):
        start()
    assert sorted(tier.rglob("*")) == [future.parent, future]
    assert future.read_text() == "from the future"
