"""Clips and gather(), against a row-by-row loop in NumPy."""

import glob
import pickle
import random

import numpy as np
import pytest
import torch

import featurecache as fc
from rig.client import assert_same, noise, save

pytestmark = pytest.mark.sanitized


def by_hand(arrays, index, start, length, pad=0, dtype=None):
    batch = np.zeros((len(index), length, *arrays[0].shape[1:]), dtype or arrays[0].dtype)
    mask = np.zeros(batch.shape[:2], bool)
    for b, t in np.ndindex(mask.shape):
        clip, row = arrays[index[b]], start[b] + t
        mask[b, t] = 0 <= row < len(clip)
        if mask[b, t]:
            batch[b, t] = clip[row]
        elif not isinstance(pad, str):
            batch[b, t] = pad
        elif len(clip):
            batch[b, t] = clip[row % len(clip) if pad == "wrap" else np.clip(row, 0, len(clip) - 1)]
    return batch, mask


def check_random_batches(rng, clips, arrays, dtypes=(None,), rounds=8):
    for _ in range(rounds):
        index = [rng.randrange(-len(arrays), len(arrays)) for _ in range(rng.randint(0, 6))]
        start = [rng.randint(-12, len(arrays[i]) + 3) for i in index]
        length = rng.choice([0, 1, 5, 20])
        options = {"pad": rng.choice([0, 7, "edge", "wrap"]), "dtype": rng.choice(dtypes)}
        got = clips.gather(index, start, length, **options)
        for one, want in zip(got, by_hand(arrays, index, start, length, **options), strict=True):
            assert_same(one, want)


def save_all(directory, arrays):
    directory.mkdir(exist_ok=True)
    return [save(directory / f"{n:03}.npy", array) for n, array in enumerate(arrays)]


def test_any_batch_equals_the_loop(any_cache, data):
    rng = random.Random(0)
    for number, dtype in enumerate(["f2", "f4", ">f4", "f8", "i2", "u1"] * 4):
        row = tuple(rng.choice([1, 3, 33]) for _ in range(rng.randint(0, 2)))
        axis = rng.randint(-len(row) - 1, len(row))
        arrays = [noise(n, (rows, *row), dtype) for n, rows in enumerate([700, 0, 1, 3, 30])]
        stored = [np.moveaxis(array, 0, axis).copy(rng.choice("CF")) for array in arrays]
        clips = fc.Clips(save_all(data / str(number), stored), axis=axis)
        check_random_batches(rng, clips, arrays, [None, "float32", np.float16, "f8", "int64"])
        assert clips.lengths.tolist() == [700, 0, 1, 3, 30]
        assert_same(clips[-1][2:9], arrays[-1][2:9])


def test_a_list_of_keys_lies_side_by_side(any_cache, data):
    kinds = {"exp": ((1, 21, 3), "f4"), "scale": ((1, 1), "f4"), "t": ((3,), "f2"), "n": ((), "i8")}
    files = []
    for n, rows in enumerate([40, 3, 17]):
        files.append({key: noise(n, (rows, *row), dtype) for key, (row, dtype) in kinds.items()})
        frames = [{key: array[t] for key, array in files[n].items()} for t in range(rows)]
        (data / f"{n}.pkl").write_bytes(pickle.dumps({"motion": frames}))
    for keys in (["exp"], ["scale", "exp"], ["t", "exp"], ["exp", "n", "t"]):
        arrays = [np.hstack([file[k].reshape(len(file[k]), -1) for k in keys]) for file in files]
        clips = fc.Clips(data, [f"motion/{key}" for key in keys])
        check_random_batches(random.Random(0), clips, arrays, [None, "float32", "float16"])
        assert (clips[2].shape, clips[2].dtype) == (arrays[2].shape, arrays[2].dtype)
        assert_same(clips[2][3:30], arrays[2][3:30])
        assert_same(clips[2][-1, 1:], arrays[2][-1, 1:])


def test_keys_of_different_lengths_are_refused(daemon, data):
    np.savez(data / "a.npz", x=noise(0, (5, 2)), y=noise(0, (6, 2)))
    with pytest.raises(fc.FormatError, match=r"a\.npz.*\[5, 6\]"):
        fc.Clips(data, ["x", "y"]).gather([0], [0], 2)


