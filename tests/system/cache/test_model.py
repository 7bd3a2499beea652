"""Random operations against a model of what each read may return and what must stay pinned."""

import contextlib
import errno
import random

import numpy as np
import pytest
from seeded_files import MIB, save

import featurecache as fc
from rig.daemon import eventually

CAPACITY = 12 * MIB
SIZES = [1 << 10, 20 << 10, 200 << 10, 700 << 10, 2 * MIB]


class Model:
    def __init__(self, data, seed):
        self.random = random.Random(seed)
        self.paths = [data / folder / f"{i}.npy" for folder in "abcd" for i in range(10)]
        # Oldest first: the versions that a read may still return.
        self.versions = {path: [] for path in self.paths}
        self.pinned = set()
        self.views = []
        for path in self.paths:
            self.rewrite(path)

    def target(self):
        path = self.random.choice(self.paths)
        return self.random.choice([path, path.parent])

    def under(self, target):
        return {path for path in self.paths if target in (path, path.parent)}

    def rewrite(self, path=None):
        path = path or self.random.choice(sorted(set(self.paths) - self.pinned))
        array = save(path, self.random.getrandbits(32), self.random.choice(SIZES))
        self.versions[path].append(array)

    def forget_old(self, target):
        for path in self.under(target):
            del self.versions[path][:-1]

    def read(self):
        path = self.random.choice(self.paths)
        rows = self.random.choice([slice(None), slice(0, 1), slice(-7, None)])
        view = fc.open(path)[rows]
        matches = [i for i, v in enumerate(self.versions[path]) if np.array_equal(view, v[rows])]
        assert matches, f"{path} is no version that it could be"
        del self.versions[path][: matches[0]]
        self.views = [*self.views[-2:], (view, view.copy())]

    @contextlib.contextmanager
    def may_not_fit(self):
        try:
            yield
        except OSError as error:
            assert error.errno == errno.ENOSPC

    def warm(self):
        target = self.target()
        with self.may_not_fit():
            fc.warm(target)
        self.forget_old(target)

    def pin(self):
        target = self.target()
        self.views.clear()
        try:
            fc.pin(target)
            self.pinned |= self.under(target)
        except OSError as error:
            assert error.errno == errno.ENOSPC
            self.unpin(target)

    def unpin(self, target=None):
        target = target or self.target()
        fc.unpin(target)
        self.pinned -= self.under(target)

    def evict(self):
        target, force = self.target(), self.random.random() < 0.5
        self.views.clear()
        if self.pinned & self.under(target) and not force:
            with pytest.raises(OSError, match="pinned"):
                fc.evict(target)
        else:
            fc.evict(target, force=force)
            self.pinned -= self.under(target)
            self.forget_old(target)

    def refresh(self):
        target = self.target()
        fc.refresh(target)
        self.forget_old(target)

    def check(self):
        assert fc.status()["memory"]["used"] <= CAPACITY
        assert all(np.array_equal(view, copy) for view, copy in self.views)

    def pins_are_resident(self):
        size = sum(path.stat().st_size for path in self.pinned)
        return fc.status()["memory"]["pinned"] == size


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.sanitized), 2])
def test_random_operations_agree_with_the_model(start_daemon, data, seed):
    start_daemon("--source", data, "--capacity", CAPACITY, "--revalidate", "0.5")
    model = Model(data, seed)
    steps = [model.warm, model.pin, model.unpin, model.evict, model.refresh]
    for step in model.random.choices(steps + [model.rewrite] * 2 + [model.read] * 6, k=300):
        step()
        model.check()
        if step in (model.pin, model.evict):
            eventually(model.pins_are_resident)

    model.views.clear()
    fc.evict(all=True, force=True)
    eventually(lambda: fc.status()["memory"]["used"] == 0)
    status = fc.status()
    assert (status["memory"]["held"], status["files"], status["datasets"]) == (0, 0, [])
