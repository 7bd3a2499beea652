"""What goes wrong. A fault is a generator that yields the seconds to wait, so that they overlap."""

from __future__ import annotations

import collections
import contextlib
import os
import random
import signal
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from rig.build import FEATURECTL
from rig.workload import backdate
from soaker import visitor_files
from soaker.corpus import Clip
from soaker.host import DISK_BYTES, RANKS, THREADED_RANK, Failure, Host

Steps = Iterator[float]

FAULTS_PER_SECOND = 4
NFS3ERR_JUKEBOX = 10008


def kill_daemon(host: Host, dice: random.Random) -> Steps:
    yield from _restart_daemon(host, dice, host.daemon.kill)


def stop_daemon(host: Host, dice: random.Random) -> Steps:
    yield from _restart_daemon(host, dice, host.daemon.stop)


def _restart_daemon(host: Host, dice: random.Random, end: Callable[[], None]) -> Steps:
    host.prepare_for_absence()
    host.daemon_is_down = True
    end()
    yield dice.uniform(0, 1)
    host.daemon.start()
    host.daemon_is_down = False
    host.note("the daemon is back")


def _freeze(pid: int) -> None:
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def freeze_daemon(host: Host, dice: random.Random) -> Steps:
    host.prepare_for_absence()
    _freeze(host.daemon.process.pid)
    yield dice.uniform(0, 1.5)
    host.daemon.process.send_signal(signal.SIGCONT)


def kill_server(host: Host, dice: random.Random) -> Steps:
    host.server.kill()
    yield dice.uniform(0, 3)
    host.server.start()
    host.note("the server is back")


def freeze_server(host: Host, dice: random.Random) -> Steps:
    host.server.stall()
    yield dice.uniform(0, 3)
    host.server.resume()


def kill_rank(host: Host, dice: random.Random) -> Steps:
    """The others live throughout, so that a leak has time to show."""
    number = dice.randrange(THREADED_RANK + 1, RANKS)
    host.kill_rank(number)
    yield dice.uniform(0, 1)
    host.start_rank(number)


def freeze_rank(host: Host, dice: random.Random) -> Steps:
    number = dice.randrange(RANKS)
    process = host.ranks[number]
    host.note(f"rank {number} is frozen")
    process.send_signal(signal.SIGSTOP)
    yield dice.uniform(0, 3)
    process.send_signal(signal.SIGCONT)


def cut_reply(host: Host, dice: random.Random) -> Steps:
    procedure = dice.choice(["READ", "READ", "READ", "LOOKUP", "ACCESS", "READDIRPLUS"])
    host.proxy.cut(int(2 ** dice.uniform(0, 20)), times=dice.randint(1, 3), procedure=procedure)
    yield 0.3


def defer_reply(host: Host, dice: random.Random) -> Steps:
    host.proxy.fail(NFS3ERR_JUKEBOX)
    yield 0.3


def defer_all_replies(host: Host, dice: random.Random) -> Steps:
    procedure = dice.choice(["READ", "LOOKUP", "READDIRPLUS"])
    host.proxy.fail(NFS3ERR_JUKEBOX, times=10**6, procedure=procedure)
    yield dice.uniform(0, 2)
    host.proxy.fail(NFS3ERR_JUKEBOX, times=0)


def collide_file_ids(host: Host, dice: random.Random) -> Steps:
    host.proxy.collide()
    yield dice.uniform(1, 6)
    host.proxy.collide(False)


def slow_replies(host: Host, dice: random.Random) -> Steps:
    host.proxy.delay(dice.uniform(1, 50))
    host.proxy.shorten(dice.choice([0, 100_000]))
    yield dice.uniform(0, 2)
    host.proxy.delay(0)
    host.proxy.shorten(0)


def _next_version(host: Host, clip: Clip) -> bytes:
    host.board.newest[clip.number] += 1
    version = int(host.board.newest[clip.number])
    host.note(f"{clip.path} becomes version {version}")
    return clip.encode(version)


def _replace(host: Host, clip: Clip, dice: random.Random) -> None:
    draft = host.root / "draft"
    draft.write_bytes(_next_version(host, clip))
    if dice.random() < 0.5:
        backdate(draft)
    draft.rename(clip.path)


