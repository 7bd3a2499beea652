"""The soak test notices what it is meant to, and still runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rig.build import PROJECT
from soaker.corpus import Clip, WrongBytes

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


def test_a_short_soak_passes(nfs, cgroup):
    """The fixtures only skip it where no server can run, or no cgroup can be made."""
    cgroup(1 << 30)
    command = [sys.executable, "-m", "soaker", "0.1", "--seed", "1"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(PROJECT / "tools")}, check=True)
