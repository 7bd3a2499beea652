"""A map-style dataset, for frameworks that make their own DataLoader.

Indexing it reads nothing. It gives a Sample, which says what to read, and collate() then gathers
a whole batch in one native call. So it works behind any sampler, and inside a Subset.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from featurecache._caller import FOREGROUND
from featurecache._feeding.batch_maker import BatchMaker
from featurecache._feeding.delivery import AsTensors
from featurecache._feeding.fields import Fields
from featurecache._sampling.hashing import RandomStream
from featurecache._sampling.ranks import default_threads
from featurecache._sampling.sampler import parse_samples
from featurecache._sampling.samples import NO_START, Draw, EveryWindow

# A sample's key is random already, so one stream serves them all.
_RANDOM = RandomStream(0, 0)


class Dataset:
    """For `DataLoader(dataset, batch_size, collate_fn=fc.collate)`, which gives a Loader's batches.

    The arguments are those of a Loader. Random starts come from PyTorch's global generator, which a
    DataLoader seeds in each worker. Clips that are skipped or dropped are left out.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        *,
        start: Literal["random", "begin", "end", "all"] = "random",
        stride: int = 1,
        short: Literal["pad", "drop"] = "pad",
    ) -> None:
        self._fields = Fields(fields, start, stride, short)
        self._clips = self._fields.usable_clips()
        self._windows = None
        if start == "all":
            shard_of = functools.partial(self._fields.shard_of, "prefix")
            positions = self._fields.every_position(self._clips)
            self._windows = EveryWindow(self._clips, shard_of, False, *positions)

    def __len__(self) -> int:
        return self._windows.count if self._windows else len(self._clips)

    def __getitem__(self, index: Any) -> Any:
        """The Sample at `index` or `(index, start)`. For a list of those, a list of Samples."""
        if isinstance(index, list) or getattr(index, "ndim", 0) > 0:
            return self.__getitems__(index)
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[Any]) -> list[Sample]:
        import torch

        numbers, starts = parse_samples(indices, len(self))
        # Ranks often share a seed. With the index in the key, their starts still differ.
        keys = torch.randint(2**62, (len(indices),), device="cpu").numpy() + numbers
        places = zip(numbers.tolist(), starts.tolist(), keys.tolist(), strict=True)
        return [Sample(self, place) for place in places]

    def _gather(self, samples: Sequence[Sample]) -> dict[str, Any]:
        from torch.utils.data import get_worker_info

        places = itertools.chain.from_iterable([sample.place for sample in samples])
        numbers, starts, keys = np.fromiter(places, np.int64).reshape(-1, 3).T.copy()
        if self._windows is None:
            draw = Draw(self._clips[numbers], keys, starts)
        elif (starts == NO_START).all():
            draw = replace(self._windows.numbered(numbers), keys=keys)
        else:
            raise ValueError('with start="all", an index names a window, and takes no start')

        plan = self._fields.plan(draw, _RANDOM, ahead=False, cold=False, caller=FOREGROUND)
        threads = 1 if get_worker_info() else default_threads()
        maker = BatchMaker(self._fields, AsTensors(), threads, FOREGROUND)
        return maker.with_entries(maker.gather(plan).batch, [maker.entries(plan)])


class Sample(Mapping[str, Any]):
    """One sample of a Dataset. It has a batch's entries, which are read when one is first used."""

    __slots__ = ("_entries", "dataset", "place")

    def __init__(self, dataset: Dataset, place: tuple[int, int, int]) -> None:
        self.dataset = dataset
        self.place = place  # its index, its start or NO_START, and its random key
        self._entries: dict[str, Any] | None = None

    def __getitem__(self, name: str) -> Any:
        return self._read()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return f"<featurecache sample {self.place[0]}>"

    def _read(self) -> dict[str, Any]:
        if self._entries is None:
            self._entries = _only_sample(self.dataset._gather([self]))
        return self._entries


def _only_sample(batch: Any) -> Any:
    """Undoes the stacking of a batch of one."""
    if isinstance(batch, Mapping):
        return {name: _only_sample(values) for name, values in batch.items()}
    if isinstance(batch, (list, tuple)) and batch and not isinstance(batch[0], (str, bytes)):
        return [_only_sample(values) for values in batch]
    return batch[0]


def collate(samples: Sequence[Sample]) -> dict[str, Any]:
    """The `collate_fn` for a DataLoader over a Dataset."""
    if isinstance(samples, Mapping) or not len(samples):
        raise TypeError("fc.collate takes a list of samples: give the DataLoader a batch_size")
    for sample in samples:
        if type(sample) is not Sample:
            raise TypeError(
                f"fc.collate takes the samples of an fc.Dataset, not a {type(sample).__name__}. "
                "To add an entry to each sample, use a PerSample field"
            )
        if sample.dataset is not samples[0].dataset:
            raise ValueError("a batch cannot mix two fc.Datasets: join their Clips with + instead")
    return samples[0].dataset._gather(samples)