def rename_over(host: Host, dice: random.Random) -> Steps:
    _replace(host, dice.choice(host.clips), dice)
    yield 0


def rewrite_in_place(host: Host, dice: random.Random) -> Steps:
    """No reader can tell a writer that pauses from one that has finished, and any writer may be
    preempted. So whoever reads the file is frozen for the write, often halfway through a fetch."""
    clip = dice.choice(host.clips)
    content = _next_version(host, clip)
    reader = host.server if clip.path.is_relative_to(host.server.export) else host.daemon
    _freeze(reader.process.pid)
    clip.path.write_bytes(content)
    reader.process.send_signal(signal.SIGCONT)
    yield 0


def keep_growing(host: Host, dice: random.Random) -> Steps:
    """Bytes after an array's end change the file, and leave its rows as they were."""
    clip = dice.choice([clip for clip in host.clips if clip.path.suffix == ".npy"])
    host.note(f"{clip.path} keeps growing")
    for _ in range(dice.randint(10, 150)):
        with clip.path.open("ab") as file:
            file.write(bytes(8))
        yield 0.01


def _command(host: Host, *arguments: object) -> Generator[float, None, bool]:
    """Among faults, featurectl may fail or find no daemon. It may not crash or hang."""
    what = " ".join(map(str, ["featurectl", *arguments]))
    status, output = yield from host.run(what, [FEATURECTL, *arguments])
    if status not in (0, 1, 3):
        raise Failure(f"{what} ended with {status}:\n{output}")
    return status == 0


def _target(host: Host, dice: random.Random) -> Path:
    return dice.choice(host.folders) if dice.random() < 0.6 else dice.choice(host.clips).path


def warm(host: Host, dice: random.Random) -> Steps:
    options = dice.choice([[], [], ["--to", "disk"], ["--rate", "20M"], ["--no-wait"]])
    yield from _command(host, "warm", _target(host, dice), *options)


def pin(host: Host, dice: random.Random) -> Steps:
    target = _target(host, dice)
    yield from _command(host, "pin", target)
    yield dice.uniform(0, 3)
    yield from _command(host, "unpin", target)


def evict(host: Host, dice: random.Random) -> Steps:
    options = [option for option in ("--force", "--disk") if dice.random() < 0.5]
    target = "--all" if dice.random() < 0.15 else _target(host, dice)
    yield from _command(host, "evict", target, *options)


def refresh(host: Host, dice: random.Random) -> Steps:
    targets = [_target(host, dice)] if dice.random() < 0.5 else []
    written, absences = host.board.newest.copy(), host.absences
    if (yield from _command(host, "refresh", *targets)) and host.absences == absences:
        for clip in host.clips:
            if all(map(clip.path.is_relative_to, targets)):
                host.board.oldest[clip.number] = written[clip.number]


def lower_capacity(host: Host, dice: random.Random) -> Steps:
    host.reload(capacity=dice.choice([1, 4, 12, 24, 40]) << 20)
    yield dice.uniform(1, 4)
    host.reload()


def default_capacity(host: Host, dice: random.Random) -> Steps:
    """A daemon that starts meanwhile must choose its capacity beside the memory it inherits."""
    host.reload(capacity=None)
    yield dice.uniform(1, 4)
    host.reload()


def raise_reserve(host: Host, dice: random.Random) -> Steps:
    """To the daemon, this is the same as a neighbour that takes most of the memory."""
    host.reload(reserve=host.memory_limit - (dice.choice([16, 48, 80]) << 20))
    yield dice.uniform(1, 3)
    host.reload()


def fill_disk(host: Host, dice: random.Random) -> Steps:
    neighbour = host.disk / "neighbour"
    with contextlib.suppress(OSError):  # it ends with ENOSPC
        neighbour.write_bytes(bytes(DISK_BYTES))
    yield dice.uniform(0, 3)
    neighbour.unlink()


def replace_pinned(host: Host, dice: random.Random) -> Steps:
    folder = dice.choice(host.folders)
    yield from _command(host, "pin", folder)
    for clip in host.clips:
        if clip.path.parent == folder and dice.random() < 0.4:
            _replace(host, clip, dice)
    yield from _command(host, "refresh", folder)
    yield dice.uniform(0, 2)
    yield from _command(host, "unpin", folder)


