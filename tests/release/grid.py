"""Seeded cases, as plain data, that cover the released options of Loader, Window and Clips.

One released behaviour is left out, because it lost data and was corrected: with several ranks, or
after load_state_dict(), a first pass that is abandoned after exactly one batch.
"""

from __future__ import annotations

import random
from dataclasses import dataclass, replace
from fractions import Fraction

from corpus import CLIPS, COUNT

ORDERS = ["each once", "weighted", "sampler", "by node", "weighted by node"]
PADS = [0, 0, -1, 7, "edge", "wrap"]
RATES = [1, 1, 2, 3, 0.5, 1.5, 0.1, 30 / 25, Fraction(3, 2), Fraction(1, 3)]
PER_CLIP = ["numbers", "vectors", "text"]
SAMPLERS = ["indices", "array", "tuples", "lists", "pair array", "mixed", "unsized", "set_epoch"]


@dataclass(frozen=True)
class Job:
    """One rank of one run of a training program."""

    fields: dict  # name -> ("window", clips, options), ("whole", clips) or ("per clip", kind)
    options: dict  # for Loader, with a sampler given by its kind
    environment: dict
    steps: list  # ("pass", None), ("take", batches), ("take all", None) or ("set_epoch", epoch)


def _some(rng, **choices):
    """A value for about half of the options, so that their defaults are covered too."""
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.5}


def _dtype(rng, clips, framework):
    dtypes = ["float16", "float32", "float64", *["bfloat16"] * (framework == "torch")]
    return {"dtype": rng.choice(dtypes)} if clips == "mixed dtypes" else _some(rng, dtype=dtypes)


def _field(rng, clips, framework):
    if clips != "mixed dtypes" and rng.random() < 0.2:
        return "whole", clips
    options = _some(
        rng, before=range(6), after=range(4), rate=RATES, pad=PADS, independent=[False, True]
    )
    return (
        "window",
        clips,
        {"length": rng.randint(1, 12), **options, **_dtype(rng, clips, framework)},
    )


def _fields(rng, order, framework):
    names = rng.choices(list(CLIPS), k=rng.randint(1, 4))
    if "by node" in order and all(name.startswith("packed") for name in names):
        names.append("audio")  # a clip's node follows from its file's name
    fields = [_field(rng, clips, framework) for clips in names]
    fields += [("per clip", kind) for kind in rng.sample(PER_CLIP, rng.randint(0, 2))]
    rng.shuffle(fields)
    return {f"field{number}": field for number, field in enumerate(fields)}


def _options(rng, order, framework):
    options = _some(
        rng,
        shuffle=[True, False],
        seed=[0, 1, 42, -3, 2**63 + 5],
        start=["random", "random", "begin", "end"],
        drop_last=[False, True],
        threads=[1, 2],
        prefetch=[0, 1, 5],
        transform=[sorted_by_name],
    )
    if framework == "numpy":
        options["framework"] = "numpy"
    else:
        options |= _some(rng, device=["cpu"])
    if order == "sampler":
        options["sampler"] = rng.choice(SAMPLERS)
    if "by node" in order:
        options["shard"] = "node"
    if "weighted" in order:
        numbers = [rng.choice([0, 0.5, 1, 1, 9]) for _ in range(COUNT)]
        size = rng.randint(20, 70)
        weights = {"weights": rng.choice(["length", numbers])}
        options |= rng.choice([weights, {"epoch_size": size}, {**weights, "epoch_size": size}])
    return options


def sorted_by_name(batch):
    return dict(sorted(batch.items()))


def _steps(rng, may_take_one_first):
    steps = []
    for _ in range(rng.randint(2, 4)):
        if rng.random() < 0.3:
            steps.append(("set_epoch", rng.choice([0, 0, 1, 2, 7])))
        has_begun = any(step == "pass" or (step == "take" and count) for step, count in steps)
        counts = [0, 1, 1, 2, 3] if has_begun or may_take_one_first else [0, 2, 3]
        steps.append(rng.choice([("pass", None), ("take", rng.choice(counts))]))
    return [*steps, ("pass", None)]


def _placed(rng, job, resumed):
    """The job with a new batch size, rank, world size and steps."""
    by_node = "shard" in job.options
    per_node = rng.randint(1, 2) if by_node else rng.choice([1, 1, 2, 3, 4])
    world_size = per_node * (rng.randint(1, 3) if by_node else 1)
    ranks = {"rank": rng.randrange(world_size), "world_size": world_size}
    options = {name: value for name, value in job.options.items() if name not in ranks}
    options["batch_size"] = rng.randint(1, 5)
    environment = {"LOCAL_WORLD_SIZE": per_node} if by_node else {}
    if rng.random() < 0.5:
        options |= ranks
    elif world_size > 1:
        environment |= {name.upper(): value for name, value in ranks.items()}
    return Job(job.fields, options, environment, _steps(rng, world_size == 1 and not resumed))


def _job(rng, order, framework="numpy"):
    job = Job(_fields(rng, order, framework), _options(rng, order, framework), {}, [])
    return _placed(rng, job, resumed=False)


def jobs(orders, framework, count):
    rng = random.Random(f"{orders} {framework}")
    return [_job(rng, rng.choice(orders), framework) for _ in range(count)]


def interrupted_jobs(order, count):
    """Lists of jobs, in which each resumes from the state that the one before it saved."""
    rng = random.Random(f"interrupted {order}")
    whole, part = ("pass", None), [("take", batches) for batches in (2, 3, 4)]
    stops = [[whole], [("take all", None)], [("set_epoch", 7), part[0]], [whole, ("take", 1)], []]
    stops += [[step] for step in part] * 2
    chains = []
    for _ in range(count):
        chain = [_job(rng, order)]
        for _ in range(rng.randint(1, 3)):
            job = chain.pop()
            moved = _placed(rng, job, resumed=True)
            following = rng.choice([moved, moved, replace(job, steps=moved.steps)])
            chain += [replace(job, steps=rng.choice(stops)), following]
        chains.append(chain)
    return chains


def gathers(framework, count):
    """The name of a Clips, and arguments for its gather()."""
    rng = random.Random(f"gather {framework}")
    cases = []
    for clips in rng.choices(list(CLIPS), k=count):
        size = rng.randint(1, 6)
        starts = [rng.randint(-15, 60) for _ in range(size)]
        arguments = {
            "index": [rng.randrange(-COUNT, COUNT) for _ in range(size)],
            "start": rng.choice([starts, starts, starts[0]]),
            "length": rng.randint(0, 20),
            **_some(rng, pad=PADS, threads=[1, 3]),
            **_dtype(rng, clips, framework),
            **({"framework": "torch"} if framework == "torch" else {}),
        }
        cases.append((clips, arguments))
    return cases
