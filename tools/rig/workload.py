"""Clips shaped like those of a talking-head trainer: audio features, motion and emotion."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FRAMES = 1525
AUDIO_WIDTH = 9216
EMOTION_WIDTH = 8
BATCH_SIZE = 128
CONTEXT = 5
PREDICTED = 10
WINDOW = CONTEXT + PREDICTED
MOTION_KEYS = ["motion/exp", "motion/scale", "motion/t"]


@dataclass(frozen=True)
class Workload:
    """Where the files are: `root` has a folder for each field, with one file per clip."""

    root: Path
    count: int

    def _files(self, folder: str, suffix: str) -> list[Path]:
        return [self.root / folder / f"clip{i:05}{suffix}" for i in range(self.count)]

    @property
    def audio(self) -> list[Path]:
        return self._files("audio", ".npy")

    @property
    def motion(self) -> list[Path]:
        return self._files("motion", ".pkl")

    @property
    def emotion(self) -> list[Path]:
        return self._files("emotion", ".npy")

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.audio + self.motion + self.emotion)


def backdate(path: Path) -> Path:
    """The daemon fetches a very fresh file twice, in case it was still being written."""
    long_ago = time.time_ns() - 3600 * 10**9
    os.utime(path, ns=(long_ago, long_ago))
    return path


def motion_of(frames: int, random: np.random.Generator) -> dict[str, Any]:
    """One dict per frame, with the rotation in Fortran order, as LivePortrait saves it."""
    shapes = {"scale": (1, 1), "R": (1, 3, 3), "exp": (1, 21, 3), "t": (1, 3)}
    values = {
        key: random.standard_normal((frames, *shape), np.float32) for key, shape in shapes.items()
    }
    motion = [
        {key: rows[frame].copy("F" if key == "R" else "C") for key, rows in values.items()}
        for frame in range(frames)
    ]
    return {"n_frames": frames, "output_fps": 25, "motion": motion}


def save_motions(path: Path, clips: int, frames: int = 200) -> dict[str, Any]:
    """Writes many clips as one pickle, of about 430 bytes a frame, and returns them by name."""
    random = np.random.default_rng(clips)
    motions = {f"clip{i}": motion_of(frames, random) for i in range(clips)}
    path.write_bytes(pickle.dumps(motions))
    backdate(path)
    return motions


def generate(
    root: Path, lengths: Sequence[int], width: int = AUDIO_WIDTH, seed: int = 0
) -> Workload:
    """Writes one clip for each of `lengths`. At full size, a clip takes 28 MB."""
    workload = Workload(root, len(lengths))
    random = np.random.default_rng(seed)
    # Drawing every value would take longer than writing it, so each clip is a stretch of one noise.
    noise = random.standard_normal(max(lengths) * width + len(lengths), np.float32)
    features = noise.astype(np.float16)
    clips = zip(lengths, workload.audio, workload.motion, workload.emotion, strict=True)
    for number, (frames, audio, motion, emotion) in enumerate(clips):
        for path in (audio, motion, emotion):
            path.parent.mkdir(parents=True, exist_ok=True)
        np.save(audio, features[number : number + frames * width].reshape(frames, width))
        motion.write_bytes(pickle.dumps(motion_of(frames, random)))
        np.save(emotion, random.random((frames, EMOTION_WIDTH), np.float32))
        for path in (audio, motion, emotion):
            backdate(path)
    return workload
