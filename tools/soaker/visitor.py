"""Short jobs that run beside the ranks, and compete with them for room and for the daemon's heap.

Each checks all that it reads.
"""

from __future__ import annotations

import contextlib
import errno
import faulthandler
import functools
import io
import itertools
import mmap
import os
import random
import resource
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import featurecache as fc
from soaker.corpus import Board, Clip, WrongBytes, clips_under
from soaker.visitor_files import (
    FRAMES,
    GUEST,
    PRIVATE_EVERY,
    archive_paths,
    frames_path,
    large_clip,
    own_clips,
    pickled_clips,
)

COPY_ON_WRITE_LIMIT = 16_000


def read_own_clip(clip: Clip) -> None:
    clip.check(fc.open(clip.path)[:], 0, None, 0, 0)


def second_job(root: Path, dice: random.Random) -> None:
    clips = own_clips(root)
    for clip in dice.sample(clips, len(clips)) * 2:
        read_own_clip(clip)


def second_user(root: Path, dice: random.Random) -> None:
    clips = own_clips(root)
    GUEST.become()
    for position, clip in dice.sample(list(enumerate(clips)), len(clips)):
        if position % PRIVATE_EVERY:
            read_own_clip(clip)
            continue
        with contextlib.suppress(PermissionError):
            fc.open(clip.path)
            raise WrongBytes(f"{clip.path} was served to a user who may not read it")


def keep_views(root: Path, dice: random.Random) -> None:
    """A small view or a copy-on-write map of every file, which leaves little to evict."""
    board, checks = Board(root), []
    for clip in clips_under(root):
        stop = dice.choice([1, 1, 3000])
        try:
            rows = fc.open(clip.path, writable=stop > 1)[:stop]
        except OSError as error:
            if error.errno != errno.EBUSY:  # the file was rewritten during every try
                raise
            continue
        newest = int(board.newest[clip.number])
        checks.append(functools.partial(clip.check, rows, 0, stop, 0, newest))
    time.sleep(dice.uniform(2, 6))
    for check in checks:
        check()


def keep_writable_results(root: Path, dice: random.Random) -> None:
    """Goes past the limit on copy-on-write maps, unless the file is not cached and gives copies."""
    clip, results = large_clip(root), []
    with contextlib.suppress(OSError):
        fc.warm(clip.path)
    array, most_kilobytes = fc.open(clip.path, writable=True), peak_kilobytes() + (64 << 10)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        while len(results) < COPY_ON_WRITE_LIMIT + 10 and peak_kilobytes() < most_kilobytes:
            results.append(array[:])
    if len(caught) > 1:
        raise WrongBytes(f"{len(caught)} warnings, where one is promised")
    results[0][:] = 0
    for rows in [*dice.sample(results[1:], 10), results[-1]]:
        clip.check(rows, 0, None, 0, 0)


def peak_kilobytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def load_pickles(root: Path, dice: random.Random) -> None:
    """Part of an epoch, with two windows on each pickle."""
    clips = pickled_clips(root)
    motions = fc.Clips([clip.path for clip in clips])
    fields = {"long": fc.Window(motions, 10), "short": fc.Window(motions, 5)}
    loader = fc.Loader(fields, 48, seed=dice.getrandbits(31), framework="numpy")
    for batch in itertools.islice(loader, dice.randint(5, 50)):
        for name in fields:
            for index, start, rows in zip(batch["index"], batch["start"], batch[name], strict=True):
                clips[index].check(rows, int(start), int(start) + len(rows), 0, 0)


def any_reader(root: Path, dice: random.Random) -> None:
    """Under `featurectl run --any-reader`, it maps files with open(), and reads them later."""
    board, maps = Board(root), []
    for clip in dice.choices(
        [clip for clip in clips_under(root) if clip.path.suffix == ".npy"], k=12
    ):
        with open(clip.path, "rb") as file:
            # An open that went to the source is not checked: the file may be rewritten in place.
            if not os.readlink(f"/proc/self/fd/{file.fileno()}").startswith(str(clip.path)):
                content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
                maps.append((clip, content, int(board.newest[clip.number])))
    time.sleep(dice.uniform(0, 3))
    for clip, content, newest in maps:
        clip.check(np.load(io.BytesIO(content)), 0, None, 0, newest)


def read_frames(root: Path) -> None:
    if not np.array_equal(fc.open(frames_path(root), "at")[:].ravel(), np.arange(FRAMES)):
        raise WrongBytes(f"{frames_path(root)} has other frames")


def read_archive(path: Path) -> None:
    if list(fc.open(path)[-2:]) != [0, 7]:
        raise WrongBytes(f"{path} has another end")


def parse_heavily(root: Path, dice: random.Random) -> None:
    """The daemon may refuse these for lack of memory. It may not be killed for them."""
    reads: list[Callable[[], None]] = [functools.partial(read_frames, root)] * 3
    reads += [functools.partial(read_archive, path) for path in archive_paths(root)]
    with ThreadPoolExecutor(len(reads)) as threads:
        for result in [threads.submit(read) for read in reads]:
            with contextlib.suppress(MemoryError):
                result.result()


def parse_at_rest(root: Path, dice: random.Random) -> None:
    """With no shortage, an earlier refusal must not be repeated."""
    read_frames(root)
    read_archive(dice.choice(archive_paths(root)))


VISITS = (
    second_job,
    second_user,
    keep_views,
    keep_writable_results,
    load_pickles,
    any_reader,
    parse_heavily,
    parse_at_rest,
)

if __name__ == "__main__":
    faulthandler.enable()
    [visit] = [visit for visit in VISITS if visit.__name__ == sys.argv[1]]
    # A process that has never reached a daemon gives up if there is none.
    with contextlib.suppress(fc.Unavailable):
        visit(Path(sys.argv[2]), random.Random(int(sys.argv[3])))
