"""Very many small clips, so that the real job's counts fit a small machine."""

from __future__ import annotations

import os
from pathlib import Path

from benchmarks.harness import Bench
from rig import workload
from rig.scratch import scratch_directory
from rig.workload import Workload

FRAMES = 4
WIDTH = 64


def job_size(bench: Bench) -> int:
    return 1_000 if bench.quick else 28_000


def ram_directory(bench: Bench) -> Path:
    """A new one on a tmpfs, for this group only."""
    return bench.stack.enter_context(scratch_directory("/dev/shm/fc-bench-"))


def replicate(model: Path, paths: list[Path]) -> None:
    """Writes real copies, with the model's date: links would be one file to the cache."""
    content, date = model.read_bytes(), model.stat().st_mtime
    for path in paths:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(descriptor, content)
        os.utime(descriptor, (date, date))
        os.close(descriptor)


def small_clips(bench: Bench, count: int) -> Workload:
    """Each has audio, a motion pickle and emotion, all under 4 kB."""
    clips = Workload(workload.generate(ram_directory(bench), [FRAMES], WIDTH).root, count)
    for first, *others in (clips.audio, clips.motion, clips.emotion):
        replicate(first, others)
    return clips
