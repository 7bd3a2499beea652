"""fc.Dataset in a stock DataLoader."""

import numpy as np
import pytest
import torch
from loading import assert_cut_from, samples_of, save_clips
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Subset

import featurecache as fc


def tenfold(index, start):
    return {"n": 10 * index + start}


@pytest.fixture
def saved(daemon, data):
    return save_clips(data / "a", range(2, 42, 2))


@pytest.fixture
def fields(saved):
    return {
        "a": fc.Window(saved[0], 5, before=1),
        "whole": saved[0],
        "label": np.arange(20) % 3,
        "extra": fc.PerSample(tenfold),
    }


@pytest.mark.parametrize(
    "options",
    [{"start": "end"}, {"start": "begin", "short": "drop"}, {"start": "all", "stride": 3}],
)
def test_batches_are_those_of_a_loader(fields, options):
    dataset = fc.Dataset(fields, **options)
    expected = list(fc.Loader(fields, 6, shuffle=False, **options))
    by_batch = {"sampler": BatchSampler(range(len(dataset)), 6, False), "batch_size": None}
    for how in ({"batch_size": 6}, by_batch):
        batches = list(DataLoader(dataset, collate_fn=fc.collate, **how))
        torch.testing.assert_close(batches, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_random_starts_follow_the_seed_of_the_worker(saved, context):
    dataset = fc.Dataset({"a": fc.Window(saved[0][10:], 5)})
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    loader = DataLoader(dataset, 8, sampler=[9] * 16, collate_fn=fc.collate, **workers)
    epochs = []
    for seed in (1, 2, 1) if context != "spawn" else (1,):
        torch.manual_seed(seed)
        batches = list(loader)
        assert_cut_from(batches[1], "a", saved[1][10:])
        epochs.append([start for _, start in samples_of(batches)])
    assert len(set(epochs[0])) > 8
    assert epochs[0][:8] != epochs[0][8:]
    assert context == "spawn" or epochs[0] == epochs[2] != epochs[1]


def test_one_sample_reads_like_a_dict_and_agrees_with_its_batch(fields):
    dataset = fc.Dataset(fields)
    sample = Subset(dataset, [17])[0]
    batch = fc.collate([dataset[3, 1], sample])
    assert samples_of([batch]) == [(3, 1), (17, sample["start"])]
    assert torch.equal(sample["a"], batch["a"][1])
    assert sample["extra"] == {"n": 170 + sample["start"]}
    assert len(list(dataset)) == 20


def test_samples_that_cannot_be_collated_say_why(fields):
    one, other = fc.Dataset(fields), fc.Dataset(fields)
    with pytest.raises(ValueError, match=r"with \+"):
        list(DataLoader(ConcatDataset([one, other]), 40, collate_fn=fc.collate))
    with pytest.raises(TypeError, match="PerSample"):
        fc.collate([dict(one[0])])
    with pytest.raises(TypeError, match="batch_size"):
        list(DataLoader(one, None, collate_fn=fc.collate))
