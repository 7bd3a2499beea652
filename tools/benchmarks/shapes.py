"""gather on a grid of shapes, on one thread

Each shape is read from 256 MB of clips, and every batch has new windows. gather is compared with
the fastest of the ways in shape_peers.py, and with the bare C loop. A name gives the number of
windows and then the shape of one, as it is stored. Choose rows with --rows.
"""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import featurecache as fc
from benchmarks import shape_peers
from benchmarks.harness import Bench, Figure, Row, speedup, timed
from benchmarks.shape_peers import Corpus, Files, Method, Shape
from rig.scratch import scratch_directory
from rig.workload import backdate

CORPUS_SIZE = 256 << 20
TURN_SECONDS = 0.004
FINALISTS = 3

TOKENS = Files("uint16", (1,), 65536)
SAMPLES = Files("int16", (1,), 160_000)
EMOTION = Files("float32", (8,), 4096)
MOTION = Files("float16", (70,), 1000)
POSES = Files("float64", (70,), 250)
MEL = Files("float16", (80,), 1000)
WIDE_MEL = Files("float32", (128,), 1000)
EMBEDDINGS = Files("float16", (1024,), 500)
FRAMES = Files("uint8", (65536,), 64)
SPECTRA = Files("float16", (1025,), 1000, time_last=True)
MEL_TIME_LAST = Files("float32", (80,), 1000, time_last=True)
MOTION_KEYS = Files("float32", (63, 1, 3), 500)
WIDE_KEYS = Files("float16", (768, 256), 500)
UTTERANCES = Files("float16", (80,), 1000, shortest=200)
DOCUMENTS = Files("int32", (1,), 32768, shortest=4096)

SHAPES = [
    Shape("tokens", TOKENS, 64, 1024),
    Shape("tokens", TOKENS, 64, 1024, "int64"),
    Shape("samples", SAMPLES, 64, 16000),
    Shape("samples", SAMPLES, 64, 16000, "float32"),
    Shape("emotion", EMOTION, 128, 15),
    Shape("motion", MOTION, 128, 15),
    Shape("motion", MOTION, 128, 15, "float32"),
    Shape("poses", POSES, 128, 15, "float32"),
    Shape("mel", MEL, 256, 100),
    Shape("mel", MEL, 256, 100, "float32"),
    Shape("wide mel", WIDE_MEL, 64, 100, "float16"),
    Shape("wide mel", WIDE_MEL, 64, 100, "bfloat16"),
    Shape("embeddings", EMBEDDINGS, 128, 15),
    Shape("embeddings", EMBEDDINGS, 128, 15, "bfloat16"),
    Shape("frames", FRAMES, 16, 8),
    Shape("frames", FRAMES, 16, 8, "float32"),
    Shape("spectra", SPECTRA, 64, 128),
    Shape("spectra", SPECTRA, 64, 128, "float32"),
    Shape("spectra", SPECTRA, 64, 128, keep_axis=True),
    Shape("mel", MEL_TIME_LAST, 64, 100),
    Shape("mel", MEL_TIME_LAST, 64, 100, keep_axis=True),
    Shape("keys", MOTION_KEYS, 128, 15),
    Shape("keys", WIDE_KEYS, 64, 50),
    Shape("utterances", UTTERANCES, 32, 1000),
    Shape("documents", DOCUMENTS, 16, 32768, "int64"),
]


@contextlib.contextmanager
def cached(bench: Bench, top: Path, files: Files) -> Iterator[Corpus]:
    size = CORPUS_SIZE // 16 if bench.quick else CORPUS_SIZE
    corpus = Corpus.generate(files, size)
    # They are deleted before the kernel starts to write them back, which would disturb the timing.
    with scratch_directory(f"{top}/") as directory:
        for clip in range(len(corpus.lengths)):
            arrays = dict(zip(files.keys, corpus.arrays_of(clip), strict=True))
            path = directory / f"{clip:05}.{'npy' if len(arrays) == 1 else 'npz'}"
            np.save(path, *arrays.values()) if len(arrays) == 1 else np.savez(path, **arrays)
            backdate(path)
            corpus.paths.append(path)
        fc.warm(directory)
        yield corpus
        fc.evict(all=True)


