"""One rank: reads in every way that Python can, and checks all that it gets. Any error ends it."""

from __future__ import annotations

import collections
import errno
import faulthandler
import functools
import gc
import io
import itertools
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import featurecache as fc
from soaker.corpus import Board, Clip, Rows, clips_under

BATCH_SIZE = 8
WINDOW = 15
KEPT_VIEWS = 6
PAUSE_SECONDS = 0.02


def read_archive(file: io.RawIOBase) -> Rows:
    return np.load(file)["rows"]


class Rank:
    def __init__(self, root: Path, number: int, seed: int) -> None:
        self.number = number
        self.random = random.Random(seed)
        self.board = Board(root)
        self.clips = clips_under(root)
        self.oldest = self.board.oldest.copy()
        self.kept: collections.deque[Callable[[], None]] = collections.deque()
        self.dataset = fc.Clips([clip.path for clip in self.clips])
        self.decoder = fc.Decoder(read_archive)

    def check(self, clip: Clip, rows: Rows, start: int = 0, stop: int | None = None) -> None:
        """Now, and again later: a view must outlive whatever happens meanwhile."""
        versions = int(self.oldest[clip.number]), int(self.board.newest[clip.number])
        clip.check(rows, start, stop, *versions)
        if self.random.random() < 0.02:
            self.kept.append(functools.partial(clip.check, rows, start, stop, *versions))
        if len(self.kept) > KEPT_VIEWS:
            self.kept.popleft()()

    def check_batch(self, index: Rows, start: Rows, batch: Rows, mask: Rows) -> None:
        for number, first, rows, real in zip(index, start, batch, mask, strict=True):
            count = int(real.sum())
            assert real[:count].all() and not rows[count:].any(), "wrong padding"
            self.check(self.clips[number], rows[:count], int(first), int(first) + WINDOW)

    def slice(self) -> None:
        clip = self.random.choice(self.clips)
        start = self.random.randrange(clip.fewest_rows)
        stop = start + self.random.choice([1, WINDOW, 400])
        array = fc.open(clip.path, writable=self.random.random() < 0.2)
        self.check(clip, array[start:stop], start, stop)

    def gather(self) -> None:
        clips = self.random.choices(self.clips, k=BATCH_SIZE)
        index = np.array([clip.number for clip in clips])
        start = np.array([self.random.randrange(clip.fewest_rows) for clip in clips])
        self.check_batch(index, start, *self.dataset.gather(index, start, WINDOW))

    def load(self) -> None:
        clip = self.random.choice(self.clips)
        loaded = fc.load(clip.path)
        self.check(clip, loaded["rows"] if isinstance(loaded, dict) else loaded)

    def decode(self) -> None:
        clip = self.random.choice([clip for clip in self.clips if clip.path.suffix == ".npz"])
        self.check(clip, fc.open(clip.path, decode=self.decoder)[:])

    def read_bytes(self) -> None:
        clip = self.random.choice([clip for clip in self.clips if clip.path.suffix == ".npy"])
        self.check(clip, np.load(io.BytesIO(fc.read_bytes(clip.path))))

    def descriptor(self) -> None:
        """A mapping of it may be kept, and must then outlive the descriptor as a view would."""
        clip = self.random.choice([clip for clip in self.clips if clip.path.suffix == ".npy"])
        with open(fc.open_fd(clip.path), "rb") as file:
            rows = np.load(file)
            mapped = np.memmap(file, rows.dtype, "r", file.tell() - rows.nbytes, rows.shape)
        self.check(clip, rows)
        self.check(clip, mapped)

    def iterate(self) -> None:
        """A Loader reads ahead, so its batches are only as new as the start of the pass."""
        fields = {"rows": fc.Window(self.dataset, WINDOW)}
        loader = fc.Loader(fields, BATCH_SIZE, seed=self.random.getrandbits(31), framework="numpy")
        for batch in itertools.islice(loader, 4):
            self.check_batch(batch["index"], batch["start"], batch["rows"], batch["rows_mask"])

    def rest(self) -> None:
        while self.kept:
            self.kept.popleft()()
        gc.collect()
        self.board.is_resting[self.number] = True
        while self.board.should_rest[self.number]:
            time.sleep(PAUSE_SECONDS)
        self.board.is_resting[self.number] = False

    def run(self) -> None:
        reads = {
            self.slice: 20,
            self.gather: 20,
            self.load: 2,
            self.decode: 2,
            self.read_bytes: 1,
            self.iterate: 1,
            self.descriptor: 2,
        }
        for done in itertools.count():
            if self.board.should_rest[self.number]:
                self.rest()
            self.oldest = self.board.oldest.copy()
            try:
                self.random.choices(list(reads), list(reads.values()))[0]()
            except fc.Unavailable:
                # Only a process that has never reached a daemon may give up.
                if done:
                    raise
                return
            except OSError as error:
                # One file was rewritten during three tries in a row.
                if error.errno != errno.EBUSY:
                    raise
                continue
            self.board.batches[self.number] += 1
            time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    faulthandler.enable()
    rank = Rank(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    while True:
        rank.run()
