"""RAM for 8 ranks that each read every row"""

from __future__ import annotations

import itertools
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import featurecache as fc
from benchmarks.harness import Bench, Figure, Row
from benchmarks.host import pss
from rig import workload
from rig.workload import FRAMES, MOTION_KEYS, WINDOW, Workload

RANKS = 8
# Buffers are subtracted by a control run. They are small so that one more or less is no matter.
BATCH_SIZE = 2

_kept: list[fc.Loader] = []


def read_everything(files: Workload, frames: int) -> int:
    """The loader stays alive, so that what it holds is counted. Returns the rank's pid."""
    clips = {
        "audio": fc.Clips(files.audio),
        "motion": fc.Clips(files.motion, MOTION_KEYS),
        "emotion": fc.Clips(files.emotion),
    }
    fields = {name: fc.Window(field, WINDOW) for name, field in clips.items()}
    samples = itertools.product(range(files.count), range(0, frames, WINDOW))
    _kept[:] = [fc.Loader(fields, BATCH_SIZE, sampler=samples, framework="numpy")]
    for _ in _kept[0]:
        pass
    return os.getpid()


def run(bench: Bench) -> Iterator[Row]:
    files = bench.workload()
    control = workload.generate(bench.directory(), [WINDOW] * 16)
    daemon = bench.daemon("--source", bench.root, "--capacity", 2 * files.size)
    spawn = multiprocessing.get_context("spawn")
    ranks = [bench.stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(RANKS)]

    def summed_pss(clips: Workload, frames: int) -> int:
        daemon.ctl("warm", clips.root)
        reading = [rank.submit(read_everything, clips, frames) for rank in ranks]
        return pss([daemon.process.pid, *(future.result() for future in reading)])

    overhead = summed_pss(control, WINDOW) - control.size
    total = summed_pss(files, FRAMES)
    one_copy = {"one copy": Figure(files.size, "B")}
    yield Row(
        "summed PSS with the daemon's, against one copy",
        (total - overhead) / files.size,
        {"all": Figure(total, "B"), "interpreters and buffers": Figure(overhead, "B"), **one_copy},
        at_most=1.05,
    )
    # PSS leaves out pages that nobody maps, such as the pickles' own bytes.
    used = daemon.status()["memory"]["used"] - control.size
    yield Row(
        "the whole arena, against one copy",
        used / files.size,
        {"used": Figure(used, "B"), **one_copy},
    )
