"""Everything that runs in a soak: the server, the proxy, the daemon and the ranks."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from rig.build import PROJECT
from rig.daemon import Daemon
from rig.nfs import NfsServer, Proxy
from soaker.corpus import Board, clips_under

RANKS = 4
THREADED_RANK = 1
CAPACITY = 96 << 20
HANG_SECONDS = 90


class Failure(Exception):
    pass


class Host:
    """`programs` has the daemon and the threaded rank. `stack` ends whatever is started."""

    def __init__(self, root: Path, programs: Path, seed: int, stack: contextlib.ExitStack) -> None:
        self.root = root
        self.programs = programs
        self.seeds = itertools.count(seed * 1000 % 2**31, 10)
        self.board = Board(root)
        self.clips = clips_under(root)
        self.folders = sorted({clip.path.parent for clip in self.clips})
        for clip in self.clips:
            clip.path.parent.mkdir(parents=True, exist_ok=True)
            clip.path.write_bytes(clip.encode(0))
            self.board.fewest_rows[clip.number] = clip.fewest_rows
        self.journal = stack.enter_context((root / "journal").open("a", buffering=1))

        self.server = stack.enter_context(NfsServer(root / "nfs"))
        self.proxy = stack.enter_context(Proxy(self.server))
        arena = stack.enter_context(tempfile.TemporaryDirectory(prefix="fc-soak-", dir="/dev/shm"))
        self.configure()
        self.daemon = Daemon(
            root / "daemon",
            *("--config", root / "config.json", "--connections", 4, "--revalidate", 4),
            *("--source", f"{root}/nfs={self.proxy.url}", "--source", root / "local"),
            *("--arena-dir", arena, "--disk", root / "disk"),
            *("--disk-capacity", "24M", "--disk-reserve", 0),
            program=programs / "featurecached",
        )
        stack.callback(self.daemon.kill)
        self.daemon_is_down = False
        self.absences = 0
        self.oldest_known_to_all = self.board.oldest.copy()
        self.ranks: dict[int, subprocess.Popen[bytes]] = {}
        stack.callback(lambda: [self.kill_rank(number) for number in list(self.ranks)])
        for number in range(RANKS):
            self.start_rank(number)

    def note(self, event: str) -> None:
        print(f"{time.time():.3f} {event}", file=self.journal)

    def configure(self, capacity: int = CAPACITY, reserve: int = 0) -> None:
        draft = self.root / "config.new"
        draft.write_text(json.dumps({"capacity": capacity, "reserve": reserve}))
        draft.rename(self.root / "config.json")

    def reload(self, capacity: int = CAPACITY, reserve: int = 0) -> None:
        self.configure(capacity, reserve)
        self.daemon.process.send_signal(signal.SIGHUP)

    def prepare_for_absence(self) -> None:
        """With no daemon, a rank reads on from the last one that it met. If that is not this one,
        it cannot know of this one's refreshes."""
        self.absences += 1
        if self.daemon.status()["clients"] >= RANKS:
            self.oldest_known_to_all[:] = self.board.oldest
        self.board.oldest[:] = self.oldest_known_to_all

    def spawn(self, command: Sequence[object], log: Path) -> subprocess.Popen[bytes]:
        environment = self.daemon.env | {"FEATURECACHE_TIMEOUT": "inf", "OMP_NUM_THREADS": "1"}
        environment["PYTHONPATH"] += f"{os.pathsep}{PROJECT / 'tools'}"
        with log.open("wb") as output:
            return subprocess.Popen(
                list(map(str, command)), env=environment, stdout=output, stderr=output
            )

    def rank_log(self, number: int) -> Path:
        return self.root / f"rank{number}.log"

    def start_rank(self, number: int) -> None:
        command: list[object] = [number, next(self.seeds)]
        if number == THREADED_RANK:
            paths = [clip.path for clip in self.clips]
            command = [self.programs / "soak-threads", self.root / "board", *command, *paths]
        else:
            command = [sys.executable, "-m", "soaker.rank", self.root, *command]
        self.ranks[number] = self.spawn(command, self.rank_log(number))

    def kill_rank(self, number: int) -> None:
        process = self.ranks.pop(number)
        process.kill()
        process.wait()

    def check_alive(self) -> None:
        if not self.daemon_is_down and (status := self.daemon.process.poll()) is not None:
            raise Failure(f"the daemon ended by itself, with {status}:\n{tail(self.daemon.log)}")
        for number, process in self.ranks.items():
            if (status := process.poll()) is not None:
                raise Failure(f"rank {number} ended with {status}:\n{tail(self.rank_log(number))}")


def tail(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-80:])
