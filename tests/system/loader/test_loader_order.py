"""Epochs, ranks, samplers and resuming."""

import hashlib
import itertools
import json
import pickle
import random
from collections import Counter

import numpy as np
import pytest
from loading import assert_cut_from, loader_threads, samples_of, save_clips
from torch.utils.data import DistributedSampler

import featurecache as fc
from rig.daemon import eventually

COUNT = 37


@pytest.fixture
def saved(daemon, data):
    return save_clips(data / "a", range(20, 20 + COUNT))


@pytest.fixture
def make(saved):
    def make(batch_size=4, **options):
        return fc.Loader({"a": fc.Window(saved[0], 3)}, batch_size, framework="numpy", **options)

    return make


def interleaved(loaders):
    return [sample for turn in zip(*map(samples_of, loaders), strict=True) for sample in turn]


def clips_of(samples):
    return [index for index, _ in samples]


def test_each_pass_is_a_new_epoch(make):
    loader = make()
    epochs = [samples_of(loader) for _ in range(4)]

    assert all(sorted(clips_of(epoch)) == list(range(COUNT)) for epoch in epochs)
    assert len({tuple(clips_of(epoch)) for epoch in epochs}) == 4
    assert len({tuple(sorted(epoch)) for epoch in epochs}) == 4
    for epoch in (2, 2, 0, 1):
        loader.set_epoch(epoch)
        assert samples_of(loader) == epochs[epoch]
    assert samples_of(make(prefetch=0)) == samples_of(make(9, prefetch=7)) == epochs[0]
    assert samples_of(make(seed=1)) not in epochs
    assert clips_of(samples_of(make(shuffle=False))) == list(range(COUNT))


def test_an_abandoned_pass_is_followed_by_the_next_epoch(make):
    whole, loader = make(), make()
    for taken in (1, len(loader), 3):
        batches = iter(loader)
        assert samples_of(next(batches) for _ in range(taken)) == samples_of(whole)[: 4 * taken]


def test_a_look_at_the_loader_does_not_disturb_the_pass_under_way(make):
    loader = make()
    assert samples_of(batch for batch in loader if next(iter(loader))) == samples_of(make())
    assert loader.epoch == 1


@pytest.mark.parametrize("options", [{}, {"weights": "length", "epoch_size": COUNT}])
@pytest.mark.parametrize("drop_last", [False, True])
def test_one_order_is_dealt_round_robin_in_equal_counts(make, drop_last, options):
    order = samples_of(make(**options))
    for world, size in [(1, 5), (2, 4), (3, 5), (8, 2), (8, 5), (40, 1)]:
        loaders = [
            make(size, rank=rank, world_size=world, drop_last=drop_last, **options)
            for rank in range(world)
        ]
        total = COUNT - COUNT % (world * size) if drop_last else COUNT + -COUNT % world
        assert interleaved(loaders) == (order * 2)[:total]
        assert len(loaders[-1]) == len(list(loaders[-1]))


def test_ranks_come_from_the_environment(make, monkeypatch):
    expected = samples_of(make(rank=2, world_size=3))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert samples_of(make()) == expected
    assert samples_of(make(world_size=1)) == samples_of(make(rank=0, world_size=1))


@pytest.mark.parametrize("by_length", [False, True])
def test_weights_set_how_often_a_clip_is_drawn(make, by_length):
    weights = np.arange(20, 20 + COUNT) if by_length else np.arange(COUNT) % 3
    loader = make(5000, weights="length" if by_length else weights, epoch_size=50000)
    counts = np.bincount(clips_of(samples_of(loader)), minlength=COUNT)

    expected = weights / weights.sum() * 50000
    assert counts.sum() == 50000
    assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("options", [{}, {"weights": [1, 100, 1]}, {"weights": "length"}])
def test_skipped_clips_are_never_drawn(daemon, data, options):
    good, _ = save_clips(data / "a", [5] * 3)
    save_clips(data / "b", [5] * 3)
    (data / "b" / "0001.npy").write_bytes(b"broken")
    loader = fc.Loader({"a": good, "b": fc.Clips(data / "b", on_error="skip")}, 2, **options)
    assert {index for _ in range(20) for index, _ in samples_of(loader)} == {0, 2}


@pytest.mark.filterwarnings("ignore:.*list of two")
def test_a_sampler_gives_clips_and_may_give_starts(make, saved):
    batches = list(make(2, sampler=[3, (5, 7), np.int64(3), np.array([1, 0]), 9]))
    samples = samples_of(batches)

    assert clips_of(samples) == [3, 5, 3, 1, 9]
    assert (samples[1], samples[3]) == ((5, 7), (1, 0))
    for batch in batches:
        assert_cut_from(batch, "a", saved[1])
    assert len(make(2, sampler=range(5))) == 3
    assert len(list(make(2, sampler=range(5), drop_last=True))) == 2
    with pytest.raises(IndexError, match="99"):
        list(make(sampler=[99]))
    with pytest.raises(TypeError, match=r"1\.5"):
        list(make(sampler=[1.5]))


def test_a_sampler_may_be_endless(make):
    loader = make(sampler=itertools.cycle([1, 2]))
    assert clips_of(samples_of(itertools.islice(loader, 50))) == [1, 2] * 100


