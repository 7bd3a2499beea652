"""Which changes give a decoder new results, and which do not. No daemon is needed."""

import functools
import importlib
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import featurecache as fc

HELPERS = """
import dataclasses, enum, functools
SCALE = 2
UNUSED = 1
NAMES = {"a", "b", "c", "d"}

def scale(x, factor=3):
    return x * SCALE * factor if x not in NAMES else scale(x)

def unused():
    return 1

@functools.cache
def cached():
    return 4

class Mode(enum.Enum):
    FAST = 5

class Base:
    def inherited(self):
        return 6

@dataclasses.dataclass
class Config(Base):
    hop: int = 7

    @property
    def size(self):
        return 8

    @staticmethod
    def static():
        return 9

CONFIG = Config()
ORDER = {"x": 0, "y": 0}

class Repeat:
    def __init__(self, times, function):
        self.times = times
        functools.update_wrapper(self, function)

    def __call__(self):
        return [self.__wrapped__()] * self.times

@functools.partial(Repeat, 13)
def late():
    return 10
"""

DECODER = """
import numpy as np, torch
import helpers_of_test as helpers
from helpers_of_test import CONFIG, Mode

def make(offset):
    @torch.no_grad()
    def read(file):
        from helpers_of_test import late
        rows = [helpers.scale(x) + offset + 11 for x in np.load(file)]
        return rows, helpers.cached(), CONFIG.size, Mode.FAST, helpers.ORDER, late()
    return read

read = make(12)
"""


@pytest.fixture
def identity(scratch, monkeypatch):
    """identity(old, new) is that of the decoder above, with `old` replaced in its two files."""
    monkeypatch.syspath_prepend(scratch)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    modules = {"helpers_of_test": HELPERS, "decoder_of_test": DECODER}

    def identity(old="", new=""):
        assert old in HELPERS + DECODER
        for name, text in modules.items():
            (scratch / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return fc.Decoder(importlib.import_module("decoder_of_test").read)

    return identity


def test_an_edit_to_anything_that_it_uses_is_another_decoder(identity):
    edits = [
        ("SCALE = 2", "SCALE = 2.0"),
        ("factor=3", "factor=0"),
        ("x * SCALE", "x + SCALE"),
        ('"d"', '"e"'),
        ("return 4", "return 0"),
        ("FAST = 5", "FAST = 0"),
        ("return 6", "return 0"),
        ("= 7", "= 0"),
        ("Config()", "Config(1)"),
        ("return 8", "return 0"),
        ("return 9", "return 0"),
        ('{"x": 0, "y": 0}', '{"y": 0, "x": 0}'),
        ("return 10", "return 0"),
        ("Repeat, 13", "Repeat, 0"),
        ("+ 11", "+ 0"),
        ("make(12)", "make(0)"),
        ("np.load", "np.loadtxt"),
        ("no_grad", "enable_grad"),
    ]
    assert len({identity(), *(identity(*edit) for edit in edits)}) == len(edits) + 1


def test_moving_it_or_editing_what_it_does_not_use_changes_nothing(identity):
    original = identity()
    for edit in [
        ("\ndef ", "\n\n# A comment.\n\ndef "),
        ("        rows =", "\n        # A comment.\n        rows ="),
        ("UNUSED = 1", "UNUSED = 2"),
        ("return 1\n", "return 2\n"),
    ]:
        assert identity(*edit) == original


def test_every_process_agrees(identity, scratch):
    script = "import decoder_of_test, featurecache as fc; print(fc.Decoder(decoder_of_test.read))"
    expected = f"{identity()}\n"
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    for _ in ("from the source", "from the bytecode"):
        found = subprocess.check_output(
            [sys.executable, "-c", script], cwd=scratch, env=environment
        )
        assert found.decode() == expected


def project(by, file):
    return by(file) if callable(by) else np.load(file) @ by


def test_bound_arrays_and_modules_count_by_value():
    def of(value, **options):
        return fc.Decoder(functools.partial(project, value), **options)

    def network(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Dropout())

    matrix = np.arange(6.0).reshape(2, 3)
    for options in ({}, {"version": 1}):
        assert of(matrix, **options) == of(np.asfortranarray(matrix), **options)
        assert of(network(0), **options) == of(network(0), **options)
        values = [matrix, matrix + 1, matrix.reshape(3, 2), matrix.view("i8"), torch.tensor(matrix)]
        values += [network(0), network(1), network(0).eval(), network(0).bfloat16()]
        assert len({of(value, **options) for value in values}) == len(values)


def test_identity_is_fixed_when_it_is_made_and_hashed_once():
    class Counted:
        reductions = iter(range(99))

        def __reduce__(self):
            return list, ([next(self.reductions)],)

    shared = fc.Decoder(functools.partial(project, Counted()))
    parts = [fc.Decoder(functools.partial(shared, name=name)) for name in "abca"]
    assert len(set(parts)) == 3
    assert {part.name for part in parts} == {"project"}
    assert next(Counted.reductions) == 1


def test_what_cannot_be_hashed_asks_for_a_version():
    lock = threading.Lock()

    def locked(file, step=1):
        with lock:
            return np.load(file)[::step]

    def dynamic(file):
        return importlib.import_module("numpy").load(file)

    for function in (locked, dynamic, lambda file: eval("np.load")(file)):
        with pytest.raises(TypeError, match="version="):
            fc.Decoder(function)
    decoders = [
        fc.Decoder(locked, version=1),
        fc.Decoder(locked, version=2),
        fc.Decoder(dynamic, version=1),
        fc.Decoder(functools.partial(locked, step=2), version=1),
    ]
    assert len(set(decoders)) == 4
    with pytest.raises(TypeError, match="bound arguments"):
        fc.Decoder(functools.partial(project, lock), version=1)


def test_patch_changes_no_identity(data):
    """Under `featurectl run`, these names are wrappers."""

    def decoders():
        loaders = np.load, pickle.load, torch.load
        return [fc.Decoder(fn) for load in loaders for fn in (load, functools.partial(call, load))]

    def call(load, file):
        return load(file)

    before = decoders()
    fc.patch(data)
    try:
        assert decoders() == before
    finally:
        fc.unpatch()
    assert len(set(before)) == 6
