"""What people save beside, around and instead of plain arrays."""

import argparse
import bz2
import collections
import contextlib
import datetime
import gzip
import io
import lzma
import pathlib
import pickle
import sqlite3
import struct
import tarfile
import typing
import wave
import zipfile

import numpy as np
import pytest
import torch

import featurecache as fc
import samples
from rig.client import Script
from samples import assert_holds, assert_same, pickled

pytestmark = [
    pytest.mark.usefixtures("daemon"),
    pytest.mark.sanitized,
    pytest.mark.filterwarnings("ignore:Stored array in format 3.0"),
]

X = np.arange(8.0).reshape(4, 2)


class Attributes(dict):
    """Its attributes are its items, so its state is cyclic."""

    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Ordered(collections.OrderedDict):
    pass


class Point(typing.NamedTuple):
    x: object


class Keywords:
    def __getnewargs_ex__(self):
        return (), {"a": 1}


def needing_code():
    loop = argparse.Namespace(array=X)
    loop.again = [loop]
    return [
        loop, pathlib.Path("a"), datetime.date(2020, 2, 2), collections.defaultdict(list),
        collections.deque([X]), Point(X), Keywords(), len, set, np.float32, range(3),
        {pathlib.Path("a")}, np.ndarray(2, "S0"),
        np.ma.array([1, 2], mask=[0, 1]), np.array([(1, "a")], "i4,O"), np.dtype([("a", "O", 2)]),
        np.array([datetime.date(2020, 2, 2)]), {pathlib.Path("a"): X},
    ]  # fmt: skip


def assert_only_x_opens(path):
    assert fc.keys(path) == ["x", "y"]
    assert_holds(path, "x", X)
    assert_holds(path, "y", -X)
    with pytest.raises(fc.FormatError, match="decode="):
        fc.load(path)
    with pytest.raises(fc.FormatError, match=r"no array 'meta'.*'x', 'y'.*decode="):
        fc.open(path, "meta")


@pytest.mark.parametrize("protocol", range(6))
def test_an_object_that_needs_code_hides_only_itself(data, protocol):
    for number, meta in enumerate(needing_code()):
        assert_only_x_opens(pickled(data / str(number), {"x": X, "meta": meta, "y": -X}, protocol))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_such_a_member_does_not_spoil_an_npz(data, save):
    for number, meta in enumerate([argparse.Namespace(), np.array([(1, "a")], "i4,O")]):
        save(data / f"{number}.npz", x=X, meta=meta, y=-X)
        assert_only_x_opens(data / f"{number}.npz")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("as_zip", [True, False])
def test_such_an_object_does_not_spoil_a_pt(data, as_zip):
    x = torch.from_numpy(X)
    metas = [argparse.Namespace(a=x), torch.nn.Linear(2, 2), x.to_sparse(), x.cfloat().conj()]
    for number, meta in enumerate(metas):
        path = data / str(number)
        torch.save({"x": x, "meta": meta, "y": -x}, path, _use_new_zipfile_serialization=as_zip)
        assert_only_x_opens(path)


def test_frames_with_such_objects_are_still_stacked(data):
    frames = [{"x": X + i, "at": datetime.time(i)} for i in range(5)]
    assert_holds(pickled(data / "a", frames), "x", [frame["x"] for frame in frames])


@pytest.mark.parametrize("protocol", range(6))
def test_subclasses_have_their_items_as_keys(data, protocol):
    records = np.rec.array([(1, 2.5)], "i2,f4")
    value = {
        "default": collections.defaultdict(list, a=X),
        "attributes": Attributes(a=X, b=Attributes(c=-X)),
        "ordered": Ordered(a=X),
        "counts": collections.Counter("aa"),
        "records": records,
    }
    expected = {"default/a": X, "attributes/a": X, "attributes/b/c": -X, "ordered/a": X}
    expected |= {"counts/a": 2, "records": np.array(records.tolist(), "i2,f4")}
    path = pickled(data / "a", value, protocol)
    assert fc.keys(path) == list(expected)
    for key, array in expected.items():
        assert_holds(path, key, array)
    with pytest.raises(fc.FormatError, match=r"collections\.defaultdict"):
        fc.load(path)


@pytest.mark.parametrize("protocol", [0, 1])
def test_a_pickle_with_no_header_may_hold_anything(data, protocol):
    powers = [sign * 2**bits + step for sign in (1, -1) for bits in range(80) for step in (-1, 0)]
    values = [*samples.ATOMS, tuple(range(999)), powers, [10**4000], "a\\u0041\\\n\r\x1a😀", X, ()]
    for number, value in enumerate(values):
        path = pickled(data / str(number), value, protocol)
        assert_same(fc.load(path), pickle.loads(path.read_bytes()))


