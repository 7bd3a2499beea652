"""What is in a batch."""

import contextlib
import itertools
import math
import pickle
import warnings
from fractions import Fraction

import numpy as np
import pytest
import torch
from loading import assert_cut_from, samples_of, save_clips, window_of
from numpy.testing import assert_array_equal

import featurecache as fc
from rig.workload import MOTION_KEYS, generate

pytestmark = pytest.mark.usefixtures("daemon")

_UNUSED_PADS = itertools.count()


def motion_rows(path):
    frames = pickle.loads(path.read_bytes())["motion"]
    return np.stack([np.concatenate([f[k].ravel() for k in ("exp", "scale", "t")]) for f in frames])


@pytest.mark.parametrize("warm", [False, True])
def test_batches_equal_a_plain_dataset(daemon, data, warm):
    files = generate(data, [40, 7, 10, 11, 90, 25, 1], width=33)
    if warm:
        daemon.ctl("warm", data)
    fields = {
        "audio": fc.Window(fc.Clips(data / "audio"), 10, before=5, dtype="float32", pad=0.1),
        "motion": fc.Window(fc.Clips(data / "motion", MOTION_KEYS), 10, after=2, pad="edge"),
        "emotion": fc.Clips(data / "emotion"),
        "speaker": np.arange(7) * 11,
    }
    loader = fc.Loader(fields, 3)
    batches = [batch for _ in range(3) for batch in loader]

    assert [len(batch["index"]) for batch in batches] == [3, 3, 1] * 3
    for batch in batches:
        assert set(batch) == {
            *fields,
            "audio_mask",
            "motion_mask",
            "emotion_mask",
            "index",
            "start",
        }
        assert all(isinstance(value, torch.Tensor) for value in batch.values())
        assert batch["speaker"].tolist() == (batch["index"] * 11).tolist()
        longest = max(len(np.load(files.emotion[i])) for i in batch["index"])
        for row, (i, start) in enumerate(samples_of([batch])):
            expected = {
                "audio": window_of(np.load(files.audio[i]).astype("f4"), start - 5, 15, 0.1),
                "motion": window_of(motion_rows(files.motion[i]), start, 12, "edge"),
                "emotion": window_of(np.load(files.emotion[i]), 0, longest),
            }
            for name, (rows, mask) in expected.items():
                assert_array_equal(batch[name][row].numpy(), rows, strict=True)
                assert_array_equal(batch[name + "_mask"][row].numpy(), mask, strict=True)


def test_starts_are_uniform_from_the_first_position_to_the_last(data):
    clips, _ = save_clips(data / "a", [19, 4])
    loader = fc.Loader({"a": fc.Window(clips, 10, before=5, after=5)}, 1000, epoch_size=20000)
    samples = np.array(samples_of(loader))

    assert set(samples[samples[:, 0] == 1, 1]) == {0}
    counts = np.bincount(samples[samples[:, 0] == 0, 1])
    assert len(counts) == 10
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 27.9  # chi-squared, p = 0.001


@pytest.mark.parametrize(
    "rate", [2, 0.5, 0.1, 25 / 30, 1.1, Fraction(1, 3), Fraction(0.7)], ids=str
)
def test_a_rate_scales_positions_and_limits_them(data, rate):
    slow, _ = save_clips(data / "slow", [60] * 40)
    other, arrays = save_clips(data / "other", range(1, 41))
    fields = {"slow": fc.Window(slow, 4), "other": fc.Window(other, 3, before=1, rate=rate)}

    for start in ("begin", "end", "random"):
        (batch,) = fc.Loader(fields, 40, start=start, framework="numpy")
        for row, (i, s) in enumerate(samples_of([batch])):
            fits = [p for p in range(57) if math.floor(p * rate) + 3 <= len(arrays[i])] or [0]
            assert s in {"begin": [0], "end": fits[-1:], "random": fits}[start]
            rows, _ = window_of(arrays[i], math.floor(s * rate) - 1, 4)
            assert_array_equal(batch["other"][row], rows)


