"""What a group is given, how it times things, and what it gives back."""

from __future__ import annotations

import contextlib
import importlib
import os
import statistics
import textwrap
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rig import workload
from rig.daemon import Daemon
from rig.nfs import NfsServer, NfsUnavailable, Proxy
from rig.scratch import interruptible, scratch_directory
from rig.workload import Workload

CLIPS = 48  # 1.4 GB, far more than any CPU's caches
QUICK_CLIPS = 6


class Skipped(Exception):
    """This machine cannot run the rest of a group."""


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


class Figure(NamedTuple):
    value: float
    unit: str  # "s" and "B" are shown with a prefix

    def __str__(self) -> str:
        scales = {
            "s": [(1, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")],
            "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
        }.get(self.unit, [(1, self.unit)])
        scale, unit = next((pair for pair in scales if abs(self.value) >= pair[0]), scales[-1])
        return f"{three_digits(self.value / scale)} {unit}"


@dataclass(frozen=True)
class Row:
    """One result, the figures that it comes from, and its target if it has one."""

    measure: str
    value: float
    figures: dict[str, Figure]
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        target = ""
        if self.met is not None:
            bound = f"<= {self.at_most:,g}" if self.at_least is None else f">= {self.at_least:,g}"
            target = f"{bound + self.unit:<10} {'ok' if self.met else 'MISSED'}"
        head = f"  {self.measure:<50} {three_digits(self.value) + self.unit:>8}  {target}".rstrip()
        # Only the spaces between figures may break a line.
        pairs = (f"{name} {figure}".replace(" ", "\0") for name, figure in self.figures.items())
        indent = " " * 6
        lines = textwrap.wrap("; ".join(pairs), 80, initial_indent=indent, subsequent_indent=indent)
        return "\n".join([head, *lines]).replace("\0", " ")


def speedup(
    measure: str,
    seconds: Mapping[str, float],
    ours: str,
    *peers: str,
    at_least: float | None = None,
) -> Row:
    """How many times faster `ours` is than the best of `peers`."""
    figures = {name: Figure(seconds[name], "s") for name in (ours, *peers)}
    best = min(seconds[peer] for peer in peers)
    return Row(measure, best / seconds[ours], figures, at_least=at_least)


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


@dataclass(frozen=True)
class Bench:
    """Whatever is entered on `stack` ends with the group."""

    root: Path
    quick: bool
    stack: contextlib.ExitStack
    rows: str = ""  # a regular expression, for a group that can run some of its rows

    def rounds(self, count: int) -> int:
        return max(count // 10, 1) if self.quick else count

    def race(
        self, runners: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1
    ) -> dict[str, float]:
        """Median seconds a call. They take turns, so that noise falls on all alike.

        Each turn starts with a call that is not timed: no runner pays for what the last one did to
        the caches or the allocator.
        """
        times: dict[str, list[float]] = {name: [] for name in runners}
        for _ in range(self.rounds(rounds)):
            for name, runner in runners.items():
                runner()
                began = time.perf_counter()
                for _ in range(calls):
                    runner()
                times[name].append((time.perf_counter() - began) / calls)
        return {name: statistics.median(values) for name, values in times.items()}

    def directory(self) -> Path:
        """A new one, for this group only."""
        return self.stack.enter_context(scratch_directory(f"{self.root}/"))

    def workload(self) -> Workload:
        """Full-sized clips, in the page cache. Groups share them, and must not change them."""
        clips = Workload(self.root / "clips", QUICK_CLIPS if self.quick else CLIPS)
        if not clips.root.exists():
            workload.generate(clips.root, [workload.FRAMES] * clips.count)
            os.sync()  # or the write-back would run beside the first timings
        return clips

    def daemon(self, *flags: object) -> Daemon:
        """Starts one, and points this process and its children at it."""
        daemon = self.stack.enter_context(Daemon(self.directory(), *flags))
        os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
        return daemon

    def nfs_server(self, export: Path) -> NfsServer:
        try:
            return self.stack.enter_context(NfsServer(export, root_squash=False))
        except NfsUnavailable as reason:
            raise Skipped(str(reason)) from None

    def nfs(self, export: Path, round_trip_ms: float = 0) -> Proxy:
        """A real server, behind a proxy that counts its replies and delays them."""
        return self.stack.enter_context(Proxy(self.nfs_server(export), round_trip_ms))

    def hot_workload(self) -> tuple[Workload, Daemon]:
        clips = self.workload()
        daemon = self.daemon("--source", clips.root, "--capacity", 2 * clips.size)
        daemon.ctl("warm", clips.root)
        return clips, daemon


def run_group(name: str, root: Path, quick: bool, rows: str) -> dict[str, Any]:
    group = importlib.import_module(f"benchmarks.{name}")
    title = str(group.__doc__).splitlines()[0]
    result: dict[str, Any] = {"title": title, "rows": [], "skipped": None, "failed": None}
    print(f"\n{name}: {title}", flush=True)
    with interruptible(), contextlib.ExitStack() as stack:
        try:
            for row in group.run(Bench(root, quick, stack, rows)):
                print(row, flush=True)
                result["rows"].append({**asdict(row), "met": row.met})
        except Skipped as reason:
            print(f"  SKIPPED: {reason}", flush=True)
            result["skipped"] = str(reason)
        except Exception as error:  # the other groups' figures are still worth having
            traceback.print_exc()
            result["failed"] = repr(error)
    return result
