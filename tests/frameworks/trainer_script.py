"""Trains with the Hugging Face Trainer, and resumes at and within an epoch."""

import torch
import transformers
from common import BATCH_SIZE, EPOCHS, STEPS, StockDataset, directories, fields, leave, record

from rig.docs import run_python

LOADER_RECIPE = "docs/recipes.md#hugging-face-trainer"
DATASET_RECIPE = "docs/recipes.md#hugging-face-trainer-with-a-dataset"


class Model(torch.nn.Module):
    def __init__(self, run, steps_done):
        super().__init__()
        self.net, self.run, self.steps_done = torch.nn.Linear(3, 1), run, steps_done

    def forward(self, x, index, start, x_mask=None):
        record(self.run, self.steps_done // STEPS, {"x": x, "index": index, "start": start})
        self.steps_done += 1
        return {"loss": self.net(x).mean()}


def train(kind, suffix="", steps_done=0):
    output, run = directories()[1], kind + suffix
    args = transformers.TrainingArguments(
        output / run,
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=EPOCHS,
        save_steps=1,
        use_cpu=True,
        ddp_backend="gloo",
        report_to=[],
        disable_tqdm=True,
    )
    model = Model(run, steps_done)
    checkpoint = f"{output}/{kind}/checkpoint-{steps_done}" if steps_done else None
    if kind == "stock":
        transformers.Trainer(model, args, train_dataset=StockDataset()).train(checkpoint)
        return
    recipe = DATASET_RECIPE if kind == "dataset" else LOADER_RECIPE
    names = {"transformers": transformers, "model": model, "args": args, "checkpoint": checkpoint}
    run_python(recipe, fields=fields(), **names)


for kind in ("stock", "loader", "dataset"):
    train(kind)
    train(kind, "-at-epoch", STEPS)
    train(kind, "-within", STEPS + 2)
leave()
