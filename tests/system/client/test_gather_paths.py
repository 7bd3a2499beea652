"""Each way in which gather can make a batch, against NumPy, and what it remembers between calls."""

import random
import threading

import numpy as np
import pytest
import torch
from test_client_clips import save_all

import featurecache as fc
from rig.client import assert_same, save

SMALL_INTEGERS = ["i1", "u1", "i2", "u2"]
CONVERSIONS = [
    *((source, made) for source in SMALL_INTEGERS for made in ("i4", "i8", "f4")),
    *[("i4", "i8"), ("u4", "i8"), ("f8", "f4"), ("f2", "f4"), ("f4", "f2")],
    *[("i8", "i4"), ("u1", "f2"), (">i2", "i8"), ("?", "i8")],  # NumPy's second pass makes these
    *((source, None) for source in ("u1", "f2", "f4", "i8", "c16")),
]


def values(seed, shape, dtype):
    """Integers fill their range, so that a wrong sign or a lost byte shows."""
    generator, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return generator.integers(-(2**63), 2**63, shape).astype(dtype)
    return (generator.normal(0, 100, shape) * generator.integers(2, size=shape)).astype(dtype)


def by_numpy(arrays, index, start, length, pad=0, dtype=None):
    windows, masks = [], []
    for clip, first in zip(index, start, strict=True):
        array, rows = arrays[clip], np.arange(first, first + length)
        masks.append((rows >= 0) & (rows < len(array)))
        windows.append(array.take(rows, 0, mode="wrap" if pad == "wrap" else "clip"))
        if not isinstance(pad, str):
            windows[-1][~masks[-1]] = pad
    return np.stack(windows).astype(dtype or arrays[0].dtype), np.stack(masks)


def check(clips, arrays, seed, count, length, time_last=False, **options):
    """Twice, because the second call of a kind takes a shorter way than the first."""
    generator = np.random.default_rng(seed)
    for _ in range(2):
        index = generator.integers(-len(arrays), len(arrays), count)
        start = generator.integers(-3, [max(len(arrays[i]) - length, 0) + 5 for i in index])
        batch, mask = clips.gather(index, start, length, **options)
        rows, expected_mask = by_numpy(arrays, index, start, length, **options)
        assert_same(batch, np.moveaxis(rows, 1, -1) if time_last else rows)
        assert_same(mask, expected_mask)


def test_every_conversion_of_every_layout_equals_numpy(daemon, data):
    rng, cases = random.Random(0), []
    for number, (source, made) in enumerate(CONVERSIONS):
        row = rng.choice([(), (1,), (3,), (17,), (70,), (2, 1, 9), (259,)])
        arrays = [values(n, (rows, *row), source) for n, rows in enumerate([300, 1, 37, 150])]
        save_all(data / f"first{number}", arrays)
        save_all(data / f"last{number}", [np.moveaxis(array, 0, -1).copy() for array in arrays])
        cases.append((arrays, made))
    daemon.ctl("warm", data)
    for number, (arrays, made) in enumerate(cases):
        for folder, axis, keep in [("first", 0, False), ("last", -1, False), ("last", -1, True)]:
            clips = fc.Clips(data / f"{folder}{number}", axis=axis, keep_axis=keep)
            for pad in (1, "edge", "wrap"):
                count, length = rng.choice([1, 5, 70]), rng.choice([1, 7, 16, 33, 131])
                check(clips, arrays, number, count, length, keep, pad=pad, dtype=made)


@pytest.mark.parametrize(("source", "made"), [("u2", "i8"), ("f2", None), ("f4", "f2")])
def test_batches_too_large_for_the_cpu_cache_equal_numpy(daemon, data, source, made):
    arrays = [values(n, (400 + n, 131), source) for n in range(3)]
    save_all(data / "first", arrays)
    save_all(data / "last", [array.T.copy() for array in arrays])
    daemon.ctl("warm", data)
    for folder, axis, keep in [("first", 0, False), ("last", 1, False), ("last", 1, True)]:
        clips = fc.Clips(data / folder, axis=axis, keep_axis=keep)
        for count, length in [(1300, 7), (100, 96), (30, 333)]:
            check(clips, arrays, 0, count, length, keep, dtype=made)


