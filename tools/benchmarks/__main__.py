"""Measures featurecache beside its peers, and compares each ratio with its target."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import GROUPS, chart
from benchmarks.harness import run_group
from benchmarks.host import cpu_model, meminfo
from rig.build import BUILD, PROJECT
from rig.scratch import interruptible, scratch_directory

RESULTS_VERSION = 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description=__doc__,
        epilog="It exits with 1 if a target is missed or a group fails. Its files go under TMPDIR.",
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of: {', '.join(GROUPS)}")
    parser.add_argument(
        "--json",
        type=Path,
        default=BUILD / "bench.json",
        metavar="FILE",
        help="where to write the results (default: build/bench.json)",
    )
    parser.add_argument(
        "--chart",
        type=Path,
        metavar="FILE",
        help="where to draw the peers group (default: docs/benchmark.svg, unless --quick)",
    )
    parser.add_argument(
        "--quick", action="store_true", help="little data and few rounds: only shows that it runs"
    )
    parser.add_argument(
        "--rows", default="", metavar="REGEX", help="of the shapes group, run only these rows"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if not options.chart and not options.quick:
        options.chart = PROJECT / "docs" / "benchmark.svg"
    return options


def main() -> int:
    options = parse_options()
    host: dict[str, Any] = {
        "cpu": cpu_model(),
        "cpus": len(os.sched_getaffinity(0)),
        "memory": meminfo("MemTotal"),
        "load": os.getloadavg()[0],
        "kernel": platform.release(),
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in ("numpy", "torch")},
    }
    print("{cpus} CPUs of {cpu}, load {load:.1f}; NumPy {numpy}, PyTorch {torch}".format(**host))
    groups: dict[str, Any] = {}
    results = {"version": RESULTS_VERSION, "quick": options.quick, "host": host, "groups": groups}
    with scratch_directory("fc-bench-") as root:
        for name in options.groups or GROUPS:
            sys.stdout.flush()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                groups[name] = process.submit(
                    run_group, name, root, options.quick, options.rows
                ).result()
            options.json.write_text(json.dumps(results, indent=1) + "\n")
            if name == "peers" and options.chart and not groups[name]["failed"]:
                options.chart.write_text(chart.draw(groups[name]["rows"], cpu_model()))
                print(f"  Drew {options.chart}")

    met = [row["met"] for group in groups.values() for row in group["rows"]]
    print(f"\n{met.count(True)} targets met, {met.count(False)} missed. Wrote {options.json}")
    for outcome in ("skipped", "failed"):
        if names := [name for name, group in groups.items() if group[outcome]]:
            print(f"Groups {outcome}: {', '.join(names)}")
    return int(False in met or any(group["failed"] for group in groups.values()))


if __name__ == "__main__":
    with interruptible():
        sys.exit(main())
