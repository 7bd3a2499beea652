"""A loop with gradient accumulation under Accelerate, from the start and from within an epoch."""

import warnings

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from common import BATCH_SIZE, EPOCHS, StockDataset, fields, leave, record
from torch.utils.data import DataLoader

import featurecache as fc
from rig.docs import run_python

early = fc.Loader(fields(), BATCH_SIZE)
seeded = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0)
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=3, dataloader_config=seeded)
model = accelerator.prepare(torch.nn.Linear(3, 1))


def stepper(run):
    def step(epoch, batch):
        accelerator.backward(model(batch["x"]).mean())
        record(run, epoch, batch, synced=accelerator.sync_gradients)

    return step


def train(run, loader, first_epoch=0, batches_done=0):
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        resumes = epoch == first_epoch and batches_done
        for batch in accelerator.skip_first_batches(loader, batches_done) if resumes else loader:
            next(iter(fc.Loader(fields(), 99)))  # a pass inside a pass must not confuse it
            with accelerator.accumulate(model):
                stepper(run)(epoch, batch)


def train_recipe(run, **names):
    names.update(accelerator=accelerator, model=model, step=stepper(run), epochs=EPOCHS)
    run_python("docs/recipes.md#accelerate", fields=fields(), **names)


stock = accelerator.prepare(DataLoader(StockDataset(), BATCH_SIZE, shuffle=True))
train("stock", stock)
train("stock-at-epoch", stock, 1)
train("stock-within", stock, 1, 2)
train_recipe("loader", first_epoch=0, batches_done=0)
train_recipe("loader-at-epoch", first_epoch=1, batches_done=0)
train_recipe("loader-within", first_epoch=1, batches_done=2)
train("prepared", accelerator.prepare_data_loader(accelerator.prepare(early)))
dataset = DataLoader(fc.Dataset(fields()), BATCH_SIZE, shuffle=True, collate_fn=fc.collate)
train("dataset", accelerator.prepare(dataset))

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for batch in early:
        accelerator.gather_for_metrics(batch["index"])
assert any("even=False" in str(warning.message) for warning in caught)
leave()
