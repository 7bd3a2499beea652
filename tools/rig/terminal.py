"""A program in a real pseudo-terminal, as its session's leader."""

from __future__ import annotations

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import unicodedata


def columns(line: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in line)


class Terminal:
    def __init__(self, *command: object, width: int = 80, height: int = 24) -> None:
        self.fd, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**os.environ, "LC_ALL": "C.UTF-8"},
        )
        os.close(theirs)
        self.received = b""

    @property
    def text(self) -> str:
        return self.received.decode(errors="replace")

    @property
    def lines(self) -> list[str]:
        """Every line that was drawn, including those that were drawn over."""
        return re.split(r"[\r\n]+", re.sub(r"\x1b\[[HJK]", "\r", self.text))

    def _read(self) -> bool:
        if not select.select([self.fd], [], [], 30)[0]:
            raise TimeoutError(f"silent after:\n{self.text}")
        try:
            self.received += os.read(self.fd, 1 << 16)
        except OSError:  # EIO: everything on the other side has closed
            return False
        return True

    def expect(self, pattern: str) -> None:
        start = len(self.text)
        for _ in range(1000):
            if re.search(pattern, self.text[start:]):
                return
            if not self._read():
                break
        raise AssertionError(f"no {pattern!r} in:\n{self.text}")

    def type(self, keys: str) -> None:
        os.write(self.fd, keys.encode())

    def wait(self) -> int:
        while self._read():
            pass
        return self.process.wait(30)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.fd)
