"""The parts of a DataLoader that training frameworks use, offered by a Loader.

- Lightning calls `loader.sampler.set_epoch()`, sometimes after it has called iter(loader).
- Accelerate's skip_first_batches() makes a DataLoader from `loader.dataset`, `loader.collate_fn`
  and what is left of `loader.batch_sampler`. The Hugging Face Trainer resumes with that, and then
  calls set_epoch() on the batch sampler.
- Accelerate's accumulate() asks the innermost loader whether its last batch has been given.
"""

from __future__ import annotations

import itertools
import sys
import types
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from featurecache._loader import Loader, Pass

USE_DATASET = (
    "a Loader gives whole batches, and has no samples to index. Where a framework makes its own "
    "DataLoader, give it fc.Dataset(fields), with collate_fn=fc.collate"
)


def sampler_of(loader: Loader, is_sequential: bool) -> Any:
    """Lightning's overfit_batches accepts only a loader whose sampler is a SequentialSampler."""
    data = sys.modules.get("torch.utils.data")
    sampler = data.SequentialSampler(loader.dataset) if data and is_sequential else None
    sampler = types.SimpleNamespace() if sampler is None else sampler
    sampler.set_epoch = loader._follow_epoch
    return sampler


class _BatchNumber(NamedTuple):
    of: Pass
    number: int


class BatchSampler:
    """Numbers the batches of an epoch. One that is never asked for is never read."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.batch_size = loader.batch_size
        self.set_epoch = loader._follow_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[_BatchNumber]:
        batches = self._loader._whole_epoch()
        count = batches.batches_left()
        for number in itertools.count() if count is None else range(count):
            yield _BatchNumber(batches, number)
        batches.finish()


class BatchDataset:
    """Gives the batch that has a number from BatchSampler."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        """The samples in an epoch, over all ranks."""
        return self._loader._sample_count()

    def __getitem__(self, index: Any) -> Any:
        raise TypeError(USE_DATASET)

    def __getitems__(self, batch: Any) -> Any:
        if not isinstance(batch, _BatchNumber):
            raise TypeError(USE_DATASET)
        batch.of.skip_to(batch.number)
        return next(batch.of)


def already_collated(batch: Any) -> Any:
    return batch


class AccelerateHook:
    """Stands for one pass in Accelerate's stack of the loaders that are being iterated."""

    end_of_dataloader = False

    def __init__(self, state: Any, repeats_samples: bool) -> None:
        self._state = state
        self._repeats_samples = repeats_samples
        state._add_dataloader(self)

    @staticmethod
    def accelerator_state() -> Any:
        """Its GradientState, or None if this process has no Accelerator."""
        module = sys.modules.get("accelerate.state")
        return module.GradientState() if module and module.GradientState._shared_state else None

    @property
    def remainder(self) -> int:
        """gather_for_metrics() cuts this many from the end, but ours are not all at the end."""
        if self._repeats_samples:
            warnings.warn(
                "gather_for_metrics() cannot remove the samples that a Loader repeats to even the "
                "ranks out. Use Loader(even=False), or fc.Dataset in a prepared DataLoader",
                stacklevel=4,
            )
        return 0

    def remove(self) -> None:
        if self._state.initialized:
            self._state._remove_dataloader(self)
