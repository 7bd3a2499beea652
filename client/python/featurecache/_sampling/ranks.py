"""Where this process stands among those of a job.

A script often makes its loader before a framework starts the other processes, so the answer is
looked up again for each pass.
"""

from __future__ import annotations

import contextlib
import os
import sys
from typing import NamedTuple

from featurecache._arguments import whole_number

_MOST_THREADS = 4
_CPUS_PER_THREAD = 4


class Ranks(NamedTuple):
    """Each of `shards` has its own order, and `per_shard` ranks take turns to draw from it."""

    shard: int
    shards: int
    turn: int
    per_shard: int

    @property
    def world_size(self) -> int:
        return self.shards * self.per_shard


class RankOptions(NamedTuple):
    """A Loader's arguments."""

    rank: int | None
    world_size: int | None
    by_node: bool

    def find(self, needs_rank: bool) -> Ranks:
        """Without `needs_rank`, a process whose rank is not known yet passes for rank 0."""
        rank, world_size = self.rank, self.world_size
        if rank is None and world_size == 1:
            rank = 0
        if rank is None or world_size is None:
            launched = _launched_as()
            rank = launched[0] if rank is None else rank
            world_size = launched[1] if world_size is None else world_size
        world_size = whole_number("world_size", world_size, 1)
        if rank is None and world_size > 1 and needs_rank:
            raise ValueError(
                f"there are {world_size} ranks (WORLD_SIZE), but this process has none, so it "
                "would draw the same samples as the others: initialise torch.distributed first, "
                "set RANK, or pass rank="
            )
        rank = whole_number("rank", 0 if rank is None else rank, 0)
        if rank >= world_size:
            if not needs_rank and self.world_size is None and not has_process_group():
                return Ranks(0, 1, 0, 1)  # the size of the world is not known yet
            raise ValueError(f"rank {rank} is not in a world of size {world_size}")
        per_shard = _ranks_per_node(world_size) if self.by_node else world_size
        return Ranks(rank // per_shard, world_size // per_shard, rank % per_shard, per_shard)


def has_process_group() -> bool:
    # A process that has not imported torch.distributed has no group.
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def own_cpus() -> int:
    """This rank's share of the job's.

    `torchrun --numa-binding` has already confined each rank to some of the launcher's CPUs. So it
    is the launcher's that are divided.
    """
    own = of_job = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):  # the parent has just ended, or is hidden
        of_job = own | os.sched_getaffinity(os.getppid())
    return max(1, min(len(own), len(of_job) // (_variable("LOCAL_WORLD_SIZE", 1) or 1)))


def default_threads() -> int:
    """A few threads already reach a rank's share of the memory's bandwidth."""
    return max(1, min(own_cpus() // _CPUS_PER_THREAD, _MOST_THREADS))


def _launched_as() -> tuple[int | None, int]:
    """Slurm's variables are not used: they are also set for the independent runs of a sweep."""
    if has_process_group():
        distributed = sys.modules["torch.distributed"]
        return distributed.get_rank(), distributed.get_world_size()
    return _variable("RANK", 0), _variable("WORLD_SIZE", 1) or 1


def _variable(name: str, least: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {text!r}")
    return int(text)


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
