"""The files that only the jobs in visitor.py read. They never change."""

from __future__ import annotations

import io
import os
import pickle
from pathlib import Path

import numpy as np

from rig.users import User
from rig.workload import backdate
from soaker.corpus import SLOTS, Clip

GUEST = User(61001)
PRIVATE_EVERY = 20
FRAMES = 60_000
# Only one fits in the cache. Together they are larger than the daemon's memory limit.
ARCHIVES = 8
ARCHIVE_BYTES = 60 << 20


def own_clips(root: Path) -> list[Clip]:
    return [Clip(SLOTS + i, root / f"nfs/visited/clip{i:03}.npy", 200) for i in range(120)]


def pickled_clips(root: Path) -> list[Clip]:
    """Each has a directory of its own, and the first lies 400 deep. They do not fit the cache."""
    folders = ["d/" * 400, *map(str, range(1, 2400))]
    return [
        Clip(SLOTS + i, root / "nfs/motions" / folder / "motion.pkl", 100)
        for i, folder in enumerate(folders)
    ]


def large_clip(root: Path) -> Clip:
    """Just too large for a writable result to be a copy."""
    return Clip(SLOTS, root / "nfs/writable/clip.npy", 2050)


def frames_path(root: Path) -> Path:
    return root / "nfs/heavy/frames.pkl"


def archive_paths(root: Path) -> list[Path]:
    return [root / f"nfs/heavy/archive{i}.npz" for i in range(ARCHIVES)]


def make_files(root: Path) -> None:
    def write(path: Path, content: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        backdate(path)

    for position, clip in enumerate(own_clips(root)):
        write(clip.path, clip.encode(0))
        if position % PRIVATE_EVERY == 0:
            # Everyone may read it but the guest. To the server, root is not the file's owner.
            os.chown(clip.path, 0, GUEST.uid)
            clip.path.chmod(0o604)
    for clip in [*pickled_clips(root), large_clip(root)]:
        write(clip.path, clip.encode(0))
    write(frames_path(root), pickle.dumps([{"at": np.array([i])} for i in range(FRAMES)]))
    archive, array = io.BytesIO(), np.zeros(ARCHIVE_BYTES, np.uint8)
    array[-1] = 7
    np.savez_compressed(archive, array=array)
    for path in archive_paths(root):
        write(path, archive.getvalue())
