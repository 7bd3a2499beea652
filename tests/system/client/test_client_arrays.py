"""fc.open(), against what NumPy reads from the same file."""

import os
import pickle
import random

import numpy as np
import pytest
import torch

import featurecache as fc
from rig.client import assert_same, noise, save
from rig.workload import backdate

pytestmark = pytest.mark.sanitized

DTYPES = [
    *("?", "i1", "u1", "<i2", ">u4", "i8", "f2", ">f2", "f4", ">f8", "c8", "g", "S3", "<U2"),
    *("M8[ms]", [("a", "<i2"), ("b", ">f4", (2,))]),
]


def random_component(rng, length):
    def bound():
        return rng.choice([None, rng.randint(-length - 2, length + 2)])

    def places(count):
        return [rng.randrange(-length, length) for _ in range(count)]

    choices = [slice(bound(), bound()), slice(bound(), bound(), rng.choice([-3, -1, 2, 5]))]
    if length:
        choices += [places(1)[0], np.int16(places(1)[0]), places(2), np.array([places(2)] * 3)]
    return rng.choice([*choices, [], np.array([rng.random() < 0.3 for _ in range(length)], bool)])


def random_index(rng, shape):
    if shape and rng.random() < 0.05:
        return noise(rng.randrange(99), shape[:2], "i4") % 3 == 0
    index = [random_component(rng, length) for length in shape]
    first = rng.randint(0, len(shape))
    if rng.random() < 0.3:
        index[first : rng.randint(first, len(shape))] = [...]
    else:
        del index[first or 1 :]
    if rng.random() < 0.2:
        index.insert(rng.randint(0, len(index)), rng.choice([None, True]))
    return index[0] if len(index) == 1 else tuple(index)


@pytest.mark.parametrize("writable", [False, True])
def test_any_index_of_any_dtype_equals_numpys(any_cache, data, writable):
    rng = random.Random(writable)
    for number, dtype in enumerate(DTYPES * 3):
        shape = tuple(rng.choice([0, 1, 3, 7, 7, 40, 40]) for _ in range(rng.randint(0, 3)))
        path = save(data / f"{number}.npy", noise(number, shape, dtype).copy(rng.choice("CF")))
        source, array = np.load(path), fc.open(path, writable=writable)
        assert (array.shape, array.dtype, array.ndim) == (shape, source.dtype, len(shape))
        for _ in range(25):
            index = random_index(rng, shape)
            try:
                want = source[index]
            except IndexError:
                with pytest.raises(IndexError, match=path.name):
                    array[index]
                continue
            got = array[index]
            assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
            assert np.array_equal(got, want), (shape, index)
            if writable and isinstance(got, np.ndarray):
                got[...] = np.zeros((), got.dtype)


