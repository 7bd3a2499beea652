"""Runs every check, and then the measures. It exits with 1 if any of them fails."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from gpu_test import checks, measures
from rig import workload
from rig.daemon import Daemon
from rig.scratch import interruptible, scratch_directory


def attempt(name: str, action: Callable[[], object]) -> bool:
    """One failure must not hide the other results."""
    try:
        print(f"ok      {name}: {action()}", flush=True)
    except Exception:
        print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
        return False
    return True


def run(root: Path, width: int = workload.AUDIO_WIDTH, steps: int = 200) -> bool:
    varied = workload.generate(root / "data" / "varied", range(20, 260, 15), width)
    full = workload.generate(root / "data" / "full", [workload.FRAMES] * (steps // 8 + 1), width)

    def measure() -> str:
        for row in measures.run(full, root, steps):
            print(row, flush=True)
        return f"on {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}"

    with Daemon(root / "daemon", "--source", root / "data", "--capacity", "2G") as daemon:
        os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
        daemon.ctl("warm", root / "data")
        actions = {check.__name__: lambda check=check: check(varied) for check in checks.ALL}
        results = [attempt(*one) for one in (actions | {"measures": measure}).items()]
    return all(results)


if __name__ == "__main__":
    with interruptible(), scratch_directory("fc-gpu-") as directory:
        sys.exit(0 if run(directory) else 1)
