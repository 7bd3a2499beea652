"""DLIO's unet3d, scaled down, under `featurectl run`

This is DLIO's own program with its unet3d_h100 workload: one simulated accelerator, 4 readers, 168
.npz files, batches of 7, and 5 epochs. It writes no checkpoint. The files and the accelerator's
step are both a quarter of the original, so the accelerator still asks for 3.2 GB/s. Utilisation is
DLIO's figure, which leaves out the first step of each epoch. This is not an MLPerf result.

A step also has about 2 ms of work in PyTorch and DLIO, which does not shrink with the rest. The
first row shows what that costs: no storage can do better.

DLIO lists the exported directory itself, and the daemon reads the files over NFS. A warm of so
little data could be over before DLIO has imported PyTorch. So in the run from an empty cache, the
server's replies are held back until the first epoch begins.

The benchmarks need no NFS client in the kernel. So without the cache, NFS is read with nfs-cat,
which caches nothing. A mount could at best equal the local files, which are in the page cache.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import Bench, Figure, Row, Skipped, timed
from benchmarks.warm import ROUND_TRIP_MS
from rig.build import BUILD, FEATURECTL
from rig.nfs import Proxy
from rig.workload import backdate

DLIO = BUILD / "peers" / "dlio-benchmark"
TARGET = 95
SCALE = 4
QUICK_SCALE = 128
ORIGINAL_SIZES = {
    "record_length": 146600628,
    "record_length_stdev": 68341808,
    "record_length_resize": 2097152,
}
ORIGINAL_STEP_SECONDS = 0.323
EPOCHS = 5


class Dlio:
    def __init__(self, data: Path, output: Path, scale: int) -> None:
        self.data, self.output = data, output
        self.settings = {
            **{f"dataset.{key}": size // scale for key, size in ORIGINAL_SIZES.items()},
            "dataset.data_folder": data,
            "train.computation_time": ORIGINAL_STEP_SECONDS / scale,
            "workflow.checkpoint": False,
            "output.folder": output,
        }

    def _run(
        self,
        settings: dict[str, object],
        launcher: Sequence[object] = (),
        held: Proxy | None = None,
    ) -> str:
        """Returns the launcher's stdout. The `held` server is silent until the first epoch."""
        program = [sys.executable, "-m", "dlio_benchmark.main", "workload=unet3d_h100"]
        program += [f"++workload.{k}={v}" for k, v in {**self.settings, **settings}.items()]
        environment = {
            **os.environ,
            "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{DLIO}",
            "LD_LIBRARY_PATH": str(DLIO / "mpich" / "lib"),
        }
        with contextlib.ExitStack() as holding:
            if held:
                holding.enter_context(held.stalled())
            with subprocess.Popen(
                [*map(str, launcher), *program],
                cwd=self.output,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            ) as process:
                assert process.stdout and process.stderr
                log = ""
                for line in process.stderr:
                    log += line
                    if "Starting epoch 1" in line:
                        holding.close()
                printed = process.stdout.read()
        if process.returncode:
            raise RuntimeError(f"DLIO exited with {process.returncode}:\n{log[-2000:]}")
        return printed

    def generate(self) -> int:
        """Returns the size of the dataset."""
        self._run({"workflow.generate_data": True, "workflow.train": False})
        files = list(self.data.rglob("*.npz"))
        for path in files:
            backdate(path)
        os.sync()
        return sum(path.stat().st_size for path in files)

    def train(
        self,
        *run_options: object,
        reader: str | None = None,
        epochs: int = EPOCHS,
        held: Proxy | None = None,
    ) -> list[float]:
        """The utilisation of each epoch. With `run_options`, it runs under `featurectl run`."""
        settings: dict[str, object] = {"train.epochs": epochs}
        if reader:
            settings["reader.reader_classname"] = f"benchmarks.dlio_readers.{reader}"
        if run_options:
            launcher = [FEATURECTL, "--json", "run", *run_options, "--"]
            report = json.loads(self._run(settings, launcher, held))
            if report["passed"] or not report["served"]:
                raise RuntimeError(f"some loads read the local files, and not NFS: {report}")
        else:
            self._run(settings)
        summary = json.loads((self.output / "summary.json").read_text())
        return list(summary["metric"]["train_au_percentage"])


def utilisation(
    measure: str, epochs: list[float], at_least: float | None = None, **more: Figure
) -> Row:
    figures = {f"epoch {number}": Figure(value, "%") for number, value in enumerate(epochs, 1)}
    return Row(measure, statistics.mean(epochs), figures | more, "%", at_least=at_least)


def run(bench: Bench) -> Iterator[Row]:
    if not DLIO.exists():
        raise Skipped("DLIO is not installed; tools/setup bench installs it")
    # Installed packages have their bytecode, so let the build's be written.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    data = bench.directory()
    dlio = Dlio(data, bench.directory(), QUICK_SCALE if bench.quick else SCALE)
    size = dlio.generate()
    yield utilisation("with no reads at all", dlio.train(reader="NoReader", epochs=2))
    yield utilisation("local files, without the cache", dlio.train())

    proxy = bench.nfs(data, ROUND_TRIP_MS)
    daemon = bench.daemon("--source", f"{data}={proxy.url}", "--capacity", 2 * size)
    warm = Figure(timed(lambda: daemon.ctl("warm", data)), "s")
    yield utilisation(
        "NFS, with the cache filled first", dlio.train("--pin", data), TARGET, warm=warm
    )

    daemon.ctl("evict", "--all")
    before = proxy.bytes
    epochs = dlio.train("--data", data, held=proxy)
    sizes = {"fetched": Figure(proxy.bytes - before, "B"), "dataset": Figure(size, "B")}
    yield utilisation("NFS, from an empty cache", epochs, TARGET, **sizes)

    if not shutil.which("nfs-cat"):
        raise Skipped("nfs-cat is not installed")
    os.environ["NFS_URL"] = proxy.url
    yield utilisation("NFS, without the cache", dlio.train(reader="NfsReader", epochs=1))