def second_job(host: Host, dice: random.Random) -> Steps:
    yield from host.visit("second_job")


def second_user(host: Host, dice: random.Random) -> Steps:
    """Root fetches the files first, so that the private ones lie among the others."""
    yield from _command(host, "warm", visitor_files.own_clips(host.root)[0].path.parent)
    yield from host.visit("second_user")


def keep_views(host: Host, dice: random.Random) -> Steps:
    yield from host.visit("keep_views")


def keep_writable_results(host: Host, dice: random.Random) -> Steps:
    yield from host.visit("keep_writable_results")


def load_pickles(host: Host, dice: random.Random) -> Steps:
    yield from host.visit("load_pickles")


def any_reader(host: Host, dice: random.Random) -> Steps:
    paths = [f"--data={folder}" for folder in host.folders]
    launcher = "env", f"TMPDIR={host.root}", FEATURECTL, "run", "--any-reader", *paths, "--"
    yield from host.visit("any_reader", *launcher)


def parse_heavily(host: Host, dice: random.Random) -> Steps:
    yield from host.visit("parse_heavily")


@dataclass(frozen=True)
class Fault:
    """Two faults that need the same thing do not overlap."""

    run: Callable[[Host, random.Random], Steps]
    weight: float
    needs: tuple[str, ...] = ()


RESTARTS = (Fault(kill_daemon, 4, ("daemon",)), Fault(stop_daemon, 2, ("daemon",)))
OTHERS = (
    Fault(freeze_daemon, 2, ("daemon",)),
    Fault(kill_server, 1.5, ("server",)),
    Fault(freeze_server, 1.5, ("server",)),
    Fault(kill_rank, 2, ("ranks",)),
    Fault(freeze_rank, 3, ("ranks",)),
    Fault(cut_reply, 8, ("proxy",)),
    Fault(defer_reply, 1, ("proxy",)),
    Fault(defer_all_replies, 1, ("proxy",)),
    Fault(collide_file_ids, 2, ("file ids",)),
    Fault(slow_replies, 3, ("proxy",)),
    Fault(rename_over, 14),
    Fault(rewrite_in_place, 14, ("daemon", "server")),
    Fault(keep_growing, 2),
    Fault(warm, 8),
    Fault(pin, 4),
    Fault(evict, 10),
    Fault(refresh, 12, ("refresh",)),
    Fault(lower_capacity, 3, ("memory",)),
    Fault(default_capacity, 1, ("memory",)),
    Fault(raise_reserve, 2, ("memory",)),
    Fault(fill_disk, 2, ("disk",)),
    Fault(replace_pinned, 1.5),
    Fault(second_job, 1, ("visitor",)),
    Fault(second_user, 1, ("visitor",)),
    Fault(keep_views, 1, ("views",)),
    Fault(keep_writable_results, 0.3, ("views",)),
    Fault(load_pickles, 0.3, ("pickles",)),
    Fault(any_reader, 1, ("any reader",)),
    Fault(parse_heavily, 0.3, ("heap",)),
)


def inflict(
    host: Host, faults: tuple[Fault, ...], seconds: float, dice: random.Random
) -> collections.Counter[str]:
    """Begins faults for that long, and returns how many of each once the last has ended."""
    counts: collections.Counter[str] = collections.Counter()
    active: dict[Steps, tuple[Fault, float]] = {}
    next_at = time.monotonic()
    end = next_at + seconds
    while (now := time.monotonic()) < end or active:
        if next_at <= now < end:
            next_at = now + dice.expovariate(FAULTS_PER_SECOND)
            [fault] = dice.choices(faults, [fault.weight for fault in faults])
            own_dice = random.Random(dice.getrandbits(64))
            if not any(set(fault.needs) & set(other.needs) for other, _ in active.values()):
                counts[fault.run.__name__] += 1
                host.note(fault.run.__name__)
                active[fault.run(host, own_dice)] = fault, now
        for steps, (fault, due) in list(active.items()):
            host.check_alive()
            if due > now:
                continue
            if (wait := next(steps, None)) is None:
                del active[steps]
            else:
                active[steps] = fault, now + wait
        time.sleep(0.01)
    return counts