def test_independent_windows_draw_their_own_positions(data):
    np.save(data / "a.npy", np.arange(6))
    clips = fc.Clips(data)
    fields = {
        "main": fc.Window(clips, 3),
        "one": fc.Window(clips, 1, independent=True),
        "two": fc.Window(clips, 5, independent=True),
    }
    (batch,) = fc.Loader(fields, 2000, epoch_size=2000)

    drawn = set(zip(*(batch[name][:, 0].tolist() for name in fields), strict=True))
    assert drawn == {(main, one, two) for main in range(4) for one in range(6) for two in range(2)}


def test_plain_fields_of_every_kind(data):
    clips, _ = save_clips(data / "a", [5] * 4)
    tensor = torch.arange(8.0, requires_grad=True).reshape(4, 2).bfloat16()
    fields = {
        "a": clips,
        "list": [4, 5, 6, 7],
        "text": ["zero", "één", "two", "three"],
        "tensor": tensor,
        "swapped": np.arange(4, dtype=">i4"),
        "ragged": [[1], [1, 2], [], None],
    }
    (batch,) = fc.Loader(fields, 4)

    index = batch["index"].tolist()
    for name in ("list", "text", "swapped", "ragged"):
        assert batch[name].tolist() == [fields[name][i] for i in index]
    assert torch.equal(batch["tensor"], tensor[index])


def test_packed_clips(data):
    rows = np.arange(60.0).reshape(30, 2)
    np.save(data / "all.npy", rows)
    clips = fc.Clips.packed(data / "all.npy", [10, 5, 15])
    (batch,) = fc.Loader({"a": fc.Window(clips, 5)}, 3)
    assert_cut_from(batch, "a", np.split(rows, [10, 15]))


def test_kept_batches_never_change(data):
    clips, arrays = save_clips(data / "a", [40] * 16, width=4096)
    loader = fc.Loader({"a": fc.Window(clips, 8)}, 4)
    kept = []
    for _ in range(10):
        for number, batch in enumerate(loader):
            if number % 2:
                kept.append({**batch, "a": batch["a"][:, :3].numpy()})  # only a view of a view
            else:
                batch["a"].zero_()
    for batch in kept:
        assert_cut_from(batch, "a", arrays)


def test_dropped_batches_are_reused(daemon, data):
    clips, _ = save_clips(data / "a", [40] * 16, width=4096)
    daemon.ctl("warm", data)
    loader = fc.Loader({"a": fc.Window(clips, 32)}, 4)
    assert len({batch["a"].data_ptr() for _ in range(25) for batch in loader}) <= 6


def test_transform_maps_only_the_batches_that_are_consumed(data):
    clips, _ = save_clips(data / "a", [5] * 6)
    seen = []

    def transform(batch):
        seen.append(batch)
        return batch["index"].tolist()

    assert list(fc.Loader({"a": clips}, 4, shuffle=False, transform=transform)) == [
        [0, 1, 2, 3],
        [4, 5],
    ]
    assert len(seen) == 2


