"""Each format, written by its own library, against that library's own loader."""

import argparse
import collections
import io
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import featurecache as fc
import samples
from samples import assert_holds, assert_same, pickled

pytestmark = [
    pytest.mark.usefixtures("daemon"),
    pytest.mark.sanitized,
    pytest.mark.filterwarnings("ignore:Stored array in format 3.0"),
]


@pytest.fixture
def rng():
    return np.random.default_rng(4)


def test_npy_of_any_dtype_order_and_version(data, rng):
    for number in range(150):
        path, array = data / f"{number}.npy", samples.random_array(rng)
        with path.open("wb") as file:
            version = None if array.dtype.names else (number % 3 + 1, 0)
            np.lib.format.write_array(file, array, version)
        assert_same(fc.load(path), np.load(path))
        assert_holds(path, None, array)


@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(data, rng, monkeypatch, save, zip64):
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    for number in range(12):
        path = data / f"{number}.npz"
        arrays = {f"é/{i}": samples.random_array(rng) for i in range(number)}
        save(path, **arrays)
        with np.load(path) as expected:
            assert_same(fc.load(path), dict(expected))
        assert fc.keys(path) == list(arrays)
        for key, array in arrays.items():
            assert_holds(path, key, array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_objects_other_files_and_a_comment(data, save):
    path = data / "a.npz"
    save(path, a=np.arange(3), info={"fps": 25, "box": np.ones(4)}, b=np.arange(300_000.0))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "hello")
        archive.comment = b"x" * 60_000
    with np.load(path, allow_pickle=True) as expected:
        assert_same(fc.load(path), dict(expected))
    assert fc.keys(path) == ["a", "info/fps", "info/box", "b"]


def test_object_npy(data, rng):
    ragged = np.empty((2, 3), object, order="F")
    for index in np.ndindex(2, 3):
        ragged[index] = samples.random_tree(rng, samples.random_array)
    np.save(data / "ragged.npy", ragged)
    np.save(data / "dict.npy", {"a": np.arange(3), "b": "text"})
    for name in "ragged.npy", "dict.npy":
        assert_same(fc.load(data / name), np.load(data / name, allow_pickle=True))
    assert_holds(data / "dict.npy", "a", np.arange(3))


def test_safetensors(data, rng):
    for number in range(20):
        path = data / f"{number}.bin"
        arrays = {f"t{i}/é": samples.random_array(rng, samples.NUMBERS[:-1]) for i in range(number)}
        arrays = {key: array.copy() for key, array in arrays.items()}
        safetensors.numpy.save_file(arrays, path, {"by": "test"} if number % 2 else None)
        expected = safetensors.numpy.load_file(path)
        assert_same(dict(sorted(fc.load(path).items())), dict(sorted(expected.items())))
        for key, array in expected.items():
            assert_holds(path, key, array)


def test_bfloat16_comes_only_as_a_tensor(data):
    tensors = {"a": torch.randn(3, 2).bfloat16()}
    safetensors.torch.save_file(tensors, data / "a.safetensors")
    torch.save(tensors, data / "a.pt")
    for path in data.iterdir():
        assert_same(fc.load(path, framework="torch"), tensors)
        assert torch.equal(fc.open(path, framework="torch")[:], tensors["a"])
        with pytest.raises(fc.FormatError, match=r"bfloat16.*framework='torch'"):
            fc.load(path, framework="numpy")


@pytest.mark.parametrize("protocol", range(6))
def test_pickles_of_both_numpy_majors(data, rng, protocol):
    for number in range(40):
        content = pickle.dumps(samples.random_tree(rng, samples.random_array), protocol)
        for major in 1, 2:
            path = data / f"{number}.{major}"
            path.write_bytes(samples.as_numpy_major(content, major))
            assert_same(fc.load(path), pickle.loads(content))


def test_every_kind_of_atom(data):
    for protocol in range(6):
        path = pickled(data / str(protocol), samples.ATOMS, protocol)
        assert_same(fc.load(path), pickle.loads(path.read_bytes()))


