"""The soak test notices what it is meant to, and still runs."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rig.build import PROJECT
from soaker import audit
from soaker.corpus import Clip, WrongBytes
from soaker.host import Failure

CLIP = Clip(3, Path("clip.npy"), 30)


def test_a_mix_of_versions_is_noticed():
    rows = CLIP.content(4, 5, 20)
    CLIP.check(rows, 5, 20, 4, 5)
    rows[-1, -1] = CLIP.content(5, 5, 20)[-1, -1]
    with pytest.raises(WrongBytes):
        CLIP.check(rows, 5, 20, 4, 5)


@pytest.mark.parametrize(
    "rows",
    [
        CLIP.content(3, 5, 20),
        CLIP.content(4, 6, 21),
        CLIP.content(4, 5, 19),
        Clip(2, CLIP.path, 30).content(4, 5, 20),
    ],
    ids=["old", "shifted", "short", "another file's"],
)
def test_other_rows_are_noticed(rows):
    with pytest.raises(WrongBytes):
        CLIP.check(rows, 5, 20, 4, 5)


def test_a_leak_is_noticed_and_a_reused_pid_is_not_taken_for_one(monkeypatch):
    monkeypatch.setattr(audit, "HANG_SECONDS", 0)
    auditor = audit.Auditor(host=None, sanitized=False)
    leak = "import os; input('?'); [os.dup(0) for _ in range(20)]; input('?')"
    command = [sys.executable, "-c", leak]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        first = auditor.check_usage("a rank", process)
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.read(1)
        with pytest.raises(Failure, match="a rank leaks fds"):
            auditor.check_usage("a rank", process)
        another_with_its_pid = copy.copy(process)
        assert auditor.check_usage("the daemon", another_with_its_pid).fds == first.fds + 20
        process.kill()


def test_a_short_soak_passes(nfs, cgroup):
    """The fixtures only skip it where no server can run, or no cgroup can be made."""
    cgroup(1 << 30)
    command = [sys.executable, "-m", "soaker", "0.1", "--seed", "1"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(PROJECT / "tools")}, check=True)