def test_every_tensor_goes_to_the_device_in_the_type_asked_for(data):
    clips, _ = save_clips(data / "a", [9] * 4, dtype="float16")
    fields = {"a": fc.Window(clips, 2, dtype=torch.float32), "name": list("wxyz")}
    (batch,) = fc.Loader(fields, 4, device="meta")

    assert sorted(batch.pop("name")) == list("wxyz")
    assert {value.device.type for value in batch.values()} == {"meta"}
    assert (batch["a"].dtype, batch["a"].shape) == (torch.float32, (4, 2, 3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("pad", [0, 0.1, "edge"])
def test_cuda_batches_equal_those_on_the_host(data, pad):
    clips, _ = save_clips(data / "a", [40] * 64, width=4096, dtype="float16")
    fields = {"a": fc.Window(clips, 10, before=20, dtype="float32", pad=pad)}
    kept = list(fc.Loader(fields, 4, device="cuda"))
    for batch, expected in zip(kept, fc.Loader(fields, 4), strict=True):
        for name, tensor in batch.items():
            assert tensor.is_cuda
            assert torch.equal(tensor.cpu(), expected[name])


def test_names_that_do_not_pair_up_are_a_warning(data):
    def clips(*names):
        for name in names:
            (data / name).parent.mkdir(exist_ok=True)
            np.save(data / name, np.zeros(3))
        return fc.Clips([data / name for name in names])

    with pytest.warns(UserWarning, match=r"b\.npy.*c\.npy") as caught:
        fc.Loader({"x": clips("x/a.npy", "x/b.npy"), "y": clips("y/a.npy", "y/c.npy")}, 1)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fc.Loader({"x": clips("a.x.npy", "b.x.npy"), "y": clips("a.y.npy", "b.y.npy")}, 1)
        fc.Loader({"x": clips("a/x.npy", "b/x.npy"), "y": clips("a/y.npy", "b/y.npy")}, 1)


def test_bad_arguments_name_their_cause(data):
    clips, _ = save_clips(data / "a", [5] * 4)
    for error, words, fields, options in [
        (ValueError, "'b' has 3.*'a' has 4", {"b": [1, 2, 3]}, {}),
        (ValueError, "'index'", {"index": range(4)}, {}),
        (ValueError, "'a_mask'", {"a_mask": range(4)}, {}),
        (TypeError, "'b'.*str", {"b": "path"}, {}),
        (ValueError, "batch_size", {}, {"batch_size": 0}),
        (TypeError, "batch_size", {}, {"batch_size": 2.0}),
        (ValueError, "start.*middle", {}, {"start": "middle"}),
        (ValueError, "4 clips", {}, {"weights": [1, 2]}),
        (ValueError, "negative", {}, {"weights": [1, 1, -1, 1]}),
        (ValueError, "finite", {}, {"weights": [1, 1, math.nan, 1]}),
        (ValueError, "weight of 0", {}, {"weights": [0] * 4}),
        (ValueError, "sampler", {}, {"sampler": [0], "weights": "length"}),
        (ValueError, "rank 2", {}, {"rank": 2, "world_size": 2}),
        (ValueError, "LOCAL_WORLD_SIZE", {}, {"shard": "node", "world_size": 2}),
        (ValueError, "framework", {}, {"framework": "jax"}),
        (ValueError, "device", {}, {"framework": "numpy", "device": "cuda"}),
    ]:
        with pytest.raises(error, match=words):
            fc.Loader({"a": clips, **fields}, **{"batch_size": 2, **options})
    for words, options in [
        ("rate", {"rate": 0}),
        ("before", {"before": -1}),
        ("pad", {"pad": "x"}),
    ]:
        with pytest.raises(ValueError, match=words):
            fc.Window(clips, 1, **options)


def test_files_that_differ_in_dtype_share_a_batch_if_one_is_asked_for(data):
    _, arrays = save_clips(data / "a", [9] * 6)
    arrays[2] = arrays[2].astype(np.float64).round()
    np.save(data / "a" / "0002.npy", arrays[2])
    for batch in fc.Loader({"a": fc.Window(fc.Clips(data / "a"), 3, dtype="float32")}, 2):
        assert batch["a"].dtype == torch.float32
        assert_cut_from(batch, "a", arrays)
    with pytest.raises(fc.FormatError, match=r"0002\.npy"):
        list(fc.Loader({"a": fc.Window(fc.Clips(data / "a"), 3)}, 6))


@pytest.mark.parametrize("rate", [1, 2, 0.4, Fraction(2, 3)], ids=str)
@pytest.mark.parametrize("inside", [False, True])
def test_short_clips_are_dropped_and_context_may_count(data, rate, inside):
    clips, arrays = save_clips(data / "a", range(1, 25))
    fields = {"a": fc.Window(clips, 4, before=3, after=2, rate=rate, inside=inside)}
    before, after = (3, 2) if inside else (0, 0)
    fitting = [
        (i, s)
        for i, array in enumerate(arrays)
        for s in range(99)
        if before <= math.floor(s * rate) <= len(array) - 4 - after
    ]

    def drawn(**options):
        return samples_of(fc.Loader(fields, 64, shuffle=False, short="drop", **options))

    assert drawn(start="all") == fitting
    assert drawn(start="all", stride=3) == [(i, s) for i, s in fitting if s % 3 == 0]
    assert drawn(start="end") == list(dict(fitting).items())
    assert drawn(start="begin") == sorted(dict(fitting[::-1]).items())
    assert set(drawn(epoch_size=20000)) == set(fitting)


def test_groups_may_differ_in_shape(data):
    shapes = [(4, 2 + i % 3, 5) for i in range(12)]
    arrays = [np.full(shape, i, "f4") for i, shape in enumerate(shapes)]
    for i, array in enumerate(arrays):
        np.save(data / f"{i:02}.npy", array)
    for groups in (shapes, np.array(shapes), torch.tensor(shapes), map(str, shapes)):
        batches = list(fc.Loader({"a": fc.Clips(data)}, 3, groups=groups))
        assert len(batches) == 6
        for batch in batches:
            assert_array_equal(batch["a"], np.stack([arrays[i] for i in batch["index"]]))


def test_arguments_that_would_be_ignored_are_errors(data):
    clips, _ = save_clips(data / "a", [5, 5, 9, 5])
    for words, options in [
        (r"clip 2 .*0002\.npy.* 9 rows.* 8", {"max_rows": 8}),
        ("3 labels", {"groups": [1, 2, 3]}),
        ("stride", {"stride": 2}),
        ("weights", {"start": "all", "weights": "length"}),
        ("batch_size", {"batch_sampler": [[0]]}),
        ("groups", {"sampler": [0], "groups": range(4)}),
        ("shard_by", {"shard_by": "stem"}),
        ("short", {"short": "skip"}),
        ("workers", {"workers": 0}),
    ]:
        with pytest.raises(ValueError, match=words):
            fc.Loader({"a": fc.Window(clips, 2), "b": clips}, 2, **options)
    with pytest.raises(TypeError, match="batch_size"):
        fc.Loader({"a": clips})


@contextlib.contextmanager
def torch_setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


@pytest.mark.parametrize(
    "setting",
    [
        lambda: torch_setting(torch.set_default_device, "meta", None),
        lambda: torch_setting(torch.set_default_dtype, torch.float16, torch.float32),
        lambda: torch_setting(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: torch_setting(torch.set_flush_denormal, True, False),
        lambda: torch_setting(torch.use_deterministic_algorithms, True, False),
        torch.inference_mode,
    ],
)
def test_pytorchs_global_settings_change_no_result(data, setting):
    values = torch.tensor([[1e-39, 6e-8, 1.5, -3e38]])
    torch.save({"wide": values, "narrow": values.bfloat16(), "half": values.half()}, data / "a.pt")
    pad = 1e5 + next(_UNUSED_PADS)  # which no earlier test has left in a cache

    with setting():
        clips = {key: fc.Clips(data, key) for key in ("wide", "narrow", "half")}
        results = [
            clips["wide"].gather([0], 0, 2, dtype="bfloat16", pad=pad, framework="torch")[0][0],
            fc.open(data / "a.pt", "narrow", framework="torch")[:],
            fc.load(data / "a.pt")["wide"],
        ]
        fields = {key: fc.Window(one, 1, dtype=torch.float32) for key, one in clips.items()}
        batches = [*fc.Loader(fields, 1), fc.collate([fc.Dataset(fields)[0]])]

    padded = torch.cat([values, torch.full_like(values, pad)]).bfloat16()
    torch.testing.assert_close(results, [padded, values.bfloat16(), values], rtol=0, atol=0)
    for batch in batches:
        made = [batch[key][0] for key in clips]
        expected = [values, values.bfloat16().float(), values.half().float()]
        torch.testing.assert_close(made, expected, rtol=0, atol=0)
