"""featurectl, against whichever daemon the environment names, and files for it to work on."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from rig.build import FEATURECTL


def ctl(*arguments: object, expect: int = 0, **run: Any) -> subprocess.CompletedProcess[str]:
    """Raises unless it exits with `expect`."""
    command = [str(part) for part in (FEATURECTL, *arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **run)
    if result.returncode != expect:
        raise RuntimeError(f"{command} exited with {result.returncode}:\n{result.stderr}")
    return result


def ctl_json(*arguments: object, **run: Any) -> Any:
    return json.loads(ctl("--json", *arguments, **run).stdout)


def cached(target: Path, where: str = "ram") -> set[str]:
    """The files under `target` that are there, relative to it."""
    files = ctl_json("ls", target)["files"]
    return {os.path.relpath(file["path"], target) for file in files if file["where"] == where}


def write_files(directory: Path, names: int | list[str], size: int = 1000) -> set[str]:
    """Random bytes, dated long ago so that the daemon has no cause to fetch them twice."""
    if isinstance(names, int):
        names = [f"clip{number:03}.bin" for number in range(names)]
    for name in names:
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(size))
        os.utime(path, (1e9, 1e9))
    return set(names)