def test_packed_clips_do_not_run_into_each_other(any_cache, data):
    arrays = [noise(n, (rows, 300)) for n, rows in enumerate([500, 0, 2, 40])]
    path = save(data / "all.npy", np.concatenate(arrays))
    clips = pickle.loads(pickle.dumps(fc.Clips.packed(path, [500, 0, 2, 40])))
    check_random_batches(random.Random(0), clips, arrays, rounds=30)
    assert (len(clips), clips.lengths.tolist()) == (4, [500, 0, 2, 40])
    for clip, array in zip(clips, arrays, strict=True):
        assert_same(clip[:], array)
    with pytest.raises(fc.FormatError, match=r"all\.npy.*542.*543"):
        fc.Clips.packed(path, [500, 43])


def test_directories_and_globs_list_as_glob_does(nfs_daemon, data, monkeypatch):
    for name in (
        "b.npy",
        "a.npy",
        ".h.npy",
        "s/c.npy",
        "s/d.txt",
        "s/t/e.npy",
        ".g/f.npy",
        "[x]/y",
    ):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).touch()
    assert fc.Clips(data).paths == [f"{data}/a.npy", f"{data}/b.npy"]
    assert fc.Clips(data / "[x]").paths == [f"{data}/[x]/y"]
    monkeypatch.chdir(data)
    for pattern in ("*.npy", "*/*.npy", "**/*.npy", "s/**/?.npy", "./[ab].npy", ".*.npy"):
        want = sorted(str(data / path) for path in glob.glob(pattern, recursive=True))
        assert fc.Clips(pattern).paths == fc.Clips(f"{data}/{pattern}").paths == want
    for nothing in ("*.pt", "missing"):
        with pytest.raises(FileNotFoundError):
            fc.Clips(nothing)


def test_a_source_need_not_be_mounted(nfs, start_daemon, data):
    save_all(data / "d", arrays := [noise(n, (9, 2)) for n in range(3)])
    start_daemon("--source", f"/not/on/this/host={nfs.url}")
    check_random_batches(random.Random(0), fc.Clips("/not/on/this/host/d/*.npy"), arrays)


def test_only_the_clips_that_are_used_are_fetched(daemon, data):
    save_all(data, [noise(n, (10 + n, 8)) for n in range(6)])
    clips = fc.Clips(data)
    assert fc.status()["source_bytes"] == 0
    assert clips[[4, 2]].lengths.tolist() == [14, 12]
    clips.gather([2, 4], [0, 0], 3)
    assert fc.status()["files"] == 2


def test_bad_files_are_skipped_and_keep_their_index(any_cache, data):
    arrays = [noise(n, (9, 4)) for n in range(6)]
    paths = save_all(data, arrays)
    paths[0].write_text("broken")
    paths[2].unlink()
    save(paths[3], noise(0, (9, 5)))
    with pytest.raises(fc.FormatError, match=r"000\.npy"):
        fc.Clips(paths).gather([1, 0], [0, 0], 2)
    with pytest.raises(fc.FormatError, match=r"003\.npy.*\(5,\).*001\.npy.*\(4,\)"):
        fc.Clips(paths).gather([1, 3], [0, 0], 2)

    clips = pickle.loads(pickle.dumps(fc.Clips(paths, on_error="skip")))
    assert clips.skipped == [str(paths[n]) for n in (0, 2, 3)]
    assert clips.lengths.tolist() == [0, 9, 0, 0, 9, 9]
    assert clips[2][:].shape == (0, 4)
    kept = [array[:length] for array, length in zip(arrays, clips.lengths, strict=True)]
    check_random_batches(random.Random(0), clips, kept, rounds=20)


def test_files_of_different_dtypes_join_only_when_a_dtype_is_given(any_cache, data):
    arrays = [noise(n, (9, 4), dtype) for n, dtype in enumerate(["f2", "f4", "f8"])]
    clips = fc.Clips(save_all(data, arrays))
    check_random_batches(random.Random(0), clips, arrays, ["float32"], rounds=20)
    with pytest.raises(fc.FormatError, match=r"001\.npy.*float32.*000\.npy.*float16"):
        clips.gather([0, 1], [0, 0], 2)


def test_a_gather_follows_refresh(any_cache, data):
    clips = fc.Clips(save_all(data, [noise(0, (2000, 64))]))
    for seed, shape, start in [(1, (2000, 64), 5), (2, (3000, 64), 2500), (3, (3000, 65), 5)]:
        clips.gather([0], [0], 4)
        save_all(data, [source := noise(seed, shape)])
        fc.refresh()
        assert_same(clips.gather([0], [start], 4)[0][0], source[start : start + 4])


