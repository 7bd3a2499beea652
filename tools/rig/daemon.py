"""A featurecached of one's own."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rig.build import FEATURECACHED, PYTHON_PATH
from rig.ctl import ctl

T = TypeVar("T")

START_STOP_SECONDS = 120  # only to end a hang


def eventually(condition: Callable[[], T], seconds: float = 30) -> T:
    """Returns the first true result. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not true after {seconds} s")
        time.sleep(0.02)
    return result


def daemons_of(directory: Path) -> list[int]:
    """The pids of the daemons whose socket is in `directory`."""
    found = []
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if f"--socket\0{directory}/" in command.read_text(errors="replace"):
                found.append(int(command.parent.name))
    return found


class Daemon:
    """Keeps its socket and log in `directory`. `popen` goes to subprocess.Popen."""

    def __init__(
        self, directory: Path, *flags: object, program: Path = FEATURECACHED, **popen: Any
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.socket = directory / "sock"
        self.log = directory / "log"
        self.flags = [str(flag) for flag in flags]
        self.program = program
        self.popen = popen
        self.start()

    @property
    def env(self) -> dict[str, str]:
        """The environment for a client of this daemon."""
        return {
            **os.environ,
            "FEATURECACHE_SOCKET": str(self.socket),
            "PYTHONPATH": str(PYTHON_PATH),
        }

    def start(self) -> None:
        # Sanitizers inspect a daemon as it exits, so stop() checks its status.
        command = [self.program, "--socket", self.socket, *self.flags]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.popen
            )
        eventually(self._listens, START_STOP_SECONDS)

    def _listens(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"featurecached did not start:\n{self.log.read_text()}")
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        """Raises unless the daemon ends cleanly, or was killed on purpose."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            status = self.process.wait(START_STOP_SECONDS)
        finally:
            self.kill()
        if status not in (0, -signal.SIGKILL):
            raise RuntimeError(f"featurecached ended with {status}:\n{self.log.read_text()}")

    def ctl(
        self, *arguments: object, expect: int = 0, **run: Any
    ) -> subprocess.CompletedProcess[str]:
        """Runs featurectl, and raises unless it exits with `expect`."""
        return ctl(*arguments, expect=expect, env=self.env, **run)

    def json(self, *arguments: object, expect: int = 0, **run: Any) -> Any:
        return json.loads(self.ctl("--json", *arguments, expect=expect, **run).stdout)

    def status(self) -> Any:
        return self.json("status")

    def __enter__(self) -> Daemon:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