def test_a_legacy_pt_of_protocol_1(data):
    torch.save(
        torch.from_numpy(X), data / "a", pickle_protocol=1, _use_new_zipfile_serialization=False
    )
    assert_holds(data / "a", None, X)


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its str."""

    def save_bytes(self, value):
        if not self.bin:
            self.write(pickle.STRING + repr(value)[1:].encode() + b"\n")
        elif len(value) < 256:
            self.write(pickle.SHORT_BINSTRING + bytes([len(value)]) + value)
        else:
            self.write(pickle.BINSTRING + struct.pack("<i", len(value)) + value)
        self.memoize(value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}


def as_python2(value, protocol):
    file = io.BytesIO()
    Python2Pickler(file, protocol).dump(value)
    return file.getvalue().replace(b"cnumpy._core.", b"cnumpy.core.")


@pytest.mark.filterwarnings("ignore:numpy.core")
@pytest.mark.parametrize("protocol", range(3))
def test_pickles_of_python_2_are_read_as_latin1(data, protocol):
    rng = np.random.default_rng(protocol)
    for number in range(30):
        arrays = [samples.random_array(rng) for _ in range(4)]
        value = {b"caf\xe9": X, b"all": bytes(range(256)), b"one": np.float32(-1), b"rest": arrays}
        path = data / str(number)
        path.write_bytes(as_python2(value, protocol))
        assert_same(fc.load(path), pickle.loads(path.read_bytes(), encoding="latin1"))
        assert_holds(path, "café", X)


PATCHED = """
    import pickle, pytest
    top = sys.argv[1]
    fc.patch(top)
    from featurecache import _core
    builds, build = [], _core.build
    _core.build = lambda *arguments: builds.append(build(*arguments)) or builds[-1]

    with open(f"{top}/code", "rb") as file:
        assert pickle.load(file)["meta"].a == 1
    with open(f"{top}/old", "rb") as file, pytest.raises(UnicodeDecodeError):
        pickle.load(file)
    with open(f"{top}/old", "rb") as file:
        assert pickle.load(file, encoding="utf-8") == ["é"]
    assert not builds
    with open(f"{top}/old", "rb") as file:
        assert pickle.load(file, encoding="latin1") == ["Ã©"]
    assert builds == [["Ã©"]]
