"""Real frameworks on two CPU ranks, each beside a stock DataLoader. tools/test-frameworks runs it.

A script trains several times, and logs each run's batches under the run's name.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import CLIPS, EPOCHS, STEPS

from rig.build import PROJECT
from rig.nfs import free_port

pytestmark = pytest.mark.timeout(900)


class Runs:
    def __init__(self, output):
        self._output = output

    def batches(self, run):
        """Each step's batch on each rank."""
        logs = [(self._output / f"{run}.{rank}.jsonl").read_text().splitlines() for rank in (0, 1)]
        return [list(map(json.loads, step)) for step in zip(*logs, strict=True)]

    def samples(self, run):
        return [[batch["samples"] for batch in step] for step in self.batches(run)]

    def clips(self, run):
        return [[clip for batch in step for clip, _ in batch] for step in self.samples(run)]

    def assert_covers_like_stock(self, run):
        steps = self.clips(run)
        epochs = [np.concatenate(steps[at : at + STEPS]) for at in range(0, len(steps), STEPS)]
        assert len(steps) == len(self.clips("stock")) == EPOCHS * STEPS
        assert len(set(map(tuple, epochs))) == EPOCHS
        for epoch in epochs:
            assert set(epoch) == set(range(CLIPS))
            assert len(epoch) <= sum(map(len, self.clips("stock")[:STEPS]))

    def assert_resumes(self, run, suffix, steps_done):
        """A Loader also draws the same starts."""
        same = self.samples if run == "loader" else self.clips
        assert same(f"{run}-{suffix}") == same(run)[steps_done:]


@pytest.fixture
def train(daemon, data, scratch):
    for clip in range(CLIPS):
        np.save(data / f"{clip:04}.npy", np.random.default_rng(clip).random((30, 3), "f4"))

    def train(script, *arguments, torchrun=True):
        port = free_port()
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
        environment = {
            **daemon.env,
            "PYTHONPATH": os.pathsep.join([daemon.env["PYTHONPATH"], str(PROJECT / "tools")]),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
        }
        command = [sys.executable, *(launcher if torchrun else []), Path(__file__).parent / script]
        subprocess.run(
            [*command, data, scratch, *arguments], env=environment, cwd=scratch, check=True
        )
        return Runs(scratch)

    return train


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning(train, strategy):
    runs = train("lightning_script.py", strategy, torchrun=False)
    for run in ("stock", "loader"):
        runs.assert_covers_like_stock(run)
        runs.assert_resumes(run, "at-epoch", STEPS)
    runs.assert_resumes("loader", "within", STEPS + 2)
    if strategy == "ddp_spawn":
        return
    # A stock DataLoader takes as many steps, but from the start of the epoch again.
    assert len(runs.clips("stock-within")) == len(runs.clips("loader-within"))
    assert runs.clips("dataset") == runs.clips("stock")
    runs.assert_resumes("loader", "at-last-step", STEPS)
    runs.assert_resumes("loader", "after-one-step", 1)
    runs.assert_resumes("limited", "at-epoch", 2)
    assert runs.samples("reloaded") == runs.samples("looked-at") == runs.samples("loader")
    assert runs.samples("overfit") == runs.samples("overfit")[:2] * EPOCHS


def test_hugging_face_trainer(train):
    runs = train("trainer_script.py")
    assert runs.clips("dataset") == runs.clips("stock")
    for run in ("stock", "loader", "dataset"):
        runs.assert_covers_like_stock(run)
        runs.assert_resumes(run, "at-epoch", STEPS)
        runs.assert_resumes(run, "within", STEPS + 2)


def test_accelerate(train):
    runs = train("accelerate_script.py")

    def synced(run):
        return [[batch["synced"] for batch in step] for step in runs.batches(run)]

    for run in ("stock", "loader"):
        runs.assert_covers_like_stock(run)
        runs.assert_resumes(run, "at-epoch", STEPS)
        runs.assert_resumes(run, "within", STEPS + 2)
    assert synced("stock")[:STEPS] == [[sync, sync] for sync in (False, False, True, False, True)]
    assert synced("loader") == synced("prepared") == synced("stock")
    assert synced("loader-within") == synced("stock-within")
    assert runs.samples("prepared") == runs.samples("loader")
    assert runs.clips("dataset") == runs.clips("stock")


def test_torchdata(train):
    runs = train("torchdata_script.py")
    assert runs.clips("dataset") == runs.clips("workers") == runs.clips("stock")
    for run in ("stock", "dataset", "workers", "loader"):
        runs.assert_covers_like_stock(run)
        runs.assert_resumes(run, "within", STEPS + 2)
