"""What the training scripts share. Each is run with a directory of clips and one for its output."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

import featurecache as fc

CLIPS = 37  # on two ranks, in batches of 4: five steps, a short last batch, and one repeat
BATCH_SIZE = 4
STEPS = 5
EPOCHS = 3


def directories():
    return Path(sys.argv[1]), Path(sys.argv[2])


def fields():
    return {"x": fc.Window(fc.Clips(directories()[0]), 3)}


class StockDataset(torch.utils.data.Dataset):
    def __len__(self):
        return CLIPS

    def __getitem__(self, index):
        rows = np.load(directories()[0] / f"{index:04}.npy")
        start = int(torch.randint(len(rows) - 2, ()))
        return {"x": rows[start : start + 3], "index": index, "start": start}


def record(run, epoch, batch, **more):
    """Checks a batch against the files, and logs it for the test."""
    data, output = directories()
    samples = list(zip(batch["index"].tolist(), batch["start"].tolist(), strict=True))
    for rows, (index, start) in zip(batch["x"], samples, strict=True):
        assert np.array_equal(rows, np.load(data / f"{index:04}.npy")[start : start + 3])
    rank = torch.distributed.get_rank()
    with open(output / f"{run}.{rank}.jsonl", "a") as log:
        print(json.dumps({"epoch": epoch, "samples": samples, **more}), file=log)


def leave():
    """Ends the process without PyTorch's teardown of Gloo, which sometimes aborts."""
    torch.distributed.barrier()
    os._exit(0)