def test_a_cached_slice_is_the_shared_copy_and_read_only(daemon, data):
    source = noise(0, (100, 64))
    path = save(data / "a.npy", source)
    fc.warm(path)
    first, second = fc.open(path)[10:20], fc.open(str(path))[15:]
    assert_same(first, source[10:20])
    assert np.shares_memory(first, second)
    with pytest.raises(ValueError, match="read-only"):
        first[0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        first.flags.writeable = True


def test_an_array_acts_like_a_sequence(any_cache, data):
    source = noise(0, (5, 3), [("x", "f4"), ("y", "i2")])
    array = fc.open(save(data / "a.npy", source))
    assert (len(array), array.size, array.nbytes) == (5, 15, source.nbytes)
    assert_same(np.asarray(array), source)
    assert_same(np.stack(list(array)), source)
    assert_same(array["y"], source["y"])
    assert np.array(array).flags.writeable
    assert "a.npy" in repr(array)


@pytest.mark.parametrize("rows", [4, 3000])
@pytest.mark.parametrize("options", [{"writable": True}, {"framework": "torch"}])
def test_nobody_else_sees_a_write(any_cache, data, rows, options):
    source = noise(0, (3001, 512))
    path = save(data / "a.npy", source)
    mine, yours = (fc.open(path, **options)[1 : rows + 1] for _ in range(2))
    assert_same(np.asarray(mine), source[1 : rows + 1])
    mine[:] = 0
    assert not mine.any()
    assert_same(np.asarray(yours), source[1 : rows + 1])
    assert_same(fc.open(path)[:], source)


def test_tensors_come_in_any_order_and_type(any_cache, data):
    source = noise(0, (6, 4), ">f4")
    array = fc.open(save(data / "a.npy", source), framework="torch")
    assert array.dtype == torch.float32
    for index in (np.s_[::-1], np.s_[2, 3], np.s_[[1, 1], 1:], np.s_[3:2:-1], np.s_[2:2]):
        assert array[index].tolist() == source[index].tolist()

    tensor = torch.randn(6, 4).bfloat16()
    torch.save({"x": tensor}, data / "b.pt")
    assert torch.equal(fc.open(data / "b.pt", framework="torch")[1:4], tensor[1:4])
    with pytest.raises(TypeError, match=r"b\.pt.*bfloat16.*torch"):
        fc.open(data / "b.pt")[1:4]


def test_keys_and_tuple_keys(any_cache, data):
    frames = [{"exp": noise(t, (1, 21, 3), "f4")} for t in range(30)]
    tree = {"n": 30, "motion": frames, "a/b": noise(1, (2,)), "a": {"b": noise(2, (3,))}}
    path = data / "m.pkl"
    path.write_bytes(pickle.dumps(tree))
    assert fc.keys(path) == ["n", "motion/exp", "a/b", "a/b"]
    assert fc.open(path, "n")[()] == 30
    assert_same(fc.open(path, "motion/exp")[5:9], np.stack([f["exp"] for f in frames[5:9]]))
    assert_same(fc.open(path, ("a/b",))[:], tree["a/b"])
    assert_same(fc.open(path, ("a", "b"))[:], tree["a"]["b"])
    for key in ("missing", None):
        with pytest.raises(KeyError, match=r"m\.pkl.*'n', 'motion/exp'"):
            fc.open(path, key)


def test_a_file_with_no_header_is_read_as_by_memmap(any_cache, data):
    path = data / "tokens.bin"
    noise(0, (6004,), "u2").tofile(path)
    for options in (
        {"dtype": "u2"},
        {"dtype": np.int32, "offset": 8},
        {"dtype": ">u2", "shape": (100, 6), "offset": 3},
        {"shape": 7},
    ):
        assert_same(
            fc.open(path, **options)[3:50], np.array(np.memmap(path, mode="r", **options)[3:50])
        )
    assert fc.open(path, dtype="u2", shape=(-1, 4)).shape == (1501, 4)
    for options in ({"dtype": "S7"}, {"shape": (13000,)}, {"offset": 13000}):
        with pytest.raises(fc.FormatError, match=r"tokens\.bin.*12008 bytes"):
            fc.open(path, **options)


@pytest.mark.parametrize("size", [0, 5, 3 << 20])
def test_read_bytes_of_any_file(any_cache, data, size):
    (data / "any").write_bytes(content := os.urandom(size))
    view = fc.read_bytes(data / "any")
    assert view.readonly
    assert view == content


def test_paths_as_people_write_them(daemon, data, monkeypatch):
    source = noise(0, (3,))
    (data / "d").mkdir()
    odd = save(data / os.fsdecode(b"caf\xe9 [1].npy"), source)
    save(data / "é.npy", source)
    monkeypatch.chdir(data)
    arrays = [fc.open(p) for p in ("é.npy", "./d/../é.npy", f"/{data}//é.npy", odd, bytes(odd))]
    monkeypatch.chdir("/")
    for array in arrays:
        assert_same(array[:], source)


def test_an_array_pickles_small_with_its_options(daemon, data):
    source = noise(0, (1000, 512))
    pickled = pickle.dumps(fc.open(save(data / "a.npy", source), framework="torch"))
    assert len(pickled) < 300
    assert torch.equal(pickle.loads(pickled)[3:5], torch.from_numpy(source[3:5]))


def test_an_open_array_follows_refresh(any_cache, data):
    path = save(data / "a.npy", noise(0, (4000, 64)))
    array = fc.open(path)
    for seed, rows, index in [(1, 4000, 5), (2, 5000, np.s_[4500:4510]), (3, 6000, 5500)]:
        array[:3]
        save(path, source := noise(seed, (rows, 64)))
        fc.refresh(path)
        assert_same(array[index], source[index])
        assert len(array) == rows


@pytest.mark.parametrize(
    ("order", "index"),
    [("C", np.s_[100:115]), ("C", np.s_[::100]), ("C", [1400, 3, 700, 3]), ("F", np.s_[:, 5:9])],
)
def test_a_read_through_fetches_only_its_rows(no_room, data, order, index):
    source = noise(0, (1500, 2048)).copy(order)
    array = fc.open(save(data / "a.npy", source))
    before = fc.status()["source_bytes"]
    assert_same(array[index], source[index])
    assert fc.status()["source_bytes"] - before <= 1.2 * source[index].nbytes


def test_a_read_through_may_be_larger_than_one_request(no_room, data):
    source = np.arange(18_000 * 512, dtype="i8").reshape(18_000, 512)
    array = fc.open(save(data / "a.npy", source))
    assert np.array_equal(array[:], source)
    assert np.array_equal(array[:, 7], source[:, 7])


def test_each_error_names_its_path_and_cause(nfs_daemon, data, scratch):
    good = save(data / "good.npy", noise(0, (100, 64)))
    (data / "short.npy").write_bytes(good.read_bytes()[:1000])
    (data / "text.npy").write_text("not an array")
    (data / "directory").mkdir()
    save(data / "secret.npy", noise(0, (1,))).chmod(0o600)
    for path, error in [
        (data / "missing.npy", FileNotFoundError),
        (data / "directory", IsADirectoryError),
        (data / "good.npy" / "x", NotADirectoryError),
        (data / "secret.npy", PermissionError),
        (data / "short.npy", fc.FormatError),
        (data / "text.npy", fc.FormatError),
        (save(scratch / "outside.npy", noise(0, (1,))), fc.NotServed),
        (data / ("long/" * 1000), OSError),
    ]:
        with pytest.raises(error, match=path.name):
            fc.open(path)
    with pytest.raises(IndexError, match=r"good\.npy.*100"):
        fc.open(good)[100]
    with pytest.raises(ValueError, match="jax"):
        fc.open(good, framework="jax")
    assert_same(fc.open(good)[:], np.load(good))


def test_a_file_that_was_half_written_is_read_once_it_is_whole(daemon, data):
    whole = save(data / "whole.npy", noise(0, (100, 64))).read_bytes()
    path = data / "a.npy"
    clips = fc.Clips([path])
    for read in (
        lambda: fc.open(path)[:],
        lambda: fc.load(path),
        lambda: clips.gather([0], [0], 100)[0][0],
        lambda: clips.gather([0], [0], 100)[0][0],  # now that it knows the shape of a row
        lambda: fc.Clips([path]).gather([0], [0], 100)[0][0],
    ):
        path.write_bytes(whole[:1000])
        backdate(path)
        fc.refresh()
        with pytest.raises(fc.FormatError):
            read()
        path.write_bytes(whole)
        assert_same(read(), np.load(path))
