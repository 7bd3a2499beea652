"""docs/tutorial.md from its first step to its last, with no daemon running at the start."""

import contextlib

import numpy as np
import torch
from loading import assert_cut_from

from rig.docs import pages, pattern_of, run_python, run_shell


def test_the_tutorial(own_directory, data, monkeypatch, capsys):
    monkeypatch.chdir(data)
    run_python("docs/tutorial.md#1-start-from-your-files")
    run_shell("docs/tutorial.md#2-fill-the-cache", data)

    made = run_python("docs/tutorial.md#3-make-a-batch")
    batch = made["batch"]
    assert_cut_from(batch, "mel", [np.load(path) for path in sorted(data.glob("*/mel/*"))])
    assert_cut_from(batch, "pose", [np.load(p)["joints"] for p in sorted(data.glob("*/pose/*"))])
    for name, tensor in batch.items():
        row = pattern_of(f"`{name}`... | `{tuple(tensor.shape)}` |")
        assert any(map(row.search, pages()["docs/tutorial.md"].prose.splitlines()))

    trained = run_python("docs/tutorial.md#4-train", **made)
    with contextlib.closing(trained["loader"]) as loader:
        assert (loader.stats()["batches"], loader.stats()["hit_rate"]) == (40, 1)
    assert torch.allclose(trained["model"].weight.cpu(), 2 * torch.eye(6, 80), atol=0.02)
    assert "epoch 9: loss 0.000" in capsys.readouterr().out