@pytest.mark.parametrize("as_zip", [True, False])
def test_pt_of_any_strides(data, rng, as_zip):
    for number in range(40):
        path, tensor = data / f"{number}.pt", samples.random_tensor(rng)
        tree = {"first": tensor, "rest": samples.random_tree(rng, samples.random_tensor)}
        torch.save(
            tree, path, pickle_protocol=2 + number % 4, _use_new_zipfile_serialization=as_zip
        )
        assert_same(fc.load(path), torch.load(path, weights_only=False))
        assert fc.open(path, "first", framework="torch")[...].tolist() == tensor.tolist()


def test_pt_with_parameters_shared_storage_and_torch_types(data):
    base = torch.arange(12.0)
    value = {
        "state": torch.nn.BatchNorm1d(2).state_dict(keep_vars=True),
        "views": (base[:8], base[4:]),
        "types": (
            base.shape,
            base.dtype,
            base.device,
            base.to(getattr(torch, "uint16", torch.int16)),
        ),
    }
    torch.save(value, data / "a.pt")
    loaded = fc.load(data / "a.pt")
    assert_same(loaded, torch.load(data / "a.pt", weights_only=False))
    loaded["views"][0][4] = -1
    assert loaded["views"][1][0] == -1
    assert fc.load(data / "a.pt")["views"][1][0] == 4


def test_tensors_saved_from_a_gpu_come_to_the_cpu(data, monkeypatch):
    tensors = [torch.randn(2, 3).half(), torch.randn(4).requires_grad_()]
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:1")
    torch.save(tensors, data / "a.pt")
    pickled(data / "a.pkl", tensors)
    for path in data.iterdir():
        assert b"cuda:1" in path.read_bytes()
        assert_same(fc.load(path), tensors)
        assert_holds(path, "0", tensors[0].numpy())


