"""Runs commands under `featurectl run --any-reader`."""

from __future__ import annotations

import json
import re
import subprocess
from pathlib import Path
from typing import Any

from rig.build import FEATURECTL


def run(
    data: Path, *command: object, flags: tuple[str, ...] = (), **options: Any
) -> tuple[bytes, Any]:
    """Returns the command's stdout and the run's report. Raises if the command fails."""
    output = data.with_name("output")
    launcher = [FEATURECTL, "--json", "run", "--any-reader", "--data", data, *flags, "--"]
    # With --json, the command's stdout would be mixed with its stderr.
    arguments = [*launcher, "sh", "-c", 'exec "$@" >"$0"', output, *command]
    result = subprocess.run(list(map(str, arguments)), capture_output=True, check=False, **options)
    if result.returncode:
        said = (output.read_bytes()[-8000:] + result.stderr).decode(errors="replace")
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{said}")
    return output.read_bytes(), json.loads(result.stdout)


def strace(log: Path) -> list[object]:
    """The start of a command that logs every open, with the path that its result leads to."""
    return ["strace", "-f", "--seccomp-bpf", "-y", "-e", "trace=open,openat,openat2", "-o", log]


def opened_at_source(log: Path, data: Path) -> set[Path]:
    """The files under `data` that the logged processes opened."""
    paths = map(Path, re.findall(r"= \d+<(.*)>$", log.read_text(), re.MULTILINE))
    return {path for path in paths if path.is_relative_to(data) and path.is_file()}
