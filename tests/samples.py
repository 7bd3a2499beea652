"""Seeded random arrays, tensors and trees, and a strict comparison of what is read back."""

import collections
import io
import pickle
import pickletools

import numpy as np
import torch

import featurecache as fc

NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
OTHERS = [
    ">i2", ">f8", "g", "S3", "U2", "V5", "M8[ns]", "m8[10s]",
    [("a", "<i2", (2, 3)), ("it's é\\\n", [("c", ">f4"), ("d", "M8[D]")])],
    [(("title", "名"), "u1")],
    {"names": ["a", "b"], "formats": ["u1", "f8"], "offsets": [1, 8], "itemsize": 24},
]  # fmt: skip
TORCH_TYPES = [
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
    torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64,
]  # fmt: skip
ATOMS = [
    None, True, False, 0, 255, 256, -1, 2**31, -(2**63), 2**64, -(10**40), 0.5, np.inf, 1 - 2j,
    "", "é/名\0", "\udc80", "x" * 300, b"", b"\xff\0", bytearray(b"\x80"), {1, "a"}, frozenset([2]),
    np.float32(1.5), np.int64(-3), np.bool_(True), np.str_("ab"), np.str_(""), np.dtype("f2"),
    np.datetime64("2020-02-02"),
]  # fmt: skip


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_shape(rng):
    return tuple(int(pick(rng, [0, 1, 1, 2, 2, 3, 3, 5, 5])) for _ in range(rng.integers(4)))


def random_array(rng, dtypes=NUMBERS + OTHERS):
    dtype, shape = np.dtype(pick(rng, dtypes)), random_shape(rng)
    array = np.zeros(shape, dtype)
    if dtype.kind in "bU" or dtype.char == "g":
        array[...] = rng.integers(0, 2 if dtype.kind == "b" else 99, shape)
    else:
        array.reshape(-1).view("u1")[:] = rng.integers(0, 256, array.nbytes)
    array = array.transpose(rng.permutation(array.ndim))
    return array[::2] if array.ndim and rng.random() < 0.2 else array


def random_tensor(rng):
    shape = random_shape(rng)
    base = torch.from_numpy(rng.integers(0, 99, 300)).to(pick(rng, TORCH_TYPES))
    strides = [int(rng.integers(0, 12)) for _ in shape]
    return base.as_strided(shape, strides, int(rng.integers(0, 50)))


def random_tree(rng, leaf, depth=3, made=None):
    """Some of its parts occur twice."""
    made = [] if made is None else made
    kind = rng.integers(0 if depth else 4, 8)
    if kind == 7:
        return pick(rng, made or ATOMS)
    if kind > 3:
        tree = pick(rng, ATOMS) if kind == 4 else leaf(rng)
    else:
        items = [random_tree(rng, leaf, depth - 1, made) for _ in range(rng.integers(5))]
        keys = [pick(rng, [f"k{i}", f"/a/{i}", i, (i, "t")]) for i in range(len(items))]
        container = [list, tuple, dict, collections.OrderedDict][kind]
        tree = container(items if kind < 2 else zip(keys, items, strict=True))
    made.append(tree)
    return tree


def motion(rng, frames):
    """One dict per frame, with rotations in both memory orders."""
    return {
        "n_frames": frames,
        "name": "clip",
        "motion": [
            {
                "scale": rng.random((1, 1), "f4"),
                "R": np.array(rng.random((1, 3, 3), "f4"), order="CF"[frame % 2]),
                "exp": rng.random((1, 21, 3), "f4"),
            }
            for frame in range(frames)
        ],
        "eyes": [rng.random((1, 2), "f4") for _ in range(frames)],
        "lips": [],
    }


def as_numpy_major(content, major):
    """A pickle as that NumPy writes it: they differ in the name of one package."""
    old, new = (b"numpy._core.", b"numpy.core.")[:: 1 if major == 1 else -1]
    opcodes = list(pickletools.genops(content))
    ends = [position for _, _, position in opcodes[1:]] + [len(content)]
    result = io.BytesIO()
    for (opcode, _, start), end in zip(opcodes, ends, strict=True):
        part = content[start:end]
        if opcode.name == "GLOBAL":
            part = part.replace(old, new)
        elif opcode.name == "SHORT_BINUNICODE":
            text = part[2:].replace(old, new)
            part = pickle.SHORT_BINUNICODE + bytes([len(text)]) + text
        result.write(b"" if opcode.name == "FRAME" else part)
    return result.getvalue()


def elements(array):
    """Its bytes in C order, without padding, which copies need not keep."""
    if array.dtype.names:
        return [elements(array[name]) for name in array.dtype.names]
    return array.tolist() if array.dtype.char == "g" else array.tobytes()


def assert_same(actual, expected, twins=None):
    """In type, value, order, writability, and in which parts are one object."""
    twins = {} if twins is None else twins
    assert type(actual) is type(expected)
    if isinstance(expected, (list, dict, np.ndarray, torch.Tensor)):
        assert twins.setdefault(id(expected), (actual, expected))[0] is actual

    if isinstance(expected, torch.Tensor):
        for name in "dtype", "shape", "device", "requires_grad":
            assert getattr(actual, name) == getattr(expected, name)
        assert actual.stride() == expected.stride()
        assert actual.storage_offset() == expected.storage_offset()
        assert actual.is_meta or actual.tolist() == expected.tolist()
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        for flag in "C", "F", "W", "A":
            assert actual.flags[flag] == expected.flags[flag], flag
        if expected.dtype == object:
            assert_same(actual.tolist(), expected.tolist(), twins)
        else:
            assert elements(actual) == elements(expected)
    elif isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()), twins)
        assert getattr(actual, "__dict__", None) == getattr(expected, "__dict__", None)
    elif isinstance(expected, (list, tuple)):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, twins)
    else:
        assert actual == expected


def pickled(path, value, protocol=4):
    path.write_bytes(pickle.dumps(value, protocol))
    return path


def assert_holds(path, key, expected):
    actual, expected = np.asarray(fc.open(path, key)), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert elements(actual) == elements(expected)
