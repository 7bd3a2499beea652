"""Today's build and each released one, and ways to run their programs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rig.build import BUILD, PROJECT

HERE = Path(__file__).parent

_CALL = """
import pickle, sys, featurecache
assert featurecache.__file__.startswith(sys.argv[1]), f"imported {featurecache.__file__}"
function, arguments = pickle.load(sys.stdin.buffer)
pickle.dump(function(*arguments), sys.stdout.buffer)
"""


def run(*command, **options):
    """Returns the stdout of a command that must succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, f"{words}:\n{result.stdout}{result.stderr}"
    return result.stdout


@dataclass(frozen=True)
class Build:
    name: str
    source: Path
    directory: Path

    @property
    def featurecached(self):
        return self.directory / "bin/featurecached"

    @property
    def featurectl(self):
        return self.directory / "bin/featurectl"

    @property
    def library(self):
        return self.directory / "lib/libfeaturecache.so"

    @property
    def python_path(self):
        return self.directory / "python"

    def environment(self, daemon=None):
        """For a program that is to use this build's Python package and C library."""
        python_path = [self.python_path, HERE, PROJECT / "tools"]
        return {
            **(daemon.env if daemon else os.environ),
            "PYTHONPATH": os.pathsep.join(map(str, python_path)),
            "LD_LIBRARY_PATH": str(self.library.parent),
            "OPENBLAS_NUM_THREADS": "1",
        }

    def call(self, function, *arguments, daemon=None):
        """Returns function(*arguments) from a process in which `featurecache` is this build's."""
        result = subprocess.run(
            [sys.executable, "-c", _CALL, self.python_path],
            input=pickle.dumps((function, arguments)),
            env=self.environment(daemon),
            capture_output=True,
            check=False,
        )
        assert result.returncode == 0, f"with the {self.name} package:\n{result.stderr.decode()}"
        return pickle.loads(result.stdout)


def _releases():
    for line in (HERE / "releases.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            version, commit = line.split()
            top = PROJECT / "build/releases" / commit
            yield Build(version, top / "source", top / "build")


TODAY = Build("current", PROJECT, BUILD)
RELEASES = list(_releases())
