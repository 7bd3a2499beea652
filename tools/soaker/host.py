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
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from rig.build import PROJECT
from rig.cgroup import MemoryCgroup
from rig.daemon import Daemon
from rig.nfs import NfsServer, Proxy
from rig.scratch import small_file_system
from soaker import visitor_files
from soaker.corpus import Board, clips_under

RANKS = 4
THREADED_RANK = 1
CAPACITY = 96 << 20
MEMORY_LIMIT = 448 << 20
RESERVE = 64 << 20
DISK_BYTES = 32 << 20
SANITIZER_MEMORY = 4 << 30
HANG_SECONDS = 300  # long enough that a busy machine is not taken for a hang
DAEMON_NICENESS = -5  # a client waits only a second for a new index


class Failure(Exception):
    pass


class Host:
    """`programs` has the daemon and the threaded rank. `stack` ends whatever is started."""

    def __init__(
        self, root: Path, programs: Path, seed: int, sanitized: bool, stack: contextlib.ExitStack
    ) -> None:
        self.root = root
        self.programs = programs
        self.seeds = itertools.count(seed * 1000 % 2**31, 10)
        self.command_numbers = itertools.count()
        self.board = Board(root)
        self.clips = clips_under(root)
        self.folders = sorted({clip.path.parent for clip in self.clips})
        for clip in self.clips:
            clip.path.parent.mkdir(parents=True, exist_ok=True)
            clip.path.write_bytes(clip.encode(0))
            self.board.fewest_rows[clip.number] = clip.fewest_rows
        visitor_files.make_files(root)
        self.journal = stack.enter_context((root / "journal").open("a", buffering=1))

        self.server = stack.enter_context(NfsServer(root / "nfs"))
        self.proxy = stack.enter_context(Proxy(self.server))
        self.memory_limit = SANITIZER_MEMORY if sanitized else MEMORY_LIMIT
        self.cgroup = stack.enter_context(MemoryCgroup(self.memory_limit))
        arena = stack.enter_context(tempfile.TemporaryDirectory(prefix="fc-soak-", dir="/dev/shm"))
        self.disk = stack.enter_context(small_file_system(root / "disk", DISK_BYTES))
        self.configure()
        self.daemon = Daemon(
            root / "daemon",
            *("--config", root / "config.json", "--connections", 4, "--revalidate", 4),
            *("--source", f"{root}/nfs={self.proxy.url}", "--source", root / "local"),
            *("--arena-dir", arena, "--disk", self.disk),
            *("--disk-capacity", "24M", "--disk-reserve", 0),
            program=programs / "featurecached",
            preexec_fn=self._confine,
        )
        stack.callback(self.daemon.kill)
        self.daemon_is_down = False
        self.absences = 0
        self.oldest_known_to_all = self.board.oldest.copy()
        self.ranks: dict[int, subprocess.Popen[bytes]] = {}
        stack.callback(lambda: [self.kill_rank(number) for number in list(self.ranks)])
        for number in range(RANKS):
            self.start_rank(number)

    def _confine(self) -> None:
        self.cgroup.enter()
        os.nice(DAEMON_NICENESS)

    def note(self, event: str) -> None:
        print(f"{time.time():.3f} {event}", file=self.journal)

    def configure(self, capacity: int | None = CAPACITY, reserve: int = RESERVE) -> None:
        """With no capacity, the daemon chooses one from its free memory."""
        settings = {"reserve": reserve} | ({"capacity": capacity} if capacity else {})
        draft = self.root / "config.new"
        draft.write_text(json.dumps(settings))
        draft.rename(self.root / "config.json")

    def reload(self, capacity: int | None = CAPACITY, reserve: int = RESERVE) -> None:
        self.configure(capacity, reserve)
        self.daemon.process.send_signal(signal.SIGHUP)

    def prepare_for_absence(self) -> None:
        """With no daemon, a rank reads on from the last one that it met. If that is not this one,
        it cannot know of this one's refreshes."""
        self.absences += 1
        connected = {client["pid"] for client in self.daemon.json("clients")["clients"]}
        if len(connected & {rank.pid for rank in self.ranks.values()}) == RANKS:
            self.oldest_known_to_all[:] = self.board.oldest
        self.board.oldest[:] = self.oldest_known_to_all

    def spawn(self, command: Sequence[object], log: Path) -> subprocess.Popen[bytes]:
        environment = self.daemon.env | {"FEATURECACHE_TIMEOUT": "inf", "OMP_NUM_THREADS": "1"}
        environment["PYTHONPATH"] += f"{os.pathsep}{PROJECT / 'tools'}"
        with log.open("wb") as output:
            return subprocess.Popen(
                list(map(str, command)), env=environment, stdout=output, stderr=output
            )

    def run(self, name: str, command: Sequence[object]) -> Generator[float, None, tuple[int, str]]:
        """Yields seconds to wait until the command ends. Returns its status and its last output."""
        log = self.root / f"command{next(self.command_numbers)}.log"
        deadline = time.monotonic() + HANG_SECONDS
        self.note(name)
        process = self.spawn(command, log)
        try:
            while process.poll() is None:
                if time.monotonic() > deadline:
                    process.send_signal(signal.SIGABRT)  # Python prints its stacks
                    process.wait()
                    raise Failure(f"{name} hangs:\n{tail(log)}")
                yield 0.02
        finally:
            process.kill()
            process.wait()
        output = tail(log)
        self.note(f"{name} ended with {process.returncode}: {output!r}")
        log.unlink()
        return process.returncode, output

    def visit(self, name: str, *launcher: object) -> Iterator[float]:
        """Runs one of visitor.py's jobs, in a process of its own."""
        command = [sys.executable, "-m", "soaker.visitor", name, self.root, next(self.seeds)]
        status, output = yield from self.run(f"visitor {name}", [*launcher, *command])
        if status:
            raise Failure(f"visitor {name} ended with {status}:\n{output}")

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