def test_a_pytorch_sampler_moves_on_by_itself_unless_it_is_told(make):
    sampler, reference = (DistributedSampler(range(COUNT), 2, 1) for _ in range(2))
    loader = make(sampler=sampler)
    for told, epoch in [(False, 0), (False, 1), (True, 7), (True, 7), (False, 8)]:
        if told:
            sampler.set_epoch(epoch)
        reference.set_epoch(epoch)
        assert clips_of(samples_of(loader)) == list(reference)


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"weights": "length"},
        lambda: {"sampler": DistributedSampler(range(COUNT), 1, 0)},
    ],
    ids=["shuffled", "weighted", "sampler"],
)
def test_resume_continues_exactly_from_every_batch(make, options):
    loader = make(8, seed=5, **options())
    states, batches = [loader.state_dict()], []
    for _ in range(4):
        for batch in loader:
            batches.append(samples_of([batch]))
            states.append(json.loads(json.dumps(loader.state_dict())))

    for done, state in enumerate(states[:11]):
        resumed = make(8, **options())
        resumed.load_state_dict(state)
        rest = [samples_of([batch]) for _ in range(2) for batch in resumed]
        assert rest == batches[done : done // 5 * 5 + 10]


@pytest.mark.parametrize("taken", [3, 10])
def test_set_epoch_after_a_resume_keeps_the_place(make, taken):
    loader, resumed = make(), make()
    loader.set_epoch(4)
    batches = iter(loader)
    list(itertools.islice(batches, taken))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(4)
    assert samples_of(resumed) == samples_of(batches)
    assert samples_of(resumed) == samples_of(loader)


def test_resume_on_another_world_size(make):
    order = samples_of(make())
    before = [make(2, rank=rank, world_size=4) for rank in range(4)]
    assert interleaved(itertools.islice(loader, 2) for loader in before) == order[:16]
    assert before[0].state_dict() == before[3].state_dict()

    after = [make(5, rank=rank, world_size=3) for rank in range(3)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert interleaved(after) == order[16:]


def test_resume_refuses_other_clips_and_other_versions(make, saved):
    state = make().state_dict()
    other = fc.Loader({"a": fc.Clips(saved[0].paths[::-1])}, 4)
    with pytest.raises(ValueError, match="different list of clips"):
        other.load_state_dict(state)
    with pytest.raises(ValueError, match="version 99"):
        make().load_state_dict({**state, "version": 99})


def splitmix(purpose, key):
    name = f"3 2 {purpose}".encode()
    stream = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest(), "little")
    bits = (stream + key * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return (bits ^ bits >> 31) / 2**64


def test_a_state_of_version_1_keeps_its_meaning(make):
    """Checkpoints name a place in an order, so changing the order takes a new version."""
    loader = make()
    state = {"version": 1, "order": "EachOnce", "seed": 3, "epoch": 2, "parts": [[1, 8]]}
    loader.load_state_dict({**state, "clips": loader.state_dict()["clips"]})
    order = sorted(range(COUNT), key=lambda clip: splitmix("order", clip))
    assert samples_of(loader) == [(i, int(splitmix("start", i) * (18 + i))) for i in order[8:]]


def test_a_pickled_loader_keeps_its_place(make):
    loader = make()
    list(loader)
    assert samples_of(pickle.loads(pickle.dumps(loader))) == samples_of(loader)


def test_a_node_draws_and_opens_only_what_its_warm_fetches(daemon, data, make, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    counts, drawn, others = set(), [], loader_threads()
    for node in range(3):
        daemon.ctl("evict", "--all")
        daemon.ctl("warm", "--shard", f"{node}/3", data)
        warmed = daemon.status()
        paths = sorted((data / "a").iterdir())
        fields = {"a": fc.Window(fc.Clips(paths), 3)}
        loaders = [
            fc.Loader(fields, 4, shard="node", rank=2 * node + seat, world_size=6)
            for seat in (0, 1)
        ]
        epochs = [clips_of(interleaved(loaders)) for _ in range(3)]
        # Or their prefetching would bring this node's files back after the next evict.
        for loader in loaders:
            loader.close()
        eventually(lambda: loader_threads() <= others)

        assert set(epochs[0]) == set(epochs[1]) == set(epochs[2])
        assert len(set(epochs[0])) == warmed["files"]
        assert daemon.status()["source_bytes"] == warmed["source_bytes"]
        counts.add(len(epochs[0]))
        drawn += set(epochs[0])
    assert len(counts) == 1
    assert sorted(drawn) == list(range(COUNT))


@pytest.mark.parametrize("seed", range(5))
def test_resuming_on_other_nodes_draws_exactly_what_is_left(make, monkeypatch, seed):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    order = set(samples_of(make()))
    state, parts = make().state_dict(), []
    for nodes, steps in zip(random.Random(seed).sample([1, 2, 3], 3), [2, 2, None], strict=True):
        loaders = [make(1, shard="node", rank=rank, world_size=nodes) for rank in range(nodes)]
        for loader in loaders:
            loader.load_state_dict(state)
        parts.append(set(interleaved(itertools.islice(loader, steps) for loader in loaders)))
        state = loaders[0].state_dict()
    assert Counter(itertools.chain(*parts)) == Counter(order)