def test_keys_of_several_types_lie_side_by_side(daemon, data):
    kinds = {"a": (63, "f4"), "b": (1, "u1"), "c": (3, "i2"), "d": (300, "f2")}
    files = [{k: values(n, (40 + n, w), t) for k, (w, t) in kinds.items()} for n in range(3)]
    for n, file in enumerate(files):
        np.savez(data / f"{n}.npz", **file)
    daemon.ctl("warm", data)
    clips = fc.Clips(data, list(kinds))
    arrays = [np.hstack(list(file.values())) for file in files]
    for dtype in (None, "f4", "f8"):
        check(clips, arrays, 0, 9, 15, dtype=dtype)


def test_a_wider_file_is_not_narrowed_to_join_a_batch(daemon, data):
    for name, dtype in [("a", "f2"), ("b", "f8")]:
        np.savez(data / f"{name}.npz", x=np.ones((4, 2), dtype), y=np.ones((4, 2), "f4"))
    with pytest.raises(fc.FormatError, match="float64"):
        fc.Clips(data, ["x", "y"]).gather([0, 1], 0, 4)


def test_a_clip_that_changes_is_not_read_from_its_old_place(daemon, data):
    paths = [data / "a.npy", data / "b.npy"]
    clips = fc.Clips(paths)
    versions = [("f2", 9, 4, "C"), ("f2", 30, 4, "C"), ("f2", 30, 4, "F"), ("i4", 30, 4, "C")]
    for seed, (dtype, rows, width, order) in enumerate([*versions, ("i4", 5, 6, "C")]):
        arrays = [values((seed, n), (rows + n, width), dtype).copy(order) for n in range(2)]
        for path, array in zip(paths, arrays, strict=True):
            save(path, array)
        fc.refresh()
        fc.warm(data)
        check(clips, arrays, seed, 6, 8)
        fc.evict(all=True)
        check(clips, arrays, seed, 6, 8)


def test_another_daemons_locations_are_not_mistaken_for_the_last_ones(daemon, data):
    clips = fc.Clips([data / "a.npy"])
    for rows in (20, 11, 30):
        array = values(rows, (rows, 4), "i4")
        save(data / "a.npy", array)
        daemon.stop()
        daemon.start()
        fc.warm(data)
        for seed in range(2):
            check(clips, [array], seed, 4, 25)


def test_each_call_has_its_own_options_and_errors(daemon, data):
    arrays = [values(n, (6, 2), "f2") for n in range(2)]
    clips = fc.Clips(save_all(data, arrays))
    daemon.ctl("warm", data)
    index, start = np.arange(2), np.full(2, 4)
    for options in [
        {},
        {"dtype": np.dtype("f8")},
        {},
        {"pad": -0.0},
        {"pad": 0.0},
        {"pad": "edge"},
    ]:
        for length in (3, 5, 0, np.int32(4)):
            batch, _ = clips.gather(index, start, length, **options)
            assert batch.tobytes() == by_numpy(arrays, index, start, length, **options)[0].tobytes()
    for _ in range(2):
        made = clips.gather(index, start, 3, framework="torch")
        assert [one.dtype for one in made] == [torch.float16, torch.bool]

    reversed_start = np.array([0, 9, 1])[::-2]
    clips.gather(index, start, 3)
    assert_same(clips.gather(index, reversed_start, 3)[0], by_numpy(arrays, index, [1, 0], 3)[0])
    for error, arguments in [
        (IndexError, (index + 1, start, 3)),
        (IndexError, (index, start << 60, 3)),
        (ValueError, (index, start[:1], 3)),
        (ValueError, (index[None], start[None], 3)),
        (ValueError, (index, start, -1)),
        (TypeError, (index, start, 3.0)),
        (TypeError, (index * 1.0, start, 3)),
    ]:
        with pytest.raises(error):
            clips.gather(*arguments)
    with pytest.raises(ValueError, match="threads"):
        clips.gather(index, start, 3, threads=0)


def test_threads_share_one_clips_while_its_files_are_evicted(daemon, data):
    arrays = [values(n, (50, 3), "i2") for n in range(40)]
    clips, failures, done = fc.Clips(save_all(data, arrays)), [], threading.Event()

    def read(dtype):
        try:
            while not done.wait(0.001):
                check(clips, arrays, 0, 70, 9, dtype=dtype)
        except BaseException as error:
            failures.append(error)

    threads = [threading.Thread(target=read, args=[dtype]) for dtype in (None, "i8", "f4")]
    for thread in threads:
        thread.start()
    for _ in range(4):
        daemon.ctl("warm", data)
        check(clips, arrays, 1, 70, 9)
        daemon.ctl("evict", "--all")
    done.set()
    for thread in threads:
        thread.join()
    assert not failures
