"""Batches for a training loop, straight from the shared copy, with no worker processes."""

from __future__ import annotations

import copy
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NoReturn

from numpy.typing import ArrayLike

from featurecache import _frameworks
from featurecache._arguments import check_callable, check_choice, whole_number
from featurecache._feeding.batch_maker import call_user
from featurecache._feeding.delivery import Delivery
from featurecache._feeding.destination import Destination
from featurecache._feeding.feed import Built, Feed, FeedOptions
from featurecache._feeding.fields import Fields
from featurecache._frameworks import AccelerateHook
from featurecache._sampling.options import SeededSampling, UserSampling, refuse_beside
from featurecache._sampling.position import Identity, Position, from_state, to_state
from featurecache._sampling.progress import Progress
from featurecache._sampling.ranks import RankOptions, default_threads, has_process_group
from featurecache._sampling.schedule import Schedule


class Loader:
    """Iterates over one epoch of batches, and over the next epoch the next time.

    A field is a Window; a Clips, for whole arrays padded to the batch's longest; a PerSample; or an
    array with one entry per clip. A batch is a dict: each field, NAME_mask for each Window and
    Clips, "index" and "start". It is never overwritten while it is referenced.

    shuffle, seed: the order of clips and their starts follow from the seed and the epoch.
    start, stride: "random" among the positions where every window fits, "begin", "end", or "all"
        of them, `stride` apart.
    short: "pad" or "drop" a clip in which the windows do not fit.
    weights, epoch_size: draw `epoch_size` samples over all ranks, with replacement, by one weight
        per clip or by "length".
    max_rows: batch clips of like length, so that samples times the longest is at most this.
    groups: one label per clip. A batch never mixes labels.
    sampler, batch_sampler: this rank's own samples or batches, of `index` or `(index, start)`.
    rank, world_size: by default from torch.distributed, or else RANK and WORLD_SIZE, at each pass.
    drop_last, even: ranks get as many samples, by repeating a few or with `drop_last` by leaving
        some out. With even=False, each sample comes exactly once.
    shard, shard_by: "node" draws only what `featurectl warm --shard I/N` fetches on this node.
    framework, device: "torch" or "numpy", and where tensors are sent.
    prepare, workers: maps each batch on the CPU, ahead of time, on so many threads.
    transform: maps each batch on the caller's thread, once it is on the device.
    threads, prefetch: how many threads copy a batch, and how many batches are made ahead.
    """

    _feed: Feed | None = None
    _schedule: Schedule | None = None
    _delivery: Delivery | None = None
    _latest_pass: weakref.ref[Pass] | None = None

    def __init__(
        self,
        fields: Mapping[str, Any],
        batch_size: int | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        start: Literal["random", "begin", "end", "all"] = "random",
        stride: int = 1,
        short: Literal["pad", "drop"] = "pad",
        weights: ArrayLike | Literal["length"] | None = None,
        epoch_size: int | None = None,
        max_rows: int | None = None,
        groups: Iterable[Any] | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        even: bool = True,
        shard: Literal["node"] | None = None,
        shard_by: Literal["prefix", "stem", "folder"] = "prefix",
        framework: Literal["torch", "numpy"] = "torch",
        device: Any = None,
        prepare: Callable[[dict[str, Any]], Any] | None = None,
        workers: int | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
        threads: int | None = None,
        prefetch: int = 2,
    ) -> None:
        check_choice("shard", shard, "node", None)
        if shard is None and shard_by != "prefix":
            raise ValueError('shard_by needs shard="node"')
        for name, function in (("prepare", prepare), ("transform", transform)):
            if function is not None:
                check_callable(name, function)
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self._threads = None if threads is None else whole_number("threads", threads, 1)
        self._workers = 1 if workers is None else whole_number("workers", workers, 1)
        prefetch = whole_number("prefetch", prefetch, 0)
        self._depth = prefetch and max(prefetch, self._workers)  # each worker needs a batch
        self._prepare, self._transform = prepare, transform
        self._ranks = RankOptions(rank, world_size, by_node=shard == "node")
        self._destination = Destination(framework, device, prepare is not None, self._depth)
        self._fields = Fields(fields, start, stride, short, self._workers)

        self._sampling: SeededSampling | UserSampling
        if sampler is None and batch_sampler is None:
            self._sampling = SeededSampling(
                self._fields,
                batch_size=self.batch_size,
                shuffle=shuffle,
                weights=weights,
                epoch_size=epoch_size,
                max_rows=max_rows,
                groups=groups,
                shard_by=shard_by,
                drop_last=drop_last,
                even=even,
            )
        else:
            refuse_beside(
                "a sampler",
                weights=weights is not None,
                epoch_size=epoch_size is not None,
                max_rows=max_rows is not None,
                groups=groups is not None,
                shard=shard is not None,
                **{'start="all"': start == "all", 'short="drop"': short == "drop"},
            )
            self._sampling = UserSampling(
                self._fields, sampler, batch_sampler, self.batch_size, drop_last
            )
        self._is_sequential = not shuffle
        self._progress = Progress(whole_number("seed", seed), self._sampling.epoch_follower)
        self._batches = self._windows = self._hits = 0
        self._wait_seconds = 0.0
        # This reports bad arguments now. But it must not open the files of other nodes.
        if shard is None or self._ranks.find(needs_rank=False).shards > 1:
            self._find_schedule()

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        schedule = self._find_schedule()
        position = self._progress.position(schedule)
        count = schedule.batch_count(position.start_of(position.epoch))
        if count is None:
            raise TypeError("this Loader has no len(), because its sampler has none")
        return count

    def __iter__(self) -> Iterator[Any]:
        return Pass(self)

    def __getitem__(self, index: Any) -> NoReturn:
        raise TypeError(_frameworks.USE_DATASET)

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next one."""
        return self._progress.position(self._find_schedule()).epoch

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's epoch. For one that was just resumed, it keeps the place."""
        self._progress.set_epoch(whole_number("epoch", epoch))

    def peek(self) -> Any:
        """A copy of the next batch. The loader stays where it is."""
        schedule, delivery = self._find_schedule(), self._find_delivery()
        under_way = self._latest_pass and self._latest_pass()
        position = under_way.upcoming(schedule) if under_way else None
        position = position or self._progress.next_start(schedule)
        for candidate in (position, position.next_epoch()):
            self._progress.prepare_sampler(candidate)
            feed = self._feed_at(candidate, schedule, delivery)
            if built := feed.peek(candidate):
                batch = copy.deepcopy(built.batch)
                return call_user(self._transform, batch) if self._transform else batch
        raise ValueError("this Loader has no batch to look at: its epochs are empty")

    def stats(self) -> dict[str, float]:
        """Totals over the batches consumed. `wait_seconds` is how long the loop waited for them."""
        return {
            "batches": self._batches,
            "wait_seconds": self._wait_seconds,
            "hit_rate": self._hits / self._windows if self._windows else 0.0,
        }

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch consumed, as plain data. It is the same on every rank."""
        return to_state(self._progress.position(self._find_schedule()), self._identity())

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Makes the next pass go on from there, with the saved seed, on any number of ranks.

        With strict=False, the clips may have other paths than when it was saved.
        """
        self._progress.load(from_state(state, self._identity(), strict), self._find_schedule())

    def close(self) -> None:
        """Ends the background threads and frees their batches now. A later pass starts again."""
        if self._feed:
            self._feed.close()
        self._feed = self._delivery = None

    __del__ = close

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | dict.fromkeys(("_feed", "_schedule", "_delivery", "_latest_pass"))

    # What frameworks expect of a DataLoader. _frameworks.py says who uses which.

    collate_fn = staticmethod(_frameworks.already_collated)
    num_workers, prefetch_factor = 0, None  # it has no worker processes
    _is_accelerate_prepared = True  # or Accelerate would divide this rank's share again

    @property
    def sampler(self) -> Any:
        return _frameworks.sampler_of(self, self._is_sequential)

    @property
    def batch_sampler(self) -> Any:
        return _frameworks.BatchSampler(self)

    @property
    def dataset(self) -> Any:
        return _frameworks.BatchDataset(self)

    def _follow_epoch(self, epoch: int) -> None:
        """As set_epoch(), but also for an iterator that has been made already."""
        self.set_epoch(epoch)
        if latest := self._latest_pass and self._latest_pass():
            latest.follow(epoch)

    def _whole_epoch(self) -> Pass:
        """The next pass, from its first batch even if a state was loaded."""
        self._progress.restart_epoch(self._find_schedule())
        return Pass(self)

    def _sample_count(self) -> int:
        count = self._sampling.sample_count(self._find_schedule().ranks)
        if count is None:
            raise TypeError("this Loader's sampler does not say how many samples it gives")
        return count

    def _identity(self) -> Identity:
        return Identity(self._fields.fingerprint, self._fields.clip_count, self._sampling.name)

    def _find_schedule(self, needs_rank: bool = False) -> Schedule:
        ranks = self._ranks.find(needs_rank)
        if self._schedule is None or self._schedule.ranks != ranks:
            self._schedule = self._sampling.schedule(ranks)
        return self._schedule

    def _find_delivery(self) -> Delivery:
        self._delivery = self._destination.find(self._delivery)
        return self._delivery

    def _feed_at(self, position: Position, schedule: Schedule, delivery: Delivery) -> Feed:
        if feed := self._feed:
            if feed.schedule is schedule and feed.delivery is delivery:
                if self._progress.is_repeating_look(position):
                    feed.put_back(position)
                if feed.is_at(position):
                    return feed
            feed.close()
        threads = self._threads or default_threads()
        options = FeedOptions(threads, self._depth, self._workers, self._prepare)
        self._feed = Feed(schedule, position, self._fields, delivery, options)
        return self._feed


