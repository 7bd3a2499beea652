"""Results of decoders, made and read through `_core`, with no decoder above it."""

import hashlib
import pickle

import numpy as np

from featurecache import _core
from rig.client import noise
from rig.workload import backdate


def tag(name="read", code="first"):
    return f"{name}:{hashlib.sha256(code.encode()).hexdigest()[:32]}"


TAG = tag()


def put(path, content=b"a format that only the decoder knows"):
    aside = path.with_name(f".{path.name}")
    aside.parent.mkdir(exist_ok=True)
    aside.write_bytes(content)
    return backdate(aside).rename(path)


def version_of(path):
    return _core.File(path, _core.NO_FILL).version


def encoded(array):
    return pickle.dumps(array, 5)


def rows(seed, count=100):
    return noise(seed, (count, 64), "f4")


def array_in(file):
    dtype, _, shape, strides, offset, in_table = file.layout(None)
    return np.ndarray(shape, dtype, file.buffer(in_table), offset, strides)


def read(path, tag=TAG):
    return array_in(_core.File((path, tag))).copy()


def store(path, array, tag=TAG):
    with _core.Claim((path, tag), True) as claim:
        assert claim.state == "granted"
        return array_in(claim.store(version_of(path), encoded(array))).copy()


def state(path, tag=TAG):
    with _core.Claim((path, tag), False) as claim:
        return claim.state


def exists(path, tag=TAG):
    try:
        _core.File((path, tag))
    except _core.NotDecoded:
        return False
    return True


def results_in(status):
    return [dataset for dataset in status["datasets"] if dataset["results"]]
