"""Other Python processes that use the package, and arrays for them to read."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.workload import backdate

_PRELUDE = """
import os, sys
import numpy as np
import featurecache as fc
def say(*words): print(*words, flush=True)
def wait(): sys.stdin.readline()
"""


class Script:
    """Runs `code`, in which say() answers hear() and wait() awaits go(). Its group dies with it."""

    def __init__(self, code: str, *arguments: object, **environment: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PRELUDE + textwrap.dedent(code), *map(str, arguments)],
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def hear(self) -> str:
        assert self.process.stdout
        assert self.process.stderr
        line: str = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"the script ended:\n{self.process.stderr.read()}")
        return line.strip()

    def go(self) -> None:
        assert self.process.stdin
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self, expect: int = 0) -> str:
        """Waits for it to end and for its pipes to close. Returns its stderr."""
        _, errors = self.process.communicate(timeout=120)
        if self.process.returncode != expect:
            raise RuntimeError(f"the script ended with {self.process.returncode}:\n{errors}")
        return str(errors)

    def __enter__(self) -> Script:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()


def save(path: Path, array: NDArray[Any]) -> Path:
    """Puts a new .npy in place at once."""
    aside = path.with_name(f".{path.name}")
    with aside.open("wb") as file:
        np.save(file, array)
    return backdate(aside).rename(path)


def noise(seed: int, shape: tuple[int, ...], dtype: Any = "f2") -> NDArray[Any]:
    """Numbers that differ from place to place, and of which none is NaN."""
    values = np.random.default_rng(seed).integers(1, 2000, shape)
    return np.asarray(values).astype(dtype)


def assert_same(got: Any, want: Any) -> None:
    """In type, dtype, shape and every byte."""
    if (type(got), got.dtype, got.shape) != (type(want), want.dtype, want.shape):
        raise AssertionError(f"got {got!r}\nwant {want!r}")
    if got.tobytes() != want.tobytes():
        raise AssertionError(f"the bytes differ: got {got!r}\nwant {want!r}")
