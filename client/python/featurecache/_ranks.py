"""Where this process stands among those of a job."""

from __future__ import annotations

import operator
import os
import sys
from dataclasses import dataclass
from typing import SupportsIndex

_MOST_THREADS = 4
_CPUS_PER_THREAD = 4


def whole_number(name: str, value: SupportsIndex, least: int | None = None) -> int:
    """Checks one argument."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def _variable(name: str, least: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {text!r}")
    return int(text)


def _launched_as() -> tuple[int, int]:
    # A process that has not imported torch.distributed has no group.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return _variable("RANK", 0) or 0, _variable("WORLD_SIZE", 1) or 1


def _ranks_per_node(world_size: int) -> int:
    if world_size == 1:
        return 1
    local = _variable("LOCAL_WORLD_SIZE", 1)
    if local is None:
        raise ValueError(
            'shard="node" needs the number of ranks on each node: '
            "launch with torchrun, or set LOCAL_WORLD_SIZE"
        )
    if world_size % local or _variable("GROUP_WORLD_SIZE", 1) not in (None, world_size // local):
        raise ValueError(
            f'shard="node" needs as many ranks on every node, '
            f"but this one has {local} of the {world_size}"
        )
    return local


@dataclass(frozen=True)
class Ranks:
    """Each of `shards` has its own order, which is dealt to `players` ranks."""

    shard: int
    shards: int
    seat: int
    players: int

    @classmethod
    def find(cls, rank: int | None, world_size: int | None, by_node: bool) -> Ranks:
        if rank is None and world_size == 1:
            rank = 0
        if rank is None or world_size is None:
            launched = _launched_as()
            rank = launched[0] if rank is None else rank
            world_size = launched[1] if world_size is None else world_size
        rank = whole_number("rank", rank, 0)
        world_size = whole_number("world_size", world_size, 1)
        if rank >= world_size:
            raise ValueError(f"rank {rank} is not in a world of size {world_size}")
        players = _ranks_per_node(world_size) if by_node else world_size
        return cls(rank // players, world_size // players, rank % players, players)


def default_threads() -> int:
    """A few threads already reach a rank's share of the memory's bandwidth."""
    cpus = len(os.sched_getaffinity(0)) // (_variable("LOCAL_WORLD_SIZE", 1) or 1)
    return max(1, min(cpus // _CPUS_PER_THREAD, _MOST_THREADS))
