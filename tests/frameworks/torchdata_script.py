"""StatefulDataLoader over a stock dataset and over fc.Dataset, with and without workers."""

import torch
from common import BATCH_SIZE, EPOCHS, StockDataset, fields, leave, record
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import featurecache as fc
from rig.docs import run_python


def make(dataset, **options):
    sampler = StatefulDistributedSampler(dataset)
    return StatefulDataLoader(dataset, BATCH_SIZE, sampler=sampler, **options)


def from_recipe():
    classes = {kind.__name__: kind for kind in (StatefulDataLoader, StatefulDistributedSampler)}
    return run_python("docs/recipes.md#torchdata", fields=fields(), **classes)["loader"]


def train(run, loader, first_epoch=0):
    """Returns the state after two steps of epoch 1."""
    for epoch in range(first_epoch, EPOCHS):
        loader.sampler.set_epoch(epoch)
        for step, batch in enumerate(loader):
            record(run, epoch, batch)
            if (epoch, step) == (1, 1):
                state = loader.state_dict()
    return state


torch.distributed.init_process_group("gloo")
for run, new in {
    "stock": lambda: make(StockDataset()),
    "dataset": from_recipe,
    "workers": lambda: make(fc.Dataset(fields()), collate_fn=fc.collate, num_workers=2),
    "loader": lambda: fc.Loader(fields(), BATCH_SIZE),
}.items():
    resumed = new()
    resumed.load_state_dict(train(run, new()))
    train(f"{run}-within", resumed, 1)
leave()
