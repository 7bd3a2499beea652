"""The user's own functions: PerSample, prepare, and a dataset as a field."""

import collections
import itertools
import threading

import numpy as np
import pytest
import torch
from loading import samples_of, save_clips
from torch.utils.data import default_collate

import featurecache as fc

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def window(daemon, data):
    return fc.Window(save_clips(data / "a", [9] * 14, dtype="float16")[0], 3, dtype="float32")


def entry(index, start):
    image = np.full((2, 2), index, "f4")
    return {"image": image, "pair": Pair(start, 0.5), "list": [index, start], "name": f"n{index}"}


@pytest.mark.parametrize("framework", ["torch", "numpy"])
@pytest.mark.parametrize("workers", [1, 3, 8])
def test_entries_are_stacked_as_by_pytorch_in_one_order(window, workers, framework):
    fields = {"extra": fc.PerSample(entry), "a": window}
    batches = list(fc.Loader(fields, 4, workers=workers, framework=framework))

    assert samples_of(batches) == samples_of(fc.Loader({"a": window}, 4))
    for batch in batches:
        expected = default_collate([entry(*sample) for sample in samples_of([batch])])
        assert next(iter(batch)) == "extra"
        assert isinstance(batch["extra"]["pair"], Pair)
        assert list(batch["extra"].pop("name")) == list(expected.pop("name"))
        made = (
            batch["extra"]
            if framework == "torch"
            else torch.utils.data.default_convert(batch["extra"])
        )
        torch.testing.assert_close(made, expected, rtol=0, atol=0)


def test_workers_prepare_batches_together_and_ahead(window):
    together, threads = threading.Barrier(3, timeout=60), set()

    def prepare(batch):
        if batch["index"][0] < 3 and len(threads) < 3:
            threads.add(threading.current_thread())
            together.wait()
        return batch["index"].item()

    loader = fc.Loader({"a": window}, 1, shuffle=False, prepare=prepare, workers=3)
    assert list(loader) == list(range(14))
    assert threading.current_thread() not in threads


def test_prepare_sees_the_cpu_and_transform_the_device(window):
    def prepare(batch):
        assert (batch["a"].device.type, batch["a"].dtype) == ("cpu", torch.float32)
        return Pair({"twice": 2 * batch["a"]}, [batch["extra"]["image"], "text"])

    fields = {"a": window, "extra": fc.PerSample(entry)}
    loader = fc.Loader(fields, 4, device="meta", prepare=prepare, transform=Pair._asdict)
    batch = loader.peek()
    assert batch["left"]["twice"].device.type == batch["right"][0].device.type == "meta"


@pytest.mark.parametrize("where", ["entry", "prepare", "transform"])
@pytest.mark.parametrize("error", [OSError, StopIteration])
def test_an_error_reaches_its_own_batch_which_is_then_tried_again(window, where, error):
    is_broken = True

    def check(index):
        if index == 8 and is_broken:
            raise error("bad image")
        return index

    def check_batch(batch):
        check(batch["index"][0])
        return batch

    fields = {
        "a": window,
        "n": fc.PerSample(lambda index, _: index if where != "entry" else check(index)),
    }
    options = {} if where == "entry" else {where: check_batch}
    batches = iter(fc.Loader(fields, 2, sampler=iter(range(14)), **options))
    assert len(list(itertools.islice(batches, 4))) == 4
    with pytest.raises(OSError if error is OSError else RuntimeError):
        next(batches)
    is_broken = False
    assert [n for batch in batches for n in batch["n"].tolist()] == list(range(8, 14))


def test_a_dataset_as_a_field_is_read_for_each_sample(window):
    class Augmented(torch.utils.data.Dataset):
        reads = itertools.count()

        def __len__(self):
            return 14

        def __getitem__(self, index):
            return torch.tensor([index, next(self.reads)])

    loader = fc.Loader({"a": window, "image": Augmented()}, 14)
    first, second = (batch for _ in range(2) for batch in loader)
    assert torch.equal(second["image"][:, 0], second["index"])
    assert not set(first["image"][:, 1].tolist()) & set(second["image"][:, 1].tolist())


def test_entries_that_cannot_be_stacked_name_their_field(window):
    loader = fc.Loader({"a": window, "text": fc.PerSample(lambda index, _: torch.ones(index))}, 4)
    with pytest.raises(ValueError, match="'text' cannot be stacked"):
        loader.peek()
