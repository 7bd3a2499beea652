"""Clips that are not one file each: Arrays, members of one file, selections and sums."""

import glob
import pickle
import random

import numpy as np
import pytest
import torch
from test_client_clips import by_hand, check_random_batches, save_all

import featurecache as fc
from rig.client import assert_same, noise, save

pytestmark = pytest.mark.sanitized


def check(clips, arrays):
    for one in (clips, pickle.loads(pickle.dumps(clips))):
        assert one.lengths.tolist() == [len(array) for array in arrays]
        check_random_batches(random.Random(0), one, arrays)
        for clip, array in zip(one, arrays, strict=True):
            assert_same(clip[...], array)


def test_each_array_has_its_own_file_key_and_layout(any_cache, data):
    arrays = [noise(n, (5 + n, 4)).astype("f4") for n in range(5)]
    np.savez(data / "a.npz", x=arrays[0], y=arrays[1])
    (data / "b.bin").write_bytes(b"head" + arrays[2].tobytes() + arrays[3].tobytes())
    opened = [
        fc.open(data / "a.npz", "x"),
        fc.open(data / "a.npz", "y", framework="torch"),
        fc.open(data / "b.bin", dtype="f4", shape=(7, 4), offset=4),
        fc.open(data / "b.bin", dtype="f4", shape=(-1, 4), offset=4 + arrays[2].nbytes),
        save(data / "c.npy", arrays[4]),
    ]
    clips = fc.Clips(opened)
    check(clips, arrays)
    assert clips.keys == ["x", "y", None, None, None]
    with pytest.raises(TypeError, match="key"):
        fc.Clips(opened, "x")


def test_a_raw_file_that_shrinks_is_an_error(daemon, data):
    np.arange(100, dtype="u2").tofile(data / "a.bin")
    whole = fc.Clips([fc.open(data / "a.bin", dtype="u2", shape=100)])
    documents = fc.Clips.packed(fc.open(data / "a.bin", dtype="u2"), [30, 0, 70])
    check(documents, np.split(np.arange(100, dtype="u2"), [30, 30]))
    np.arange(50, dtype="u2").tofile(data / "a.bin")
    fc.refresh()
    for clips in (whole, documents):
        with pytest.raises(fc.FormatError, match=r"a\.bin"):
            clips.gather([-1], 0, 4)


@pytest.fixture
def merged(data):
    """A pickle of clips that are keyed by path, with a dict for each frame."""
    names = ["/z/take 1.wav", "a/[2].wav", "é.wav"]
    frames = {
        name: [{"exp": noise(9 * n + t, (2, 3)), "t": noise(t, (3,))} for t in range(4 + n)]
        for n, name in enumerate(names)
    }
    (data / "all.pkl").write_bytes(pickle.dumps({n: {"motion": f} for n, f in frames.items()}))
    return data / "all.pkl", frames


def test_members_match_whole_parts_in_the_files_order(any_cache, merged):
    path, frames = merged
    exp = [np.stack([frame["exp"] for frame in clip]) for clip in frames.values()]
    for pattern in ("*/motion/exp", ("*", "motion", "exp"), "*.wa?/[lm]*/e[!y]p"):
        clips = fc.Clips.members(path, pattern)
        assert clips.keys == [f"{name}/motion/exp" for name in frames]
        check(clips, exp)
    check(fc.Clips.members(path, "a/*/motion/exp"), exp[1:2])

    both = fc.Clips.members(path, ["*/motion/t", "*/motion/exp"])
    rows = [[np.concatenate([f["t"], f["exp"].ravel()]) for f in clip] for clip in frames.values()]
    check(both, [np.stack(clip) for clip in rows])
    assert both.keys[2] == ["é.wav/motion/t", "é.wav/motion/exp"]
    with pytest.raises(KeyError, match=r"all\.pkl: no array matches '\*/exp'.*motion/exp"):
        fc.Clips.members(path, "*/exp")


def test_a_member_without_its_partner_is_named(daemon, data):
    np.savez(data / "a.npz", **{"1/x": [1], "1/y": [2], "2/x": [3]})
    with pytest.raises(KeyError, match=r"'\*/y' beside '2/x'"):
        fc.Clips.members(data / "a.npz", ["*/x", "*/y"])


def test_one_key_for_each_clip_is_a_short_error_that_names_members(daemon, data):
    clips = {f"/long/path/of/clip{n}.wav": {"exp": np.ones((n + 1, 2))} for n in range(200)}
    (data / "all.pkl").write_bytes(pickle.dumps(clips))
    with pytest.raises(fc.FormatError, match="members") as caught:
        fc.Clips([data / "all.pkl"], [(name, "exp") for name in clips]).gather([0], 0, 1)
    assert len(str(caught.value)) < 300
    assert str(caught.value).isprintable()


