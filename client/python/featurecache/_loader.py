"""Batches for a training loop, straight from the shared copy, with no worker processes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from featurecache._device import delivery_for
from featurecache._feed import Feed
from featurecache._fields import Fields
from featurecache._ranks import Ranks, default_threads, whole_number
from featurecache._sampling import Dealing, EachOnce, Order, Position, Sampled, WithReplacement

_STATE_VERSION = 1


class Loader:
    """Iterates over one epoch of batches, and over the next epoch the next time.

    A field is a Window; a Clips, for whole arrays padded to the batch's longest; or an array with
    one entry per clip. A batch is a dict: each field, NAME_mask for each Window and Clips, "index"
    and "start". It is never overwritten while it is referenced.

    shuffle, seed: the order of clips and their starts follow from the seed and the epoch.
    start: "random" among the positions where every window fits, "begin" or "end".
    weights, epoch_size: draw `epoch_size` samples over all ranks, with replacement, by one weight
        per clip or by "length".
    sampler: this rank's own samples instead, each `index` or `(index, start)`.
    rank, world_size: by default from torch.distributed, or else RANK and WORLD_SIZE.
    drop_last: cut the order to whole batches on every rank, instead of wrapping it round.
    shard: "node" draws only the clips that `featurectl warm --shard I/N` fetches on this node.
    framework, device: "torch" or "numpy", and where tensors are sent.
    transform: maps each batch, on the caller's thread.
    threads, prefetch: how many threads copy a batch, and how many batches are made ahead.
    """

    _feed: Feed | None = None

    def __init__(
        self,
        fields: Mapping[str, Any],
        batch_size: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        start: Literal["random", "begin", "end"] = "random",
        weights: ArrayLike | Literal["length"] | None = None,
        epoch_size: int | None = None,
        sampler: Iterable[Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        shard: Literal["node"] | None = None,
        framework: Literal["torch", "numpy"] = "torch",
        device: Any = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        threads: int | None = None,
        prefetch: int = 2,
    ) -> None:
        if shard not in (None, "node"):
            raise ValueError(f'shard must be "node" or None, not {shard!r}')
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be callable, not {transform!r}")
        threads = default_threads() if threads is None else whole_number("threads", threads, 1)
        ranks = Ranks.find(rank, world_size, by_node=shard == "node")
        self._dealing = Dealing(ranks, whole_number("batch_size", batch_size, 1), drop_last)
        self._prefetch = whole_number("prefetch", prefetch, 0)
        self._transform = transform
        self._delivery = delivery_for(framework, device)
        self._fields = Fields(fields, start, threads)
        self._sampler = sampler
        self._order: Order | Sampled
        if sampler is None:
            self._order = self._own_order(shuffle, weights, epoch_size)
        elif weights is None and epoch_size is None and shard is None:
            self._order = Sampled(self._dealing, sampler, self._fields.clip_count)
        else:
            raise ValueError("a sampler takes the place of weights, epoch_size and shard")

        self._position = Position(whole_number("seed", seed), 0)
        self._begun = False  # a pass has yielded since the position was last set
        self._choices = 0  # how often the caller has set it
        self._resumed: Position | None = None
        self._batches = self._windows = self._hits = 0
        self._wait_seconds = 0.0

    def _own_order(self, shuffle: bool, weights: Any, epoch_size: int | None) -> Order:
        fields = self._fields
        clips = fields.usable_clips()
        if weights is None and epoch_size is None:
            return EachOnce(self._dealing, clips, fields.shard_of, shuffle)
        if isinstance(weights, str):
            if weights != "length":
                raise ValueError(f'weights must be numbers or "length", not {weights!r}')
            weight_of = fields.lengths_of
        else:
            weight_of = _checked_weights(weights, fields.clip_count).__getitem__
        size = len(clips) if epoch_size is None else whole_number("epoch_size", epoch_size, 1)
        return WithReplacement(self._dealing, clips, fields.shard_of, weight_of, size)

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        samples = self._order.left(self._position.next_epoch())
        if samples is None:
            raise TypeError("this Loader has no len(), because its sampler has none")
        return -(-samples // self._dealing.batch_size)

    def __iter__(self) -> Iterator[Any]:
        told = getattr(self._sampler, "epoch", None)
        if hasattr(self._sampler, "set_epoch") and isinstance(told, int) and told != self.epoch:
            self.set_epoch(told)
        elif self._begun:
            self._move_to(self._position.next_epoch())
        return _Pass(self)

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next one."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. For one that was just resumed, it keeps the place."""
        epoch = whole_number("epoch", epoch)
        self._choices += 1
        if self._resumed and self._resumed.epoch == epoch:
            self._move_to(self._resumed)
        else:
            self._move_to(Position(self._position.seed, epoch))

    def stats(self) -> dict[str, float]:
        """Totals over the batches consumed. `wait_seconds` is the time spent inside next()."""
        return {
            "batches": self._batches,
            "wait_seconds": self._wait_seconds,
            "hit_rate": self._hits / self._windows if self._windows else 0.0,
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch consumed, as plain data. It is the same on every rank."""
        return {
            "version": _STATE_VERSION,
            "clips": self._fields.fingerprint(),
            "order": type(self._order).__name__,
            "seed": self._position.seed,
            "epoch": self._position.epoch,
            "parts": [
                *map(list, self._position.earlier),
                [self._dealing.ranks.shards, self._position.done],
            ],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from there, with the saved seed, on any number of ranks."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError(
                f"cannot read a Loader's state of version {state.get('version')!r}, "
                f"only of version {_STATE_VERSION}"
            )
        if state["clips"] != self._fields.fingerprint():
            raise ValueError("this state was saved with a different list of clips")
        parts = [(int(shards), int(done)) for shards, done in state["parts"] if done]
        if parts and state["order"] != type(self._order).__name__:
            raise ValueError("this state is part of the way through an epoch drawn in another way")
        goes_on = parts and parts[-1][0] == self._dealing.ranks.shards
        done = parts.pop()[1] if goes_on else 0
        position = Position(int(state["seed"]), int(state["epoch"]), done, tuple(parts))
        is_over = (done or parts) and self._order.left(position) == 0
        self._move_to(position.next_epoch() if is_over else position)
        self._resumed = position
        self._choices += 1

    def close(self) -> None:
        """Ends the background threads and frees their batches now. A later pass starts again."""
        if self._feed:
            self._feed.close()
            self._feed = None

    __del__ = close

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_feed": None}

    def _move_to(self, position: Position) -> None:
        self._position = position
        self._begun = False
        if set_epoch := getattr(self._sampler, "set_epoch", None):
            set_epoch(position.epoch)

    def _take(self, position: Position) -> tuple[Any, Position] | None:
        """The batch at `position` and the position after it, or None at the epoch's end."""
        try:
            if not (self._feed and self._feed.is_at(position)):
                self.close()
                self._feed = Feed(
                    self._order.spans(position),
                    position,
                    self._dealing,
                    self._fields,
                    self._delivery,
                    self._prefetch,
                )
            built = self._feed.take(position)
        except BaseException:
            self.close()
            raise
        if built is None:
            return None
        batch = self._delivery.receive(built.parcel)
        if self._transform:
            batch = self._transform(batch)
        self._batches += 1
        self._windows += built.windows
        self._hits += built.hits
        return batch, position.after(built.size * self._dealing.ranks.players)


class _Pass:
    """One epoch. Unlike a generator, it survives an error, and then tries that batch again."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._position: Position | None = loader._position
        self._choices = loader._choices

    def __iter__(self) -> _Pass:
        return self

    def __next__(self) -> Any:
        loader, position = self._loader, self._position
        if position is None:
            raise StopIteration
        began = time.perf_counter()
        try:
            taken = loader._take(position)
        finally:
            loader._wait_seconds += time.perf_counter() - began
        batch, self._position = taken or (None, None)
        if self._choices == loader._choices:  # or else the caller has moved on from this pass
            loader._resumed = None
            if self._position:
                loader._position, loader._begun = self._position, True
            else:
                loader._move_to(position.next_epoch())
        if not taken:
            raise StopIteration
        return batch


def _checked_weights(weights: ArrayLike | None, count: int) -> Any:
    values = np.ones(count) if weights is None else np.asarray(weights, np.float64)
    if values.shape != (count,):
        raise ValueError(f"weights has shape {values.shape}, but there are {count} clips")
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("weights must be finite, and not negative")
    return values
