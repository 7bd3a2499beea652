"""The cache gives way before its cgroup runs out."""

import subprocess
import sys

import pytest
from seeded_files import MIB, memory, reads_right, resident, save_many

from rig.daemon import eventually

LIMIT = 400 * MIB
HOG = "import sys; hog = b'x' * int(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture
def confine(cgroup):
    return cgroup(LIMIT).enter


def hog(confine, size):
    command = [sys.executable, "-c", HOG, str(size)]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=confine
    )
    assert process.stdout.readline() == b"\n"
    return process


def test_the_default_capacity_follows_the_cgroup(confine, start_daemon, data):
    daemon = start_daemon("--source", data, preexec_fn=confine)
    assert 0.4 * LIMIT < memory(daemon)["capacity"] <= LIMIT / 2


def test_admission_stops_at_the_reserve(confine, start_daemon, data):
    save_many(data, 60, 4 * MIB)
    daemon = start_daemon(
        "--source", data, "--capacity", "2G", "--reserve", "250M", preexec_fn=confine
    )
    daemon.ctl("warm", data, expect=1)
    assert 100 * MIB < memory(daemon)["used"] <= 150 * MIB


def test_it_sheds_what_is_needed_and_pins_last(confine, start_daemon, data):
    loose, pinned = save_many(data / "loose", 40, 4 * MIB), save_many(data / "pinned", 10, 4 * MIB)
    daemon = start_daemon(
        "--source", data, "--capacity", "220M", "--reserve", "160M", preexec_fn=confine
    )
    daemon.ctl("pin", data / "pinned")
    daemon.ctl("warm", data / "loose")

    with hog(confine, 100 * MIB):
        eventually(
            lambda: memory(daemon)["available"] >= 160 * MIB and resident(daemon)["loose"] < 40
        )
        assert reads_right(loose)
        assert resident(daemon)["pinned"] == 10
        assert memory(daemon)["used"] > 85 * MIB
        assert "PINNED" not in daemon.log.read_text()

        with hog(confine, 130 * MIB):
            eventually(lambda: "PINNED" in daemon.log.read_text())
            assert resident(daemon)["loose"] == 0
            assert reads_right(pinned)

    eventually(lambda: resident(daemon)["pinned"] == 10)
