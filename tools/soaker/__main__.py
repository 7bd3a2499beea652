"""Ranks check every batch against the source while the daemon, the NFS server and the ranks are
killed and frozen, replies are cut, files are rewritten and evicted, and memory is squeezed. It
fails on a wrong byte, an old version after a refresh, an error, a hang or a leak. It needs root
and a memory cgroup.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig.build import BUILD, PROJECT
from rig.cgroup import CgroupUnavailable
from soaker import faults
from soaker.audit import Auditor
from soaker.host import Failure, Host

ROUND_SECONDS = 30
SUPPRESSIONS = Path(__file__).with_name("tsan.supp")
SANITIZERS = {"address": ("asan", "address,undefined"), "thread": ("tsan", "thread")}


def build_sanitized(name: str) -> Path:
    suffix, flags = SANITIZERS[name]
    build = PROJECT / f"build-{suffix}"
    options = ["-DFEATURECACHE_TESTS=ON", f"-DFEATURECACHE_SANITIZE={flags}"]
    options += [f"-DPython_EXECUTABLE={sys.executable}", "--log-level=WARNING"]
    targets = ["--target", "featurecached", "soak-threads"]
    subprocess.run(["cmake", "-S", PROJECT, "-B", build, "-G", "Ninja", *options], check=True)
    subprocess.run(["cmake", "--build", build, *targets, "--", "--quiet"], check=True)
    return build


def soak(host: Host, seconds: float, seed: int, sanitized: bool) -> None:
    dice = random.Random(seed)
    auditor = Auditor(host, sanitized)
    counts: collections.Counter[str] = collections.Counter()
    round_seconds = min(ROUND_SECONDS, seconds / 2)
    auditor.check_progress()
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        # One daemon lives through the last rounds, so that a leak has time to show.
        restarts = faults.RESTARTS if elapsed < seconds * 0.6 else ()
        counts += faults.inflict(host, faults.OTHERS + restarts, round_seconds, dice)
        usage = auditor.run()
        print(
            f"{time.monotonic() - began:5.0f} s: {host.board.batches.sum()} batches, "
            f"{counts.total()} faults; the emptied daemon has {usage.fds} fds, {usage.maps} maps "
            f"and {usage.private_kilobytes >> 10} MiB",
            flush=True,
        )
    host.check_alive()
    host.daemon.stop()
    for name, count in sorted(counts.items()):
        print(f"{count:7} {name.replace('_', ' ')}")
    print(f"{host.proxy.faults:7} replies were struck")
    print(f"{host.daemon.log.read_text().count('shedding files'):7} times the daemon shed files")
    print("Passed: no wrong byte, hang or leak, and used, held and dead ended at 0.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=20, help="default 20")
    parser.add_argument("--seed", type=int, help="repeats a run's choices, though not its timing")
    parser.add_argument(
        "--sanitize", choices=SANITIZERS, help="build the daemon and the C rank with this sanitizer"
    )
    arguments = parser.parse_args()
    if not 0 < arguments.minutes <= 24 * 60:
        parser.error("minutes must be above 0, and at most a day's")
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    build = build_sanitized(arguments.sanitize) if arguments.sanitize else BUILD

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.umask(0o022)
    os.environ.setdefault("TSAN_OPTIONS", f"halt_on_error=1 suppressions='{SUPPRESSIONS}'")
    root = Path(tempfile.mkdtemp(prefix="fc-soak-")).resolve()
    root.chmod(0o755)
    print(f"Soaking for {arguments.minutes:g} minutes with --seed {seed}, in {root}", flush=True)
    try:
        with contextlib.ExitStack() as stack:
            host = Host(root, build / "bin", seed, bool(arguments.sanitize), stack)
            soak(host, arguments.minutes * 60, seed, bool(arguments.sanitize))
    except (
        Failure,
        CgroupUnavailable,
        RuntimeError,
        TimeoutError,
        subprocess.SubprocessError,
    ) as failure:
        sys.exit(f"FAILED: {failure}\nThe logs and the journal of faults are in {root}.")
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. The logs and the journal of faults are in {root}.")
    shutil.rmtree(root)


main()
