"""Runs the cases of grid.py on whichever featurecache is imported, and records what they give."""

import hashlib
import itertools
import json
import os
import random
from unittest import mock

import numpy as np
from corpus import CLIPS, COUNT

import featurecache as fc

_PER_CLIP = {
    "numbers": [clip * 3 % 7 for clip in range(COUNT)],
    "vectors": np.arange(COUNT * 2, dtype="f4").reshape(COUNT, 2),
    "text": [f"speaker {clip % 5}" for clip in range(COUNT)],
}


def summary(array):
    """Short enough to read in a failure, and equal only for equal arrays or tensors."""
    kind = f"{type(array).__name__} {array.dtype} {tuple(array.shape)}"
    values = array.tolist()
    if array.ndim > 1:
        values = hashlib.sha256(repr(values).encode()).hexdigest()[:16]
    return f"{kind} {values}"


class _EpochSampler:
    """Like PyTorch's DistributedSampler, its order follows from set_epoch()."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 19

    def __iter__(self):
        return iter(random.Random(self.epoch).sample(range(COUNT), len(self)))


class _UnsizedSampler:
    def __iter__(self):
        return iter(range(0, COUNT, 2))


def _sampler(kind):
    rng = random.Random(kind)
    pairs = [(rng.randrange(-COUNT, COUNT), rng.randint(-4, 30)) for _ in range(23)]
    indices = [index for index, _ in pairs]
    return {
        "indices": indices,
        "array": np.array(indices),
        "tuples": pairs,
        "lists": [list(pair) for pair in pairs],
        "pair array": np.array(pairs),
        "mixed": [rng.choice([pair, pair[0]]) for pair in pairs],
        "unsized": _UnsizedSampler(),
        "set_epoch": _EpochSampler(),
    }[kind]


def _field(top, kind, name, options=None):
    if kind == "per clip":
        return _PER_CLIP[name]
    clips = CLIPS[name](top)
    return fc.Window(clips, **options) if kind == "window" else clips


def _loader(top, job):
    options = dict(job.options)
    if "sampler" in options:
        options["sampler"] = _sampler(options["sampler"])
    return fc.Loader({name: _field(top, *field) for name, field in job.fields.items()}, **options)


def record_batch(batch):
    return [(name, summary(array)) for name, array in batch.items()]


def _run(top, job, state=None):
    """Returns what the program saw, step by step, and the state that it would save at the end."""
    variables = {name: str(value) for name, value in job.environment.items()}
    with mock.patch.dict(os.environ, variables):
        loader = _loader(top, job)
        if state:
            loader.load_state_dict(json.loads(state))
        is_sized = job.options.get("sampler") != "unsized"
        seen = [("len", len(loader) if is_sized else None), ("epoch", loader.epoch)]
        for step, number in job.steps:
            if step == "set_epoch":
                loader.set_epoch(number)
            else:
                if step == "take all":  # the last batch, but not the StopIteration after it
                    number = len(loader) if is_sized and len(loader) > 1 else None
                seen += map(record_batch, itertools.islice(loader, number))
            seen.append((f"epoch after {step} {number}", loader.epoch))
        seen.append(("batches", loader.stats()["batches"]))
        state = json.dumps(loader.state_dict())
        loader.close()
    return seen, state


def run_jobs(top, jobs, states=None):
    pairs = zip(jobs, states or [None] * len(jobs), strict=True)
    return [_run(top, job, state)[0] for job, state in pairs]


def save_states(top, chains):
    """For each chain, the state that its last job is to resume from."""
    states = []
    for chain in chains:
        state = None
        for job in chain[:-1]:
            _, state = _run(top, job, state)
        states.append(state)
    return states


def run_gathers(top, cases):
    clips = {name: make(top) for name, make in CLIPS.items()}
    return [list(map(summary, clips[name].gather(**arguments))) for name, arguments in cases]


def record_clips(clips):
    return [
        ("len", len(clips)),
        ("paths", list(clips.paths)),
        ("lengths", summary(clips.lengths)),
        ("skipped", list(clips.skipped), sorted(clips.errors)),
        *map(record_array, clips),
    ]


def record_array(array):
    rows = array[1:4]
    is_writable = rows.flags.writeable if isinstance(rows, np.ndarray) else None
    sizes = len(array), array.shape, array.ndim, array.size, array.nbytes
    return array.path, str(array.dtype), sizes, summary(array[...]), summary(rows), is_writable


def describe_clips(top):
    return [record_clips(make(top)) for make in CLIPS.values()]


def assert_same_records(cases, today, released):
    """Names the first case that differs, and shows the first entry of it that does."""
    for number, (case, ours, theirs) in enumerate(zip(cases, today, released, strict=True)):
        for entry, (got, want) in enumerate(itertools.zip_longest(ours, theirs)):
            if got != want:
                differing = sum(a != b for a, b in zip(today, released, strict=True))
                raise AssertionError(
                    f"{differing} of {len(cases)} cases differ. Case {number}, entry {entry}:\n"
                    f"case:     {case}\ntoday:    {got}\nreleased: {want}"
                )
