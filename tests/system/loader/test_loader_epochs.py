"""For any options and any ranks, an epoch is covered exactly, and a resume continues it."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
from loading import samples_of

import featurecache as fc
from rig.client import save

LENGTH = 4


@pytest.fixture
def lengths(daemon, data):
    lengths = np.random.default_rng(0).integers(1, 14, 45).tolist()
    for clip, length in enumerate(lengths):
        save(data / f"train.{clip:02}.npy", 100 * clip + np.arange(length))
    return lengths


def random_options(rng, count):
    options = {
        "batch_size": rng.randint(1, 7),
        "seed": rng.randrange(99),
        "shuffle": rng.random() < 0.8,
        "short": rng.choice(["pad", "drop"]),
        "prefetch": rng.randrange(4),
        **rng.choice([{}, {"even": False}, {"even": False}, {"drop_last": True}]),
        **rng.choice([{}, {}, {"start": "all", "stride": rng.randint(1, 3)}, {"epoch_size": 61}]),
    }
    if rng.random() < 0.3:
        options["groups"] = [rng.choice("abc") for _ in range(count)]
    if rng.random() < 0.3:
        options.update(max_rows=rng.randint(13, 50), batch_size=rng.choice([None, 3]))
    return options


def expected_samples(lengths, options):
    """A sample is known by its clip, and with start="all" by its start too."""
    samples = []
    for clip, length in enumerate(lengths):
        starts = range(0, length - LENGTH + 1, options.get("stride", 1))
        if starts or options["short"] == "pad":
            samples += [(clip, s) for s in starts or [0]] if "start" in options else [clip]
    return Counter(samples)


class Job:
    """Every rank of a job, in this process."""

    def __init__(self, data, monkeypatch, rng, options, state=None):
        self.options, self.nodes, self.per_node = options, rng.randint(1, 3), rng.randint(1, 3)
        self.world = self.nodes * self.per_node
        self.activate = lambda: monkeypatch.setenv("LOCAL_WORLD_SIZE", str(self.per_node))
        self.activate()
        clips = fc.Clips(data)
        fields = {"rows": fc.Window(clips, LENGTH), "whole": clips}
        common = {"world_size": self.world, "shard": "node", "shard_by": "stem", **options}
        self.loaders = [
            fc.Loader(fields, rank=rank, framework="numpy", **common) for rank in range(self.world)
        ]
        for loader in self.loaders if state else ():
            loader.load_state_dict(json.loads(json.dumps(state)))

    def run(self, steps=None):
        """Each rank's batches."""
        self.activate()
        ranks = [list(itertools.islice(loader, steps)) for loader in self.loaders]
        for batch in itertools.chain(*ranks):
            assert (batch["rows"][:, 0] == 100 * batch["index"] + batch["start"]).all()
            assert len(batch["index"]) <= (self.options["batch_size"] or 99)
            assert batch["whole"].size <= self.options.get("max_rows", 999)
            if groups := self.options.get("groups"):
                assert len({groups[clip] for clip in batch["index"]}) == 1
        if self.options.get("even", True):
            assert len({len(batches) for batches in ranks}) == 1
        return ranks

    def count(self, ranks):
        samples = samples_of(itertools.chain(*ranks))
        return Counter(samples if "start" in self.options else [clip for clip, _ in samples])


def check_coverage(seen, expected, options):
    if "epoch_size" in options:
        assert set(seen) <= set(expected)
        assert options.get("even", True) or seen.total() == options["epoch_size"]
        assert options.get("drop_last") or seen.total() >= options["epoch_size"]
    elif options.get("drop_last"):
        assert seen <= expected
    elif options.get("even", True):
        assert set(seen) == set(expected)
    else:
        assert seen == expected


@pytest.mark.parametrize("seed", range(8))
def test_ranks_cover_an_epoch_and_a_resume_continues_it(lengths, data, monkeypatch, seed):
    for case in range(8 * seed, 8 * seed + 8):
        rng = random.Random(case)
        options = random_options(rng, len(lengths))
        expected = expected_samples(lengths, options)

        def start_job(shape, state=None, options=options):
            return Job(data, monkeypatch, random.Random(shape), options, state)

        job = start_job(case)
        promised = [len(loader) for loader in job.loaders]
        whole, following = job.run(), job.run()
        check_coverage(job.count(whole), expected, options)
        assert [len(batches) for batches in whole] == promised, options
        if "epoch_size" not in options:
            assert [len(batches) for batches in following] == promised, options
        if min(promised) < 2:
            continue

        steps, stopped = rng.randint(1, min(promised) - 1), start_job(case)
        before = stopped.run(steps)
        states = [loader.state_dict() for loader in stopped.loaders]
        assert states == states[:1] * job.world, options

        same = start_job(case, states[0])
        assert [samples_of(one) for one in same.run()] == [samples_of(one[steps:]) for one in whole]
        assert list(map(samples_of, same.run())) == list(map(samples_of, following))

        other = start_job(f"other {case}", states[0])
        after = other.run() if other.loaders[0].epoch == 0 else []
        check_coverage(job.count(before + after), expected, options)


