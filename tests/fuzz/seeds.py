"""Writes small files of every format, for the fuzzers to start from: seeds.py DIRECTORY."""

import argparse
import collections
import datetime
import io
import json
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

RECORD = np.dtype([(("title", "é'"), "<i2", (2,)), ("b", [("c", ">f4"), ("d", "M8[10ms]")])])
PADDED = np.dtype([("a", "u1"), ("b", "f8")], align=True)
ARRAYS = {
    "half": np.arange(6, dtype="f2").reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3)),
    "permuted": np.arange(8, dtype="u1").reshape(2, 2, 2).transpose(1, 0, 2),
    "record": np.zeros(1, RECORD),
    "padded": np.zeros(1, PADDED),
    "text": np.array(["a", "bc"]),
    "nested": np.zeros(1, [((7, "a\0"), ("u1", 2), 2), ("b", [])]),
    "sizeless": np.zeros(2, "V0"),
    "numbers": np.array([[1, np.float16(2)], [np.complex64(3), np.int8(4)]], object),
    "code": np.array({"a": [1, 2], "b": argparse.Namespace(c=1), "d": np.zeros(1, "u1,O")}),
    "objects": np.array({"a": [1, 2.5], "b": np.array([None, "x"])}),
}
OBJECTS = [
    {"motion": [{"R": np.eye(2, dtype="f4").T, "t": i, "s": np.float64(i)} for i in range(3)]},
    [{"a": (1, 2), "b": [[1j], [True]]}, {"b": [[2], [3]], "a": (3, 4)}],
    collections.OrderedDict({np.int8(-1): 2**70, np.str_("k"): 1, 3: [[1], [2, 3]]}),
    ({1}, frozenset("a"), b"\xff", bytearray(b"b"), b"", None, -(2**40), "é"),
    [collections.defaultdict(list, a=1), collections.Counter("a"), datetime.date(2020, 2, 2)],
    np.zeros(1, PADDED)[["b", "a"]],
    np.rec.array([(1, 2)], "u1,u1"),
    *ARRAYS.values(),
]
PYTHON_2 = [
    b"(dp1\nS'caf\\xe9'\np2\n(i__main__\nOld\n(dbsS'n'\n(lp3\nL5L\naI01\naF-1.5\nas.",
    b"]q\1(U\1\xe9cnumpy.core.multiarray\nscalar\n(cnumpy\ndtype\n(U\2u1K\0K\1tR"
    b"(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tbU\1\xfftR(c__main__\nOld\noe.",
]
BASE = torch.arange(12.0).reshape(3, 4)
TENSORS = [
    {"views": [BASE[0], BASE[1]], "t": BASE.T[1:], "wide": BASE[0].expand(2, 4)},
    torch.nn.Linear(1, 1).state_dict(keep_vars=True),
    (BASE.bfloat16(), BASE.to(torch.uint16), BASE.shape, BASE.dtype, BASE.device, torch.empty(0)),
]


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def save_torch(file, value, as_zip):
    torch.save(value, file, _use_new_zipfile_serialization=as_zip)


def request(kind, body=b""):
    return bytes([kind]) + len(body).to_bytes(2, "little") + body


def decodings(control):
    """Claims a result of the large file and stores it, and then reads it or runs a verb on it."""
    name = b"@/large//n:" + b"0" * 32 + b"\0"
    content = written(np.save, np.arange(3, dtype="u1"))
    claim, release = request(9, struct.pack("=I", 1) + name), request(11)
    store = request(10, b"#" + struct.pack("=QQ", len(content), 0) + name + content)
    yield claim + release + claim + claim
    yield store + store
    for flags in 0, 1, 4, 8, 16:
        yield claim + store + request(3, struct.pack("=II", flags, 1) + name) + claim
    yield from (claim + store + each for each in control)


def conversations():
    """As protocol_fuzz.c frames them. It puts its directory for "@", and a version for "#"."""
    verbs = ["status", "clients", "warm", "wait", "cancel", "unpin", "evict", "refresh", "verify"]
    verbs.append("results")
    options = {
        "name": "n",
        "include": ["*.npy"],
        "shard": [0, 1],
        "pin": True,
        "ttl": 1,
        "all": True,
        "standalone": True,
    }
    control = [
        request(6, json.dumps({"verb": verb, "targets": ["@", "n"], "cwd": "@"} | more).encode())
        for verb in verbs
        for more in ({}, options)
    ]
    opens = [
        request(3, struct.pack("=II", flags, 2) + b"@/small\0@/large\0") for flags in range(32)
    ]
    read = request(4, struct.pack("=Q", 1) + b"#" + struct.pack("=QQQ", 7, 99, 0) + b"@/large\0")
    yield request(1) + opens[0] + request(2, struct.pack("=II", 1, 2)) + read + request(5, b"@\0")
    yield from opens
    yield from decodings(control)
    for name in b"empty", b"small", b"standalone", b"missing":
        path = b"@/" + name + b"\0"
        stat, descriptor = (request(kind, struct.pack("=II", 2, 1) + path) for kind in (7, 8))
        mapped = request(3, struct.pack("=II", 257, 1) + path)
        yield stat + descriptor + mapped + request(2, struct.pack("=64I", *range(64)))
        yield mapped + descriptor + stat
        yield opens[1] + mapped + descriptor
    yield from (control[5] + each for each in control)


def seeds():
    yield from (("protocol", conversation) for conversation in conversations())
    for name, array in ARRAYS.items():
        for version in (1, 0), (3, 0):
            yield "npy", written(np.lib.format.write_array, array, version)
        for save in np.savez, np.savez_compressed:
            yield "npz", written(save, **{name: array, "other": np.ones(2)})
    yield from (("pickle", content) for content in PYTHON_2)
    for protocol in 0, 1, 2, 4, 5:
        for value in OBJECTS + TENSORS[:2]:
            yield "pickle", pickle.dumps(value, protocol)
    for value in TENSORS:
        for as_zip in True, False:
            yield "torch", written(save_torch, value, as_zip)
    tensors = {"a": BASE, "b/c": BASE.bfloat16(), "empty": torch.empty(0, 2)}
    yield "safetensors", safetensors.torch.save(tensors, {"note": "é"})

    zipfile.ZIP64_LIMIT = 1
    yield "npz", written(np.savez, a=np.ones(2), b=np.ones(3))


if __name__ == "__main__":
    for number, (target, content) in enumerate(seeds()):
        directory = Path(sys.argv[1], target)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"seed{number}").write_bytes(content)