def test_a_pt_loads_as_numpy_without_torch(data):
    torch.save({"a": torch.arange(6).reshape(2, 3).T[1:], "b": torch.ones(1).bool()}, data / "a")
    script = (
        "import sys, featurecache as fc; tree = fc.load(sys.argv[1], framework='numpy');"
        "print(tree['a'].tolist(), tree['b'].dtype, 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, data / "a"], text=True)
    assert output == "[[1, 4], [2, 5]] bool False\n"


def test_arrays_load_as_tensors(data):
    path = pickled(data / "a", {"a": np.arange(3, dtype=">i4"), "s": np.array(["x"])}, 5)
    expected = {"a": torch.arange(3, dtype=torch.int32), "s": np.array(["x"])}
    assert_same(fc.load(path, framework="torch"), expected)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_what_is_loaded_is_writable_and_private(data, size):
    array = np.arange(size)
    np.save(data / "a.npy", array)
    np.savez(data / "a.npz", a=array)
    np.savez_compressed(data / "b.npz", a=array)
    pickled(data / "a.pkl", {"a": np.frombuffer(array.tobytes(), int)}, 5)
    torch.save({"a": torch.from_numpy(array)}, data / "a.pt")
    for path in [*data.iterdir()] * 2:
        loaded = fc.load(path)
        loaded = loaded["a"] if isinstance(loaded, dict) else loaded
        assert np.array_equal(loaded, array)
        loaded += 1


def test_files_larger_than_the_cache_load(start_daemon, data, rng):
    start_daemon("--source", data, "--capacity", "8M")
    tree = {"large": rng.random(1_500_000), "small": samples.motion(rng, 500)}
    np.save(data / "a.npy", tree["large"])
    assert_same(fc.load(data / "a.npy"), tree["large"])
    assert_same(fc.load(pickled(data / "a.pkl", tree)), tree)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_frames_are_stacked_whatever_their_order(data, rng, protocol):
    clip = samples.motion(rng, 30)
    clip["motion"][7] = dict(reversed(clip["motion"][7].items()))
    path = pickled(data / "a.pkl", clip, protocol)

    assert fc.keys(path) == ["n_frames", "motion/scale", "motion/R", "motion/exp", "eyes"]
    for key in "scale", "R", "exp":
        assert_holds(path, f"motion/{key}", [frame[key] for frame in clip["motion"]])
    assert_holds(path, "eyes", clip["eyes"])
    assert_holds(path, "n_frames", 30)
    exp = fc.open(path, "motion/exp")
    assert np.shares_memory(exp[3:18], exp[10:25])


A, B = np.arange(2.0), np.arange(3.0)
KEYS = [
    ({"a": 1, "b": 0.5, "c": True, "d": 1j}, {"a": 1, "b": 0.5, "c": True, "d": 1j}),
    ({"a": [[1, 2.5], [True, np.float64(4)]]}, {"a": [[1, 2.5], [1, 4]]}),
    ({"a": [A, B], "b": "text", "c": None, "d": [], "e": A}, {"a/0": A, "a/1": B, "e": A}),
    ({"a": [A, A.astype("f4")]}, {"a/0": A, "a/1": A.astype("f4")}),
    ([np.zeros(1, "u1,f4"), np.ones(1, "u1,f4")], {"": np.array([[(0, 0)], [(1, 1)]], "u1,f4")}),
    ({"a": [1, None, 2]}, {"a/0": 1, "a/2": 2}),
    ([{"x": A, "s": "a"}, {"x": -A, "s": None}], {"x": [A, -A]}),
    ([{"x": A}, {"y": A}], {"0/x": A, "1/y": A}),
    ([[{"x": 1}, {"x": 2}], [{"x": 3}, {"x": 4}]], {"x": [[1, 2], [3, 4]]}),
    ([(A, 1), (-A, 2)], {"0": [A, -A], "1": [1, 2]}),
    ({"pair": (A, -A), "box": (1, 2)}, {"pair/0": A, "pair/1": -A, "box": [1, 2]}),
    ({5: A, np.int16(-7): B, np.str_("s"): 1, (1, 2): A}, {"5": A, "-7": B, "s": 1}),
    (collections.OrderedDict(b=A, a=B), {"b": A, "a": B}),
    ([torch.eye(2)[:, 0], torch.ones(2)], {"": np.array([[1, 0], [1, 1]], "f4")}),
]


def test_keys_of_each_kind_of_structure(data):
    for number, (value, expected) in enumerate(KEYS):
        path = pickled(data / str(number), value)
        assert fc.keys(path) == list(expected), value
        for key, array in expected.items():
            assert_holds(path, key, array)


def test_a_merged_pickle_keyed_by_absolute_paths(data, rng):
    clips = {f"/data/clips/{i}.wav": samples.motion(rng, 2 + i % 5) for i in range(3000)}
    path = pickled(data / "all.pkl", clips)
    assert len(fc.keys(path)) == 5 * len(clips)
    for name in list(clips)[::97]:
        expected = [frame["R"] for frame in clips[name]["motion"]]
        assert_holds(path, (name, "motion", "R"), expected)
        assert_holds(path, f"{name}/motion/R", expected)


def test_millions_of_flags_are_within_the_limits(data):
    flags = np.tile([True, False], 3_000_000)
    assert_holds(pickled(data / "a.pkl", flags.tolist()), None, flags)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_code_is_refused_by_name_and_never_run(data, scratch):
    trap = {"a": np.ones(1), "b": Trap(scratch / "sprung")}
    pickled(data / "a.pkl", trap)
    torch.save(trap, data / "a.pt")
    np.save(data / "a.npy", trap)
    np.savez(data / "a.npz", a=trap)
    for path in data.iterdir():
        with pytest.raises(fc.FormatError, match=rf"{path.name}.*posix\.mkdir"):
            fc.load(path)
        assert bytes(fc.read_bytes(path)) == path.read_bytes()
    assert not (scratch / "sprung").exists()


def zipped(name, content, method):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    return file.getvalue()


def cyclic():
    value = {}
    value["self"] = [value]
    return pickle.dumps(value)


def flipped(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


REFUSED = {
    "empty": lambda: b"",
    "HDF5": lambda: b"\x89HDF\r\n\x1a\n" + bytes(99),
    "cyclic": cyclic,
    "nested deeper": lambda: b"\x80\x02N" + b"\x85" * 100_000 + b".",
    "argparse.Namespace": lambda: saved({"args": argparse.Namespace()}),
    "expands past": lambda: saved([torch.ones(1).expand(1 << 40)] * 2),
    "conjugated": lambda: saved(torch.ones(1, dtype=torch.cfloat).conj()),
    "storage outside": lambda: saved(torch.ones(1).untyped_storage()),
    "only deflate": lambda: zipped("a.npy", b"", zipfile.ZIP_BZIP2),
    "neither": lambda: zipped("a.jpg", b"", zipfile.ZIP_STORED),
    "checksum": lambda: flipped(zipped("a.npy", os.urandom(99), zipfile.ZIP_DEFLATED), 60),
    "fails its checksum": lambda: flipped(zipped("a.npy", bytes(99), zipfile.ZIP_STORED), 60),
    "cannot be built": lambda: pickle.dumps(np.str_("a")).replace(b"a\0\0\0", b"a\0\0\x7f"),
    "unhashable": lambda: b"\x80\x02}]Ns.",
}


def test_refusals_name_their_cause(data):
    for number, (cause, make) in enumerate(REFUSED.items()):
        (data / str(number)).write_bytes(make())
        with pytest.raises(fc.FormatError, match=cause):
            fc.load(data / str(number))


def test_an_npz_that_expands_hugely_is_refused(data):
    np.savez_compressed(data / "a.npz", a=np.zeros(1000))
    content = bytearray((data / "a.npz").read_bytes())
    size = content.rindex(b"PK\1\2") + 24
    content[size : size + 4] = (500 << 20).to_bytes(4, "little")
    (data / "a.npz").write_bytes(content)
    with pytest.raises(fc.FormatError, match="expands past"):
        fc.load(data / "a.npz")


def test_truncated_files_are_refused(data, scratch):
    tensors = {"a": torch.arange(100.0)}
    np.save(scratch / "npy.npy", tensors["a"])
    np.savez(scratch / "npz.npz", **tensors)
    pickled(scratch / "pickle.pkl", tensors)
    torch.save(tensors, scratch / "zip.pt")
    torch.save(tensors, scratch / "legacy.pt", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(tensors, scratch / "a.safetensors")
    for whole in scratch.glob("*.*"):
        content = whole.read_bytes()
        for size in [*range(20, len(content), 61), len(content) - 1]:
            path = data / f"{size}{whole.name}"
            path.write_bytes(content[:size])
            with pytest.raises(fc.FormatError, match="truncated"):
                fc.load(path)


def test_70000_results_held_at_once_leave_maps_to_spare(data):
    np.save(data / "small.npy", np.arange(10))
    np.save(data / "large.npy", np.arange(300_000))

    def maps():
        with open("/proc/self/maps") as file:
            return sum(1 for _ in file)

    before = maps()
    held = [fc.load(data / ("small.npy" if i % 35 else "large.npy")) for i in range(70_000)]
    assert maps() - before < 2500
    assert all(array[9] == 9 for array in held)


def test_large_arrays_are_aligned_wherever_the_file_has_them(data, rng):
    """Bytes need no alignment, so they are mapped from any offset, unless they are a storage."""
    values = rng.integers(0, 100, 1_100_000)
    for padding in range(1, 5):
        name = "x" * padding
        np.savez(data / f"{name}.npz", **{name + t: values.astype(t) for t in ("u1", "i2", "f4")})
        saved = {name: torch.from_numpy(values)}
        torch.save(saved, data / f"{name}.pt", _use_new_zipfile_serialization=False)
        fc.warm(data)

        arrays = fc.load(data / f"{name}.npz")
        assert not arrays[name + "u1"].flags.owndata
        tensor = fc.load(data / f"{name}.pt")[name].numpy()
        as_numpy = fc.load(data / f"{name}.pt", framework="numpy")[name]
        for array in [*arrays.values(), tensor, as_numpy]:
            assert array.flags.aligned and np.array_equal(array, values)