@pytest.mark.parametrize("world", [2, 3, 7])
def test_only_as_much_is_repeated_or_dropped_as_evens_the_ranks(lengths, data, world):
    clips = fc.Clips(data)
    for options in ({"max_rows": 30}, {"batch_size": 4, "groups": np.arange(45) % 4}):
        count = len(fc.Loader({"a": clips}, **options))
        assert len(fc.Loader({"a": clips}, rank=0, world_size=world, **options)) == -(
            -count // world
        )
    dropping = fc.Loader({"a": clips}, 4, groups=np.arange(45) % 4, drop_last=True)
    assert [len(batch["index"]) for batch in dropping] == [4] * (3 + 2 + 2 + 2)


def test_batches_by_length_waste_little_and_change_with_the_epoch(daemon, data):
    lengths = np.random.default_rng(1).lognormal(4.5, 0.5, 2000).astype(int) + 1
    clips = fc.Clips.packed(save(data / "a.npy", np.zeros(lengths.sum(), "u1")), lengths)
    loader = fc.Loader({"a": clips}, max_rows=4000, framework="numpy")
    epochs = [list(loader) for _ in range(2)]

    assert lengths.sum() / sum(batch["a"].size for batch in epochs[0]) > 0.95
    first, second = ([frozenset(batch["index"].tolist()) for batch in one] for one in epochs)
    assert len(set(first) & set(second)) < len(first) / 4
    longest = [batch["a"].shape[1] for batch in epochs[0]]
    assert abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.5


def test_every_window_of_a_huge_clip_is_drawn_evenly_without_a_list_of_them(no_room, data):
    with open(data / "tokens.bin", "wb") as file:
        file.truncate(10**10)
    tokens = fc.Clips([fc.open(data / "tokens.bin", dtype="u1")])
    loader = fc.Loader({"a": fc.Window(tokens, 1)}, 2000, start="all", prefetch=0)
    starts = next(iter(loader))["start"].numpy()

    assert len(loader) == 10**10 // 2000
    for digit in (starts // 10**9, starts % 10, np.diff(starts) % 10):
        counts = np.bincount(digit)
        assert (
            (counts - counts.mean()) ** 2 / counts.mean()
        ).sum() < 27.9  # chi-squared, p = 0.001


def test_a_state_is_refused_where_it_would_mean_other_samples(lengths, data):
    clips = fc.Clips(data)
    fields = {"a": fc.Window(clips, LENGTH), "b": clips}
    variants = [
        {},
        {"short": "drop"},
        {"start": "all"},
        {"start": "all", "stride": 2},
        {"max_rows": 30},
        {"max_rows": 31},
        {"groups": np.arange(45) % 2},
        {"groups": np.arange(45) % 3},
    ]
    for saved, loaded in itertools.permutations(variants, 2):
        loader = fc.Loader(fields, 4, prefetch=0, **saved)
        fc.Loader(fields, 4, **loaded).load_state_dict(loader.state_dict())
        next(iter(loader))
        with pytest.raises(ValueError, match="another way"):
            fc.Loader(fields, 4, **loaded).load_state_dict(loader.state_dict())


def test_a_state_loads_under_other_paths_on_request(lengths, data):
    (data / "link").symlink_to(data)
    first, moved = (fc.Loader({"a": fc.Clips(top)}, 4) for top in (data, data / "link"))
    batches = iter(first)
    next(batches)
    with pytest.raises(ValueError, match="strict=False"):
        moved.load_state_dict(first.state_dict())
    moved.load_state_dict(first.state_dict(), strict=False)
    assert samples_of(moved) == samples_of(batches)
    with pytest.raises(ValueError, match=r"45 .* 44"):
        fc.Loader({"a": fc.Clips(data)[1:]}, 4).load_state_dict(first.state_dict(), strict=False)
