"""When a pass begins: looks, ranks that are known late, and what frameworks call."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from loading import samples_of, save_clips
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

import featurecache as fc

COUNT = 30


@pytest.fixture
def make(daemon, data):
    clips, _ = save_clips(data / "a", range(20, 20 + COUNT))
    return lambda batch_size=4, **options: fc.Loader(
        {"a": fc.Window(clips, 3)}, batch_size, **options
    )


def take(loader, count):
    return samples_of(itertools.islice(loader, count))


def test_a_look_on_one_of_several_ranks_is_repeated_once(make):
    looked, plain = (make(rank=0, world_size=2) for _ in range(2))
    epochs = [samples_of(plain) for _ in range(4)]
    assert take(looked, 1) == epochs[0][:4]
    assert [samples_of(looked), take(looked, 1), samples_of(looked)] == [
        epochs[0],
        epochs[1][:4],
        epochs[2],
    ]
    two = make(rank=0, world_size=2)
    take(two, 2)
    assert samples_of(two) == epochs[1]


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_look_after_a_resume_loses_nothing(make, sets_epoch):
    loader, resumed = make(), make()
    batches = iter(loader)
    take(batches, 3)
    resumed.load_state_dict(loader.state_dict())
    take(resumed, 1)
    if sets_epoch:
        resumed.set_epoch(0)
    assert samples_of(resumed) == samples_of(batches)


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), fc.Loader.peek])
def test_a_look_loses_nothing_from_a_sampler_that_runs_once(make, look):
    loader = make(sampler=iter(range(COUNT)), rank=0, world_size=2)
    look(loader)["index"].zero_()
    assert [index for index, _ in samples_of(loader)] == list(range(COUNT))


@pytest.mark.parametrize("sampled", [False, True])
def test_peek_gives_the_next_batch_and_changes_nothing(make, sampled):
    loader, plain = (
        make(sampler=DistributedSampler(range(COUNT), 1, 0) if sampled else None) for _ in range(2)
    )
    peeked = loader.peek()
    for _ in range(3):
        for batch, expected in zip(loader, plain, strict=True):
            assert torch.equal(peeked["a"], expected["a"])
            peeked["a"].zero_()
            assert torch.equal(batch["a"], expected["a"])
            peeked = loader.peek()
            assert loader.state_dict() == plain.state_dict()
    assert loader.stats()["batches"] == plain.stats()["batches"]


def test_ranks_are_found_when_they_are_needed(make, monkeypatch):
    loader = make()
    assert len(loader) == 8
    take(loader, 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert len(loader) == len(make()) == 4
    with pytest.raises(ValueError, match="WORLD_SIZE"):
        iter(loader)
    monkeypatch.setenv("RANK", "1")
    assert samples_of(pickle.loads(pickle.dumps(loader))) == samples_of(make(rank=1, world_size=2))


def test_slurm_variables_alone_divide_nothing(make, monkeypatch):
    for name in ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"):
        monkeypatch.setenv(name, "3")
    assert len(samples_of(make())) == COUNT


def test_a_state_that_is_loaded_before_the_ranks_are_known(make, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    saved, resumed = make(2, shard="node", rank=1, world_size=2), make(2, shard="node")
    batches = iter(saved)
    take(batches, 2)
    resumed.load_state_dict(saved.state_dict())
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert samples_of(resumed) == samples_of(batches)


def test_the_samplers_epoch_reaches_an_iterator_that_has_not_begun(make):
    loader, plain = make(), make()
    batches = iter(loader)
    loader.sampler.set_epoch(3)
    plain.set_epoch(3)
    assert samples_of(batches) == samples_of(plain)
    assert samples_of(loader) == samples_of(plain)


@pytest.mark.parametrize("skipped", [0, 3, 99])
@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"groups": np.arange(COUNT) % 3, "rank": 1, "world_size": 2},
        lambda: {"sampler": DistributedSampler(range(COUNT), 1, 0)},
        lambda: {"sampler": iter(range(COUNT))},
    ],
)
def test_accelerate_skips_the_first_batches_of_one_pass(make, skipped, options):
    skip_first_batches = pytest.importorskip("accelerate").skip_first_batches
    loader, plain = make(**options()), make(**options())
    for one in (loader, plain):
        one.set_epoch(2)
    expected = list(plain)[skipped:]
    assert samples_of(skip_first_batches(loader, skipped)) == samples_of(expected)
    assert loader.stats()["batches"] == len(expected)
    assert samples_of(loader) == samples_of(plain)


def test_batches_are_not_skipped_twice_if_a_state_was_loaded_too(make):
    skip_first_batches = pytest.importorskip("accelerate").skip_first_batches
    loader, resumed = make(), make()
    batches = iter(loader)
    take(batches, 2)
    resumed.load_state_dict(loader.state_dict())
    assert samples_of(skip_first_batches(resumed, 2)) == samples_of(batches)


def test_a_loader_in_the_place_of_a_dataset_points_to_one(make):
    for dataset in (make(), make().dataset):
        with pytest.raises(TypeError, match=r"fc\.Dataset"):
            next(iter(DataLoader(dataset, 2)))


def test_batches_are_not_taken_for_samples(make):
    pairs = BatchSampler(range(COUNT), 2, False)
    with pytest.raises(TypeError, match="batch_sampler="):
        make(sampler=pairs)
    with pytest.warns(UserWarning, match="batch_sampler="):
        list(make(sampler=list(pairs)))
    with pytest.raises(TypeError, match="batch_sampler=") as caught:
        list(make(sampler=[list(range(5000))]))
    assert len(str(caught.value)) < 200
    assert [batch["index"].tolist() for batch in make(None, batch_sampler=pairs)] == list(pairs)


def test_a_batch_sampler_gives_starts_follows_epochs_and_resumes(make):
    (batch,) = make(None, batch_sampler=[[(3, 7), 5, (3, 0)]])
    assert samples_of([batch])[::2] == [(3, 7), (3, 0)]

    def batches():
        return BatchSampler(DistributedSampler(range(COUNT), 1, 0), 7, False)

    loader, reference = make(None, batch_sampler=batches()), batches()
    for epoch in range(3):
        reference.sampler.set_epoch(epoch)
        assert [batch["index"].tolist() for batch in loader] == list(reference)
    rest = iter(loader)
    take(rest, 2)
    resumed = make(None, batch_sampler=batches())
    resumed.load_state_dict(loader.state_dict())
    assert len(resumed) == 5
    assert samples_of(resumed) == samples_of(rest)


def test_names_with_a_common_prefix_are_sharded_as_a_warm_does(daemon, data, monkeypatch):
    for number in range(20):
        np.save(data / f"train.{number:05}.npy", np.ones(3))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    options = {"batch_size": 20, "shard": "node", "rank": 1, "world_size": 2, "even": False}
    with pytest.raises(ValueError, match='shard_by="stem"'):
        fc.Loader({"a": fc.Clips(data)}, **options)
    warmed = fc.warm(data, shard="1/2", shard_by="stem")
    fetched = fc.status()["source_bytes"]
    (batch,) = fc.Loader({"a": fc.Clips(data)}, shard_by="stem", **options)
    assert (len(batch["index"]), fc.status()["source_bytes"]) == (warmed["files"], fetched)
