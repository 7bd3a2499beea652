"""20 kB files on an NFS server 1 ms away

A proxy adds the round trip. The peer is a C loop that mounts the folder once with libnfs, and then
opens, reads and closes each file in turn. It is given the names; `warm` has to list the folder. The
peer is timed on a tenth of the files, since each costs it the same.
"""

from __future__ import annotations

import statistics
import subprocess
from collections.abc import Iterator

import featurecache as fc
from benchmarks import crowd
from benchmarks.harness import Bench, Row, speedup, timed
from rig import workload
from rig.build import BUILD

ROUND_TRIP_MS = 1
FILE_SIZE = 20_000


def run(bench: Bench) -> Iterator[Row]:
    model = workload.generate(crowd.ram_directory(bench), [1], width=FILE_SIZE // 2).audio[0]
    folder = model.parent
    paths = [folder / f"{i}.npy" for i in range(crowd.job_size(bench) // 4)]
    crowd.replicate(model, paths)
    model.unlink()
    url = bench.nfs(folder, ROUND_TRIP_MS).url
    bench.daemon("--source", f"{folder}={url}", "--capacity", "1G")
    names = [f"/{path.name}" for path in paths[::10]]

    def warm() -> float:
        fc.evict(all=True)
        return timed(lambda: fc.warm(folder)) / len(paths)

    def one_at_a_time() -> None:
        subprocess.run([BUILD / "bin" / "bench-one-by-one", url, *names], check=True)

    warm()
    seconds = {
        "warm": statistics.median(warm() for _ in range(bench.rounds(7))),
        "one at a time": timed(one_at_a_time) / len(names),
    }
    yield speedup("warm, over one at a time", seconds, "warm", "one at a time", at_least=20)
