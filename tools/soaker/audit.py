"""What must hold whenever the faults pause: progress, right copies, and nothing left over."""

from __future__ import annotations

import dataclasses
import signal
import subprocess
import time
from collections.abc import Callable

from rig.daemon import eventually
from rig.usage import Usage
from soaker.host import HANG_SECONDS, RANKS, Failure, Host, tail

# Connections, threads and malloc's arenas come as they are needed, up to a bound.
SLACK = Usage(fds=8, maps=64, shared_maps=2, private_kilobytes=64 << 10)


class Auditor:
    def __init__(self, host: Host, sanitized: bool) -> None:
        self.host = host
        # A sanitizer keeps freed memory, and maps more as it goes.
        self.measures = ["fds", "shared_maps"] if sanitized else list(dataclasses.asdict(SLACK))
        # Not by pid, which the kernel reuses within a long run.
        self.first: dict[subprocess.Popen[bytes], Usage] = {}

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        def is_met() -> object:
            self.host.check_alive()
            return condition()

        try:
            eventually(is_met, HANG_SECONDS)
        except TimeoutError:
            raise Failure(f"waited {HANG_SECONDS} s for {what}\n{self.describe()}") from None

    def describe(self) -> str:
        """SIGABRT makes Python print its stacks."""
        host = self.host
        status = host.daemon.ctl("status", "--json", timeout=HANG_SECONDS).stdout
        for process in host.ranks.values():
            process.send_signal(signal.SIGABRT)
            process.wait()
        return "\n".join([status, *(f"rank {n}: {tail(host.rank_log(n))}" for n in host.ranks)])

    def ctl(self, *arguments: str) -> None:
        self.host.daemon.ctl(*arguments, timeout=HANG_SECONDS)

    def check_progress(self) -> None:
        batches = self.host.board.batches[:RANKS]
        goal = batches + 10
        self.wait("every rank to read", lambda: (batches >= goal).all())

    def check_copies(self) -> None:
        def sources_are_up() -> bool:
            return all(source["up"] for source in self.host.daemon.status()["sources"])

        self.wait("the sources to be up", sources_are_up)
        self.ctl("refresh")
        self.host.board.oldest[:] = self.host.board.newest
        self.ctl("verify")
        if fault := self.host.daemon.status()["disk"]["fault"]:
            raise Failure(f"the disk tier is off: {fault}")

    def is_empty(self) -> bool:
        """Fills that were under way can land after an evict, so it is repeated."""
        self.ctl("evict", "--all", "--force")
        time.sleep(0.2)
        memory = self.host.daemon.status()["memory"]
        return bool(memory["used"] == memory["held"] == memory["dead"] == 0)

    def check_usage(self, name: str, process: subprocess.Popen[bytes]) -> Usage:
        """Memory and fds are freed in the background, so only an excess that lasts is a leak."""
        first = self.first.setdefault(process, Usage.of(process.pid))
        deadline = time.monotonic() + HANG_SECONDS
        while True:
            usage = Usage.of(process.pid)
            grown = [
                measure
                for measure in self.measures
                if getattr(usage, measure) > getattr(first, measure) + getattr(SLACK, measure)
            ]
            if not grown:
                return usage
            if time.monotonic() > deadline:
                raise Failure(f"{name} leaks {grown[0]}: from {first} to {usage}")
            time.sleep(0.2)

    def check_refusals(self) -> None:
        for seconds in self.host.visit("parse_at_rest"):
            time.sleep(seconds)

    def run(self) -> Usage:
        """Returns the daemon's usage with an empty cache."""
        host, board = self.host, self.host.board
        host.note("audit")
        self.check_progress()
        self.check_copies()
        self.check_progress()
        board.should_rest[:] = True
        self.wait("every rank to rest", board.is_resting[:RANKS].all)
        self.check_refusals()
        self.wait("used, held and dead to reach 0", self.is_empty)
        for number, process in host.ranks.items():
            host.note(f"rank {number}: {self.check_usage(f'rank {number}', process)}")
        usage = self.check_usage("the daemon", host.daemon.process)
        board.should_rest[:] = False
        return usage
