"""From a Loader's arguments to a schedule."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from featurecache._arguments import check_choice, whole_number
from featurecache._feeding.fields import Fields
from featurecache._sampling import buckets
from featurecache._sampling.buckets import Buckets
from featurecache._sampling.ranks import Ranks
from featurecache._sampling.sampler import SamplerSchedule, refuse_batch_sampler
from featurecache._sampling.samples import EachOnce, EveryWindow, Samples, WithReplacement, checksum
from featurecache._sampling.schedule import Schedule, SeededSchedule


def refuse_beside(what: str, **others: bool) -> None:
    """An argument that would be ignored is an error."""
    if given := [name for name, is_given in others.items() if is_given]:
        raise ValueError(f"{what} cannot be combined with {' or '.join(given)}")


class UserSampling:
    def __init__(
        self,
        fields: Fields,
        sampler: Iterable[Any] | None,
        batch_sampler: Iterable[Any] | None,
        batch_size: int | None,
        drop_last: bool,
    ) -> None:
        if batch_sampler is None:
            refuse_batch_sampler(sampler)
            if batch_size is None:
                raise TypeError("a Loader with a sampler needs a batch_size")
        else:
            refuse_beside(
                "batch_sampler",
                sampler=sampler is not None,
                batch_size=batch_size is not None,
                drop_last=drop_last,
            )
        self.name = "Sampled" if batch_sampler is None else "SampledBatches"
        self._sampler: Any = sampler if batch_sampler is None else batch_sampler
        # A BatchSampler has no epoch of its own, but the sampler inside it may.
        has_epoch = hasattr(self._sampler, "set_epoch")
        self.epoch_follower = (
            self._sampler if has_epoch else getattr(batch_sampler, "sampler", None)
        )
        self._batch_size = batch_size
        self._drop_last = drop_last
        self._clip_count = fields.clip_count

    def sample_count(self, ranks: Ranks) -> int | None:
        """In an epoch, over all ranks."""
        is_known = self._batch_size and isinstance(self._sampler, Sized)
        return len(self._sampler) * ranks.world_size if is_known else None

    def schedule(self, ranks: Ranks) -> Schedule:
        return SamplerSchedule(
            self._sampler, self._batch_size, ranks, self._drop_last, self._clip_count
        )


class SeededSampling:
    epoch_follower = None

    def __init__(
        self,
        fields: Fields,
        *,
        batch_size: int | None,
        shuffle: bool,
        weights: ArrayLike | str | None,
        epoch_size: int | None,
        max_rows: int | None,
        groups: Any,
        shard_by: str,
        drop_last: bool,
        even: bool,
    ) -> None:
        check_choice("shard_by", shard_by, "prefix", "stem", "folder")
        self._drop_last, self._even = drop_last, even
        clips, shard_of = fields.usable_clips(), functools.partial(fields.shard_of, shard_by)
        self._samples: Samples
        if fields.start == "all":
            refuse_beside(
                'start="all"', weights=weights is not None, epoch_size=epoch_size is not None
            )
            self._samples = EveryWindow(clips, shard_of, shuffle, *fields.every_position(clips))
        elif weights is None and epoch_size is None:
            self._samples = EachOnce(clips, shard_of, shuffle)
        else:
            size = len(clips) if epoch_size is None else whole_number("epoch_size", epoch_size, 1)
            weight_of = _weight_of(weights, fields)
            self._samples = WithReplacement(
                clips, shard_of, weight_of, size, even and not drop_last
            )

        names = [self._samples.name]
        if fields.short == "drop":
            names.append(f"short=drop({checksum(clips)})")
        if shard_by != "prefix":
            names.append(f"shard_by={shard_by}")
        self._batching: Buckets | int
        if max_rows is None and batch_size is None:
            raise TypeError("a Loader needs a batch_size, max_rows or a batch_sampler")
        if max_rows is None and groups is None and batch_size:
            self._batching = batch_size
        else:
            self._batching = self._buckets(fields, batch_size, max_rows, groups, shuffle)
            names.append(self._batching.name)
        self.name = ", ".join(names)

    def sample_count(self, ranks: Ranks) -> int | None:
        return self._samples.count

    def schedule(self, ranks: Ranks) -> Schedule:
        return SeededSchedule(self._samples, self._batching, ranks, self._drop_last, self._even)

    def _buckets(
        self, fields: Fields, batch_size: int | None, max_rows: Any, labels: Any, shuffle: bool
    ) -> Buckets:
        if self._samples.count > buckets.MAX_SAMPLES:
            raise ValueError(
                f"max_rows and groups sort each epoch, so it can have at most "
                f"{buckets.MAX_SAMPLES:,} samples, not {self._samples.count:,}"
            )
        groups = lengths = np.zeros(fields.clip_count, np.int64)
        if labels is not None:
            groups = buckets.numbered_groups(labels, fields.clip_count)
        if max_rows is not None:
            max_rows = whole_number("max_rows", max_rows, 1)
            lengths = fields.lengths_within(max_rows)
        drop_short = self._drop_last and max_rows is None
        return Buckets(groups, lengths, max_rows, batch_size, shuffle, drop_short)


def _weight_of(weights: ArrayLike | str | None, fields: Fields) -> Any:
    if isinstance(weights, str):
        if weights != "length":
            raise ValueError(f'weights must be numbers or "length", not {weights!r}')
        return fields.lengths_of
    count = fields.clip_count
    values: NDArray[np.float64] = np.ones(count) if weights is None else np.asarray(weights, float)
    if values.shape != (count,):
        raise ValueError(f"weights has shape {values.shape}, but there are {count} clips")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("weights must be finite, and not negative")
    return values.take
