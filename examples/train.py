"""Trains a small model that predicts ten frames of facial motion from audio and emotion.

    python examples/train.py DATA
    torchrun --nproc-per-node 8 examples/train.py DATA
    accelerate launch examples/train.py DATA --accelerate

DATA has one file per clip in each of audio/ (.npy), motion/ (.pkl) and emotion/ (.npy).
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

import featurecache as fc

CONTEXT = 5
PREDICTED = 10


class MotionModel(nn.Module):
    def __init__(self, inputs: int, outputs: int, hidden: int = 64) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, hidden)
        self.recur = nn.GRU(hidden, hidden, batch_first=True)
        self.predict = nn.Linear(hidden, outputs)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        """Returns the loss. The model sees the context's motion, and a reference pose."""
        motion = batch["motion"]
        known = torch.cat([motion[:, :CONTEXT], torch.zeros_like(motion[:, CONTEXT:])], dim=1)
        reference = batch["reference"].expand_as(motion)
        inputs = torch.cat([batch["audio"], batch["emotion"], known, reference], dim=2)
        states, _ = self.recur(self.embed(inputs))
        errors = (self.predict(states) - motion).square().mean(dim=2)[:, CONTEXT:]
        real = batch["motion_mask"][:, CONTEXT:]
        return (errors * real).sum() / real.sum().clamp(min=1)


def make_loader(options: argparse.Namespace, device: torch.device) -> fc.Loader:
    audio = fc.Clips(options.data / "audio")
    motion = fc.Clips(options.data / "motion", ["motion/exp", "motion/scale", "motion/t"])
    emotion = fc.Clips(options.data / "emotion")
    fields = {
        "audio": fc.Window(audio, PREDICTED, before=CONTEXT, dtype="float32"),
        "motion": fc.Window(motion, PREDICTED, before=CONTEXT),
        "emotion": fc.Window(emotion, PREDICTED, before=CONTEXT),
        "reference": fc.Window(motion, 1, independent=True),
    }
    return fc.Loader(fields, options.batch_size, shard=options.shard, device=device)


def make_model(loader: fc.Loader) -> MotionModel:
    widths = {name: tensor.shape[-1] for name, tensor in loader.peek().items()}
    inputs = widths["audio"] + widths["emotion"] + widths["motion"] + widths["reference"]
    return MotionModel(inputs, widths["motion"])


def join_torchrun() -> torch.device:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if "RANK" in os.environ:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--shard", choices=["node"], help="keep each clip on one node")
    parser.add_argument("--accelerate", action="store_true", help="use Hugging Face Accelerate")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.manual_seed(0)
    backward: Callable[[Tensor], None] = Tensor.backward
    if options.accelerate:
        from accelerate import Accelerator

        accelerator = Accelerator()
        device, backward = accelerator.device, accelerator.backward
    else:
        device = join_torchrun()

    loader = make_loader(options, device)
    model: nn.Module = make_model(loader).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    if options.accelerate:
        # Not the loader: it already yields this rank's share, on this rank's device.
        model, optimizer = accelerator.prepare(model, optimizer)
    elif distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)

    for epoch in range(options.epochs):
        total = torch.zeros((), device=device)
        waited = loader.stats()["wait_seconds"]
        for batch in loader:
            loss = model(batch)
            optimizer.zero_grad()
            backward(loss)
            optimizer.step()
            total += loss.detach()
        waited = loader.stats()["wait_seconds"] - waited
        if not distributed.is_initialized() or distributed.get_rank() == 0:
            print(
                f"epoch {epoch}: {len(loader)} steps, loss {total.item() / len(loader):.4f}, "
                f"waited {waited * 1000:.1f} ms for data"
            )
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