def test_tensors_and_bfloat16_equal_pytorchs(any_cache, data):
    for stored in (torch.bfloat16, torch.float32, torch.float64):
        torch.save(source := torch.randn(9, 5).to(stored), data / f"{stored}.pt")
        clips = fc.Clips([data / f"{stored}.pt"])
        for dtype in (None, torch.bfloat16, torch.float16, torch.float32, torch.float64):
            if (stored, dtype) == (torch.float64, torch.float16):
                continue  # PyTorch rounds twice, through float32
            batch, mask = clips.gather(
                torch.tensor([0]), torch.tensor([-1]), 4, dtype=dtype, pad=-2.5, framework="torch"
            )
            want = torch.cat([torch.full_like(source[:1], -2.5), source[:3]]).to(dtype or stored)
            assert batch.dtype == want.dtype
            assert torch.equal(batch[0], want)
            assert torch.equal(mask, torch.tensor([[False, True, True, True]]))


@pytest.mark.parametrize("width", [8, 100_000])
def test_a_buffer_is_reused_but_never_while_referenced(daemon, data, width):
    clips = fc.Clips(save_all(data, arrays := [noise(n, (8, width)) for n in range(2)]))
    addresses = {clips.gather([0, 0], [0, 0], 8)[0].ctypes.data for _ in range(5)}
    assert len(addresses) == 1
    assert addresses.pop() % 64 == 0
    holders = [
        clips.gather([0, 0], [0, 0], 8)[0][1],
        clips.gather([0, 0], [0, 0], 8, framework="torch")[0][1],
        clips.gather([0, 0], [0, 0], 8)[0][1].data,
    ]
    for _ in range(20):
        clips.gather([1, 1], [0, 0], 8)
    for holder in holders:
        assert_same(np.asarray(holder), arrays[0])


def test_out_is_filled_or_refused(daemon, data):
    clips = fc.Clips(save_all(data, arrays := [noise(0, (9, 4))]))
    for out in (np.empty((2, 3, 4), "f4"), torch.empty(2, 3, 4)):
        assert clips.gather([0, 0], [1, 8], 3, dtype="float32", out=out)[0] is out
        assert_same(np.asarray(out), by_hand(arrays, [0, 0], [1, 8], 3, dtype="f4")[0])
    frozen = np.empty((2, 3, 4), "f2")
    frozen.flags.writeable = False
    for out, cause in [
        (np.empty((2, 3, 3), "f2"), "shape"),
        (np.empty((2, 3, 4), "u1"), "dtype"),
        (np.empty((2, 3, 8), "f2")[..., ::2], "contiguous"),
        (frozen, "writable"),
    ]:
        with pytest.raises(ValueError, match=cause):
            clips.gather([0, 0], [1, 8], 3, out=out)


def test_bad_arguments_are_named(daemon, data):
    clips = fc.Clips(save_all(data, [noise(0, (9, 4), "u1")] * 2))
    clips.gather([0], [0], 1)
    for arguments, options, error, cause in [
        (([2], [0], 1), {}, IndexError, "index 2"),
        (([-3], [0], 1), {}, IndexError, "index -3"),
        (([0], [2**63 - 1], 2), {}, IndexError, "start"),
        (([0.5], [0], 1), {}, TypeError, "index"),
        (([0, 1], [0], 1), {}, ValueError, "starts"),
        (([0], [0], -1), {}, ValueError, "length"),
        (([0], [0], 2**62), {}, ValueError, "big"),
        (([0], [0], 1), {"pad": "reflect"}, ValueError, "pad"),
        (([0], [0], 1), {"pad": -1}, ValueError, "pad"),
        (([0], [0], 1), {"dtype": object}, TypeError, "object"),
        (([0], [0], 1), {"dtype": "bfloat16"}, TypeError, "torch"),
        (([0], [0], 1), {"threads": 0}, ValueError, "threads"),
    ]:
        with pytest.raises(error, match=cause):
            clips.gather(*arguments, **options)


def test_clips_pickle_small(daemon, data):
    paths = [f"{data}/speaker{n // 100:03}/clip{n:06}.npy" for n in range(3000)]
    pickled = pickle.dumps(fc.Clips(paths))
    assert len(pickled) < 5 * len(paths)
    assert pickle.loads(pickled).paths == paths