class Pass:
    """One epoch. Unlike a generator, it survives an error, and then tries that batch again."""

    _hook: AccelerateHook | None = None

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._progress = loader._progress
        self._find_ranks()
        self._position = self._progress.begin_pass(self._schedule)
        self._generation = self._progress.generation
        self._number = 0  # of the next batch
        self._has_given = self._is_exhausted = self._has_ended = False
        loader._latest_pass = weakref.ref(self)

    def __iter__(self) -> Pass:
        return self

    def __next__(self) -> Any:
        began = time.perf_counter()
        loader = self._loader
        if self._may_get_group and has_process_group():
            self._find_ranks()
            self._position = self._position.on(self._schedule.ranks.shards)
        position, built = self._position, None
        try:
            if not self._is_exhausted:
                built = (loader._feed and loader._feed.take_if_ready(position)) or self._wait()
            if built:
                transform = loader._transform
                batch = call_user(transform, built.batch) if transform else built.batch
        except KeyboardInterrupt:
            loader.close()  # which ends the threads' waits too
            raise
        except BaseException:
            if built and loader._feed:
                loader._feed.put_back(position)
            raise
        finally:
            loader._wait_seconds += time.perf_counter() - began
        if not built:
            self.finish()
            raise StopIteration

        loader._batches += 1
        loader._windows += built.windows
        loader._hits += built.hits
        loader._wait_seconds += built.device_wait
        self._position, self._is_exhausted = built.step.after, built.step.ends_epoch
        self._number += 1
        if self._generation == self._progress.generation:
            self._progress.record_batch(position, self._position, self._schedule)
        if self._is_exhausted or not self._has_given:
            self._has_given = True
            self._tell_accelerate()
        return batch

    def batches_left(self) -> int | None:
        return self._schedule.batch_count(self._position)

    def upcoming(self, schedule: Schedule) -> Position | None:
        """Where the next batch is, if the loader is still in this pass."""
        is_under_way = self._is_current() and not self._is_exhausted
        return self._position.on(schedule.ranks.shards) if is_under_way else None

    def skip_to(self, number: int) -> None:
        if number > self._number:
            self._position = self._schedule.after(self._position, number - self._number)
            self._number = number
            if self._is_current():
                self._progress.record_skip(self._position)

    def follow(self, epoch: int) -> None:
        """The loader has been set to `epoch`. A pass that has not begun is for that epoch."""
        if not self._number and not self._has_ended:
            self._position = self._progress.begin_pass(self._schedule)
        if self._position.epoch == epoch:
            self._generation = self._progress.generation

    def finish(self) -> None:
        if self._is_current() and not self._has_ended:
            self._progress.record_end(self._position)
        self._is_exhausted = self._has_ended = True
        self._leave_accelerate()

    def _wait(self) -> Built | None:
        feed = self._loader._feed_at(self._position, self._schedule, self._delivery)
        return feed.take(self._position)

    def _is_current(self) -> bool:
        return self._generation == self._progress.generation

    def _find_ranks(self) -> None:
        given = self._loader._ranks
        self._may_get_group = None in (given.rank, given.world_size) and not has_process_group()
        self._schedule = self._loader._find_schedule(needs_rank=True)
        self._delivery = self._loader._find_delivery()

    def _tell_accelerate(self) -> None:
        if not self._hook and (state := AccelerateHook.accelerator_state()):
            self._hook = AccelerateHook(state, self._schedule.repeats_samples(self._position))
        if self._hook:
            self._hook.end_of_dataloader = self._is_exhausted

    def _leave_accelerate(self) -> None:
        if self._hook:
            self._hook.remove()
            self._hook = None

    __del__ = _leave_accelerate
