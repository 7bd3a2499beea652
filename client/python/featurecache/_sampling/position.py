"""A point between two batches, and the form in which a checkpoint stores it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from featurecache._sampling.hashing import RandomStream

_STATE_VERSION = 1


class Position(NamedTuple):
    """It is the same on every rank."""

    seed: int
    epoch: int
    shards: int = 1
    # How much of each shard's order is used up, over all its ranks: samples, or bucketed batches.
    done: int = 0
    # The `shards` and `done` of each earlier part of this epoch, which ran on other nodes.
    earlier: tuple[tuple[int, int], ...] = ()

    @property
    def random(self) -> RandomStream:
        return RandomStream(self.seed, self.epoch)

    @property
    def is_within_epoch(self) -> bool:
        return bool(self.done or self.earlier)

    def at(self, done: int) -> Position:
        return Position(self.seed, self.epoch, self.shards, done, self.earlier)

    def start_of(self, epoch: int) -> Position:
        return Position(self.seed, epoch, self.shards)

    def next_epoch(self) -> Position:
        return self.start_of(self.epoch + 1)

    def on(self, shards: int) -> Position:
        """The same point, for a job that has this many shards."""
        parts = [part for part in (*self.earlier, (self.shards, self.done)) if part[1]]
        done = parts.pop()[1] if parts and parts[-1][0] == shards else 0
        return Position(self.seed, self.epoch, shards, done, tuple(parts))


class Identity(NamedTuple):
    """What a position has meaning for."""

    clips: str  # a digest of the lists of clips
    clip_count: int
    order: str  # how an epoch is drawn from them


def to_state(position: Position, identity: Identity) -> dict[str, Any]:
    return {
        "version": _STATE_VERSION,
        **identity._asdict(),
        "seed": position.seed,
        "epoch": position.epoch,
        "parts": [*map(list, position.earlier), [position.shards, position.done]],
    }


def from_state(state: Mapping[str, Any], identity: Identity, strict: bool) -> Position:
    if state.get("version") != _STATE_VERSION:
        raise ValueError(
            f"cannot read a Loader's state of version {state.get('version')!r}, "
            f"only of version {_STATE_VERSION}"
        )
    count = state.get("clip_count", identity.clip_count)  # release 0.1.0 did not save it
    if count != identity.clip_count:
        raise ValueError(
            f"this state was saved with a different list of clips: {count} of them, "
            f"and now there are {identity.clip_count}"
        )
    if strict and state["clips"] != identity.clips:
        raise ValueError(
            "this state was saved with a different list of clips. If they are the same clips "
            "under other paths, pass strict=False"
        )
    parts = tuple((int(shards), int(done)) for shards, done in state["parts"] if done)
    if parts and state["order"] != identity.order:
        raise ValueError(
            "this state is part of the way through an epoch drawn in another way: "
            f"{state['order']}, and now {identity.order}"
        )
    return Position(int(state["seed"]), int(state["epoch"]), earlier=parts).on(1)