"""


def test_patch_serves_only_what_the_original_would_return(data):
    pickled(data / "code", {"x": X, "meta": argparse.Namespace(a=1)})
    (data / "old").write_bytes(as_python2(["é".encode()], 2))
    with Script(PATCHED, data) as script:
        script.finish()


def fields(names, formats, offsets, **more):
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, **more})


SAVED_DTYPES = [
    *"?bBhHiIlLqQefdgFDG", ">g", ">c8", "M8", "m8", ">M8[3W]", "m8[as]", "V0", [],
    [("a", "S0"), ("b", "u1")], [("a", [], 2), ("b", "u1", 0)], [("a", ("<i2", 2), 3)],
    [((7, "a"), "u1")], [("a\0b", "u1"), ("\udc80", "u1"), ("n" * 5000, "u1")],
]  # fmt: skip
SWAPPED = fields(["b", "a"], ["<i2", ("u1", 2)], [2, 0], titles=["t", None], itemsize=6)
ONLY_PICKLED = [SWAPPED, fields(["all", "low"], ["<u4", "u1"], [0, 0]), [("in", SWAPPED, 2)]]


def of_dtype(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "bfc":
        return np.arange(6).reshape(3, 2).astype(dtype)
    return np.ndarray((3, 2), dtype, bytearray(range(1, 2 + 6 * dtype.itemsize)))


@pytest.mark.parametrize("capacity", ["64M", "0"])
def test_every_fixed_size_dtype(start_daemon, data, capacity):
    start_daemon("--source", data, "--capacity", capacity)
    for number, dtype in enumerate(SAVED_DTYPES):
        path = data / f"{number}.npy"
        np.save(path, of_dtype(dtype))
        assert_same(fc.load(path), np.load(path))
        assert_holds(path, None, np.load(path))
    for number, dtype in enumerate(SAVED_DTYPES + ONLY_PICKLED):
        path = pickled(data / f"{number}.pkl", {"a": of_dtype(dtype), "type": np.dtype(dtype)})
        if np.dtype(dtype).itemsize:  # without bytes, NumPy's flags for order are arbitrary
            assert_same(fc.load(path), pickle.loads(path.read_bytes()))
        assert fc.load(path)["type"] == np.dtype(dtype)
        assert_holds(path, "a", of_dtype(dtype))


def objects(items, order="C"):
    return np.array(items, object, order=order)


HALVES = [np.float16(value) for value in (-0.0, 6e-8, 0.1, -65504, np.inf)]
NUMBERS = [
    [[1, 2, 3], [4, 5, 6]],
    [[[True, 2.5]], [[1j, 4]]],
    [[np.float32(1.5)], [np.float32(-2)]],
    [*HALVES, np.float32(0.1), 2.0],
    [np.int8(-3), np.uint32(2**32 - 1), 7],
    [np.complex64(1 - 2j), 0.5],
]


def test_an_object_array_of_numbers_is_an_array(data):
    for number, items in enumerate(NUMBERS):
        for order in "CF":
            path = data / f"{number}{order}.npy"
            np.save(path, objects(items, order))
            assert_holds(path, None, np.array(items))
            assert_same(fc.load(path), np.load(path, allow_pickle=True))
    assert fc.keys(pickled(data / "text", objects([[1, "a"]]))) == []


def test_object_arrays_do_not_change_how_other_arrays_are_found(data):
    path = pickled(data / "one", {"grid": objects([[1, 2]]), "x": X})
    assert fc.keys(path) == ["grid", "x"]
    assert_holds(path, None, X)
    assert_holds(path, "grid", [[1, 2]])

    frames = [{"x": X, "even": objects([[i]]), "ragged": objects([[0] * i])} for i in (1, 2)]
    assert fc.keys(pickled(data / "frames", frames)) == ["x", "even"]
    assert_holds(data / "frames", "1/even", [[2]])


def random_lists(rng, depth):
    """Returns a function that makes values of one structure, which are not always stackable."""
    kind = rng.integers(4) if depth else 3
    if kind == 3:
        shape, ragged = samples.random_shape(rng), rng.random() < 0.2
        return lambda: rng.random((rng.integers(1, 3),) if ragged else shape)
    makers = [random_lists(rng, depth - 1) for _ in range(rng.integers(1, 4))]
    if kind == 2:
        return lambda: {key: make() for key, make in zip(["a", "/b/7", 9], makers, strict=False)}
    return lambda: [makers[0]() for _ in makers]


def leaves(value, parts=()):
    if isinstance(value, np.ndarray):
        yield parts, value
    else:
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*parts, part))


def test_every_position_is_a_key_whether_or_not_its_list_is_stacked(data):
    rng = np.random.default_rng(13)
    for number in range(80):
        value = random_lists(rng, 4)()
        path = pickled(data / str(number), value)
        for parts, array in leaves(value):
            assert_holds(path, parts, array)
            assert_holds(path, "/".join(map(str, parts)), array)


def test_positions_in_some_of_the_stacked_lists(data):
    values = np.arange(24).reshape(2, 3, 4)
    people = [{"frames": [{"x": row} for row in person]} for person in values]
    path = pickled(data / "a", {"people": people, "plain": X})
    assert fc.keys(path) == ["people/frames/x", "plain"]
    assert_holds(path, "people/1/frames/x", values[1])
    assert_holds(path, "people/frames/2/x", values[:, 2])
    for absent in "people/2/frames/x", "people/01/frames/x", "people/frames/x/0", "plain/0", "0":
        with pytest.raises(KeyError, match=absent):
            fc.open(path, absent)


@pytest.mark.parametrize("capacity", ["64M", "0"])
def test_clips_of_a_position_in_ragged_and_even_lists(start_daemon, data, capacity):
    start_daemon("--source", data, "--capacity", capacity)
    lists = [[torch.rand(3, 4), torch.rand(rows, 4)] for rows in (5, 3)]
    for number, tensors in enumerate(lists):
        torch.save(tensors, data / f"{number}.pt")
    clips = fc.Clips(data, "1")
    assert clips.lengths.tolist() == [5, 3]
    batch, _ = clips.gather([0, 1], [1, 1], 2)
    assert np.array_equal(batch, [tensors[1][1:3].numpy() for tensors in lists])


def test_refusals_name_the_format_and_point_to_decode(data):
    with wave.open(str(data / "WAV"), "wb") as audio:
        audio.setparams((1, 2, 16000, 0, "NONE", ""))
    with tarfile.open(data / "tar", "w") as archive:
        archive.add(data / "WAV", "a")
    with zipfile.ZipFile(data / "zarr", "w") as archive:
        archive.writestr("a/.zarray", "{}")
    with contextlib.closing(sqlite3.connect(data / "SQLite")) as database:
        database.execute("create table a (b)")
    for name, module in {"gzip": gzip, "bzip2": bz2, "xz": lzma}.items():
        (data / name).write_bytes(module.compress(b"a"))
    (data / "Kaldi").write_bytes(b"utterance \0BFM ")
    (data / "joblib").write_bytes(b"\x80\2cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}b\1\2")
    (data / "not an").write_text("(see the notes)\n")
    for path in data.iterdir():
        with pytest.raises(fc.FormatError, match=rf": .*{path.name}.*decode="):
            fc.open(path)