def ours(shape: Shape, corpus: Corpus) -> Method:
    files, length, dtype = shape.files, shape.length, shape.dtype
    key = files.keys if len(files.keys) > 1 else None
    clips = fc.Clips(corpus.paths, key, axis=-int(files.time_last), keep_axis=shape.keep_axis)
    framework = "torch" if dtype == "bfloat16" else "numpy"
    return lambda index, start: clips.gather(
        index, start, length, dtype=dtype, framework=framework, threads=1
    )


def draws(shape: Shape, corpus: Corpus, batches: int) -> Iterator[tuple[Any, Any]]:
    """Drawn beforehand, so that drawing them is no part of any time."""
    random = np.random.default_rng(batches)
    index = random.integers(len(corpus.lengths), size=(batches, shape.count))
    start = random.integers(np.maximum(corpus.lengths[index] - shape.length, 0) + 1)
    return iter(list(zip(index, start, strict=True)))


def check_agreement(shape: Shape, corpus: Corpus, methods: dict[str, Method]) -> None:
    def as_bytes(result: tuple[Any, Any]) -> list[bytes]:
        return [torch.as_tensor(one).view(torch.uint8).numpy().tobytes() for one in result]

    sample = next(draws(shape, corpus, 1))
    expected = as_bytes(methods["gather"](*sample))
    for name, method in methods.items():
        if as_bytes(method(*sample)) != expected:
            raise AssertionError(f"{shape}: {name} and gather disagree")


def race(
    bench: Bench, shape: Shape, corpus: Corpus, methods: dict[str, Method], rounds: int, calls: int
) -> dict[str, float]:
    windows = draws(shape, corpus, len(methods) * rounds * (calls + 1))
    runners = {
        name: lambda method=method: method(*next(windows)) for name, method in methods.items()
    }
    return bench.race(runners, rounds, calls)


def compare(bench: Bench, shape: Shape, corpus: Corpus) -> Iterator[Row]:
    gather = ours(shape, corpus)
    peers, loops = shape_peers.by_hand(shape, corpus), shape_peers.bare_loops(shape, corpus)
    check_agreement(shape, corpus, {"gather": gather} | peers | loops)

    sample = next(draws(shape, corpus, 2))
    calls = max(2, round(TURN_SECONDS / timed(lambda: gather(*sample))))
    heat = race(bench, shape, corpus, peers, 3, max(calls // 8, 1))
    peers = {name: peers[name] for name in sorted(heat, key=heat.__getitem__)[:FINALISTS]}
    seconds = race(bench, shape, corpus, {"gather": gather} | peers | loops, 15, calls)

    peer, loop = (min(names, key=seconds.__getitem__) for names in (peers, loops))
    yield speedup(str(shape), seconds, "gather", peer, at_least=0.95 if shape.is_plain else 1.5)
    figures = {loop: Figure(seconds[loop], "s")}
    ratio = seconds["gather"] / seconds[loop]
    yield Row("  time against the bare loop", ratio, figures, at_most=1.25)


def run(bench: Bench) -> Iterator[Row]:
    torch.set_num_threads(1)
    top = bench.directory()
    bench.daemon("--source", top, "--capacity", 4 * CORPUS_SIZE)
    chosen = [shape for shape in SHAPES if re.search(bench.rows, str(shape))]
    if not chosen:
        raise ValueError(f"--rows matches none of: {'; '.join(map(str, SHAPES))}")
    for files, shapes in itertools.groupby(chosen, lambda shape: shape.files):
        with cached(bench, top, files) as corpus:
            for shape in shapes:
                yield from compare(bench, shape, corpus)
