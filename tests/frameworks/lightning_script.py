"""Trains under Lightning with the strategy in the third argument. Loaders are made first."""

import sys

import lightning
import torch
from common import BATCH_SIZE, EPOCHS, STEPS, StockDataset, directories, fields, record
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import featurecache as fc
from rig.docs import run_python


class Model(lightning.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.net, self.run = torch.nn.Linear(3, 1), run

    def training_step(self, batch, _):
        record(self.run, self.current_epoch, batch)
        return self.net(batch["x"]).mean()

    def train_dataloader(self):
        return fc.Loader(fields(), BATCH_SIZE)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def trainer(run, **options):
    saving = {"dirpath": directories()[1] / run, "save_top_k": -1}
    return lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=sys.argv[3],
        max_epochs=EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[
            ModelCheckpoint(filename="{step}", every_n_train_steps=1, **saving),
            ModelCheckpoint(filename="{epoch}", **saving),
        ],
        **options,
    )


def fit_recipe(run, checkpoint=None, **options):
    checkpoint = checkpoint and directories()[1] / f"{checkpoint}.ckpt"
    names = {"trainer": trainer(run, **options), "model": Model(run), "checkpoint": checkpoint}
    run_python("docs/recipes.md#lightning", fields=fields(), **names)


def fit_stock(run, dataset, checkpoint=None, **options):
    checkpoint = checkpoint and directories()[1] / f"{checkpoint}.ckpt"
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, **options)
    trainer(run).fit(Model(run), loader, ckpt_path=checkpoint)


if __name__ == "__main__":
    looked_at = fc.Loader(fields(), BATCH_SIZE)
    len(looked_at)
    fit_recipe("loader")
    fit_recipe("loader-at-epoch", "loader/epoch=0")
    fit_recipe("loader-within", f"loader/step={STEPS + 2}")
    fit_stock("stock", StockDataset())
    fit_stock("stock-at-epoch", StockDataset(), "stock/epoch=0")
    if sys.argv[3] == "ddp":
        fit_stock("stock-within", StockDataset(), f"stock/step={STEPS + 2}")
        fit_stock("dataset", fc.Dataset(fields()), collate_fn=fc.collate)
        fit_recipe("loader-at-last-step", f"loader/step={STEPS}")
        fit_recipe("loader-after-one-step", "loader/step=1")
        fit_recipe("limited", limit_train_batches=2)
        fit_recipe("limited-at-epoch", "limited/epoch=0", limit_train_batches=2)
        trainer("reloaded", reload_dataloaders_every_n_epochs=1).fit(Model("reloaded"))
        if torch.distributed.get_rank() == 0:
            next(iter(looked_at))
        trainer("looked-at").fit(Model("looked-at"), looked_at)
        fixed = fc.Loader(fields(), BATCH_SIZE, shuffle=False, start="begin")
        trainer("overfit", overfit_batches=2, limit_val_batches=0).fit(Model("overfit"), fixed)
