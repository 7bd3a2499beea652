"""Leaving nothing behind, however a tool ends."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def scratch_directory(prefix: str) -> Iterator[Path]:
    """Open to other users, since an NFS server may squash root."""
    with tempfile.TemporaryDirectory(prefix=prefix) as name:
        path = Path(name).resolve()
        path.chmod(0o755)
        yield path


@contextlib.contextmanager
def small_file_system(path: Path, size: int) -> Iterator[Path]:
    """Makes the directory and mounts a tmpfs on it, which needs root."""
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal unwind the stack quietly, and only once."""

    def unwind(number: int, _: object) -> None:
        for ending in _ENDINGS:
            signal.signal(ending, signal.SIG_IGN)
        sys.exit(128 + number)

    before = {ending: signal.signal(ending, unwind) for ending in _ENDINGS}
    yield
    for ending, handler in before.items():
        signal.signal(ending, handler)