def test_selections_and_sums_equal_those_of_a_list(any_cache, data):
    arrays = [noise(n, (3 + n, 2)) for n in range(9)]
    np.savez(data / "m.npz", *arrays[4:6])
    files = fc.Clips(save_all(data / "d", arrays[:4]))
    packed = fc.Clips.packed(save(data / "p.npy", np.concatenate(arrays[6:])), [9, 10, 11])
    clips = files + fc.Clips.members(data / "m.npz", "*") + packed
    check(clips, arrays)
    check(fc.Clips(list(clips)), arrays)
    for index in (slice(2, 8), slice(None, None, -2), [8, -9, 8], np.arange(9) % 2 == 1):
        check(clips[index], [arrays[i] for i in np.arange(9)[index]])
    check(clips[torch.tensor([5, 1])], [arrays[5], arrays[1]])
    assert len(clips[:0]) == len(clips[[]]) == 0
    for wrong in ([9], [-10], [True, False]):
        with pytest.raises(IndexError):
            clips[wrong]
    with pytest.raises(ValueError, match="keys"):
        clips + fc.Clips([data / "m.npz"], ["arr_0", "arr_0"])


def test_a_skipped_clip_stays_skipped_in_a_selection(daemon, data):
    paths = save_all(data, [noise(n, (4, 2)) for n in range(3)])
    paths[1].write_bytes(b"broken")
    clips = fc.Clips(paths, on_error="skip")
    assert clips[::2].skipped == []
    for same in (clips[::2] + clips[1:], fc.Clips([clips[0], clips[2], clips[1], clips[2]])):
        assert (same.skipped, same.lengths.tolist()) == ([str(paths[1])], [4, 4, 0, 4])


@pytest.mark.parametrize(("row", "axis"), [((5,), 1), ((5,), -1), ((2, 3), 1), ((2, 3, 4), 3)])
def test_keep_axis_leaves_time_where_the_file_has_it(any_cache, data, row, axis):
    arrays = [noise(n, (3 * n, *row)).astype("f2") for n in range(5)]
    stored = [np.moveaxis(array, 0, axis).copy() for array in arrays]
    clips = fc.Clips(save_all(data, stored), axis=axis, keep_axis=True)
    assert_same(clips[3][...], stored[3])
    index, start = [4, 0, 2, 1], [2, 0, -3, 1]
    for pad in (7, "edge", "wrap"):
        for dtype in (None, "f4", "f8"):
            batch, mask = clips.gather(index, start, 8, pad=pad, dtype=dtype)
            rows, expected_mask = by_hand(arrays, index, start, 8, pad, dtype)
            assert batch.flags.c_contiguous
            assert_same(batch, np.moveaxis(rows, 1, axis % (len(row) + 1) + 1))
            assert_same(mask, expected_mask)


@pytest.mark.parametrize("dtype", [None, "f8"])
def test_keep_axis_puts_time_last_for_a_list_of_keys(any_cache, data, dtype):
    mel, pitch = noise(0, (2, 3, 9)), noise(1, (9,))
    np.savez(data / "a.npz", mel=mel, pitch=pitch)
    clips = fc.Clips(data, ["mel", "pitch", "mel"], axis=-1, keep_axis=True)
    joined = np.concatenate([mel.reshape(6, 9), pitch[None], mel.reshape(6, 9)])
    assert_same(clips[0][...], joined)
    batch, _ = clips.gather([0, 0], [6, 1], 4, dtype=dtype)
    expected = np.stack([np.pad(joined[:, 6:], [(0, 0), (0, 1)]), joined[:, 1:5]])
    assert_same(batch, expected.astype(dtype or joined.dtype))


def test_two_stars_follow_links_as_glob_does_but_not_loops(nfs, start_daemon, data):
    for name in ("top/own/a.npy", "far/b.npy", "far/deep/c.npy", "top/d/d/d/x.npy"):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).touch()
    for link, target in [("one", "../far"), ("two", "../far/deep"), ("broken", "nowhere")]:
        (data / "top" / link).symlink_to(target)
    expected = sorted(glob.glob("top/**/*.npy", root_dir=data, recursive=True))
    start_daemon("--source", f"/unmounted={nfs.url}")
    assert fc.Clips("/unmounted/top/**/*.npy").paths == [f"/unmounted/{n}" for n in expected]
    assert len(expected) == 5

    for link, target in [("top/self", "self"), ("top/own/up", ".."), ("far/back", "../top")]:
        (data / link).symlink_to(target)
    assert fc.Clips("/unmounted/top/**/*.npy").paths == [f"/unmounted/{n}" for n in expected]
