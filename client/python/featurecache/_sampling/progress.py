"""Where a Loader's next pass begins.

A pass that has given a batch is followed by the next epoch, even if it was abandoned. There is one
exception, a look: `next(iter(loader))`, to see what a batch is like. If only one rank looked, it
would be an epoch ahead of the others. If the loader had just resumed, the rest of that epoch would
be lost. So in those two cases, a first pass that ends after exactly one batch is repeated.
"""

from __future__ import annotations

from typing import Any

from featurecache._sampling.position import Position
from featurecache._sampling.schedule import Schedule


class Progress:
    def __init__(self, seed: int, sampler: Any) -> None:
        self.generation = 0  # a pass from an earlier one no longer moves the position
        self._position = Position(seed, 0)
        self._has_begun = False  # a pass has given a batch since the position was set
        self._may_be_over = False  # it was loaded, and may be at the end of its epoch
        self._loaded: Position | None = None  # until a pass goes on from it
        self._awaits_first_pass = True
        self._look: Position | None = None  # where the first pass began, while it may be a look
        self._look_is_repeated = False
        self._repeated: Position | None = None  # a look that the next pass repeats
        self._sampler = sampler if hasattr(sampler, "set_epoch") else None
        self._sampler_epoch = 0  # what it was last told

    def position(self, schedule: Schedule) -> Position:
        """After the last batch that was given, or where the next pass is set to begin."""
        position = self._position.on(schedule.ranks.shards)
        is_over = self._may_be_over and position.is_within_epoch and schedule.is_over(position)
        return position.next_epoch() if is_over else position

    def set_epoch(self, epoch: int) -> None:
        loaded = self._loaded
        self.generation += 1
        self._move_to(
            loaded if loaded and loaded.epoch == epoch else self._position.start_of(epoch)
        )
        self.tell_sampler(epoch)

    def load(self, position: Position, schedule: Schedule) -> None:
        self.generation += 1
        self._move_to(position)
        self._loaded, self._may_be_over, self._awaits_first_pass = position, True, True
        self.tell_sampler(self.position(schedule).epoch)

    def next_start(self, schedule: Schedule) -> Position:
        told = getattr(self._sampler, "epoch", None)
        if isinstance(told, int) and told != self._sampler_epoch:  # by the caller
            self.set_epoch(told)
        if self._look and (self._look_is_repeated or schedule.ranks.world_size > 1):
            self._repeated = self._look.on(schedule.ranks.shards)
            return self._repeated
        position = self.position(schedule)
        return position.next_epoch() if self._has_begun else position

    def begin_pass(self, schedule: Schedule) -> Position:
        start = self.next_start(schedule)
        self._move_to(start)
        self.prepare_sampler(start)
        return start

    def restart_epoch(self, schedule: Schedule) -> None:
        start = self.next_start(schedule)
        self._move_to(start.start_of(start.epoch))

    def is_repeating_look(self, position: Position) -> bool:
        return position == self._repeated

    def record_batch(self, before: Position, after: Position, schedule: Schedule) -> None:
        self._repeated = None
        self._position, self._has_begun = after, True
        if self._awaits_first_pass:
            self._awaits_first_pass, self._look = False, before
            self._look_is_repeated = bool(self._loaded) or schedule.ranks.world_size > 1
        else:
            self._look = self._loaded = None

    def record_skip(self, after: Position) -> None:
        self._move_to(after)
        self._has_begun, self._awaits_first_pass, self._loaded = True, False, None

    def record_end(self, position: Position) -> None:
        self._move_to(position.next_epoch())
        self._awaits_first_pass, self._loaded = False, None
        self.tell_sampler(position.epoch + 1)

    def prepare_sampler(self, position: Position) -> None:
        """Call it before the sampler is read for that position."""
        if position.epoch != self._sampler_epoch:
            self.tell_sampler(position.epoch)

    def tell_sampler(self, epoch: int) -> None:
        self._sampler_epoch = epoch
        if self._sampler is not None:
            self._sampler.set_epoch(epoch)

    def _move_to(self, position: Position) -> None:
        self._position, self._look = position, None
        self._has_begun = self._may_be_over = False
