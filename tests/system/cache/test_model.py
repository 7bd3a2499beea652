"""Random operations against a model of what each read may return and what must stay pinned."""

import contextlib
import errno
import os
import pickle
import random

import numpy as np
import pytest
from seeded_files import MIB, ROW, memory, read

import featurecache as fc
from rig.daemon import eventually
from rig.users import User
from rig.workload import backdate

CAPACITY = 12 * MIB
MEMORY_LIMIT = 128 * MIB
SIZES = [1 << 10, 20 << 10, 200 << 10, 700 << 10, 2 * MIB]
GUEST = User(61001)
NFS3ERR_JUKEBOX = 10008

# Each folder's files. A pickle or a compressed archive cannot be read by rows.
LAYOUTS = {
    "flat": "{}.npy",
    "nested": "clip{}/rows.npy",
    "deep": "down/" * 30 + "{}.npy",
    "pickled": "{}.pkl",
    "zipped": "{}.npz",
}


def write(path, array, mode):
    draft = path.with_name(f".{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pkl":
        draft.write_bytes(pickle.dumps(array))
    else:
        (np.save if path.suffix == ".npy" else np.savez_compressed)(draft, array)
    draft.chmod(mode)
    backdate(draft)
    draft.rename(path)


def read_each(paths):
    """None stands for a file that may not be read."""
    results = dict.fromkeys(paths)
    for path in paths:
        with contextlib.suppress(PermissionError):
            results[path] = read(path)
    return results


class Model:
    def __init__(self, data, seed, daemon, private=()):
        self.random = random.Random(seed)
        self.daemon = daemon
        self.private = private  # the names of the files that only their owner may read
        self.folders = [data / folder for folder in LAYOUTS]
        self.paths = [f / LAYOUTS[f.name].format(i) for f in self.folders for i in range(8)]
        # Oldest first: the versions that a read may still return.
        self.versions = {path: [] for path in self.paths}
        self.pinned = set()
        self.views = []
        for path in self.paths:
            self.rewrite(path)

    def target(self):
        return self.random.choice(self.random.choice([self.paths, self.folders]))

    def under(self, target):
        return {path for path in self.paths if path.is_relative_to(target)}

    def rewrite(self, path=None):
        """A pinned file keeps its size, so that the pin still fits."""
        path = path or self.random.choice(sorted(set(self.paths) - self.pinned))
        size = self.versions[path][-1].size if path in self.pinned else self.random.choice(SIZES)
        generator = np.random.default_rng(self.random.getrandbits(32))
        self.versions[path].append(generator.integers(0, 256, (size // ROW, ROW), dtype=np.uint8))
        write(path, self.versions[path][-1], 0o600 if path.name in self.private else 0o644)

    def append(self):
        """Bytes after a .npy's array make a new version of the file, with the same rows."""
        unpinned = sorted(set(self.paths) - self.pinned)
        path = self.random.choice([path for path in unpinned if path.suffix == ".npy"] or [None])
        if path:
            with path.open("ab") as file:
                file.write(bytes(100))
            self.versions[path].append(self.versions[path][-1])

    def forget_old(self, target):
        for path in self.under(target):
            del self.versions[path][:-1]

    def find_version(self, path, rows, result):
        matches = [i for i, v in enumerate(self.versions[path]) if np.array_equal(result, v[rows])]
        assert matches, f"{path} is no version that it could be"
        return matches[0]

    def take_view(self, path, rows):
        view = fc.open(path, writable=self.random.random() < 0.2)[rows]
        del self.versions[path][: self.find_version(path, rows, view)]
        return view, view.copy()

    def read(self):
        rows = self.random.choice([slice(None), slice(0, 1), slice(-7, None)])
        self.views = [*self.views[-2:], self.take_view(self.random.choice(self.paths), rows)]

    def warm_beside_views(self):
        self.views += [self.take_view(path, slice(1)) for path in sorted(self.under(self.target()))]
        self.warm()

    def read_as_guest(self):
        for path, result in GUEST.run(read_each, sorted(self.under(self.target()))).items():
            assert (result is None) == (path.name in self.private)
            if result is not None:
                self.find_version(path, slice(None), result)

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

    def replace_pinned(self):
        self.views.clear()
        for path in sorted(self.pinned):
            if self.random.random() < 0.4:
                self.rewrite(path)
        fc.refresh()
        for folder in self.folders:
            self.forget_old(folder)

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

    def restart(self):
        self.views.clear()
        self.daemon.stop()
        self.daemon.start()

    def check(self):
        now = fc.status()["memory"]
        assert now["pinned"] + now["held"] <= now["used"] <= CAPACITY
        assert now["dead"] <= now["used"]
        assert all(np.array_equal(view, copy) for view, copy in self.views)

    def pins_are_resident(self):
        size = sum(path.stat().st_size for path in self.pinned)
        return fc.status()["memory"]["pinned"] == size

    def run(self, *more_steps):
        pinning = [self.pin, self.evict, self.replace_pinned, self.restart]
        others = [
            self.warm,
            self.warm_beside_views,
            self.unpin,
            self.refresh,
            self.append,
            *more_steps,
        ]
        steps = [*pinning, *others, self.pin, *[self.rewrite] * 3, *[self.read] * 10]
        for step in self.random.choices(steps, k=120):
            step()
            self.check()
            if step in pinning:
                eventually(self.pins_are_resident)

        self.views.clear()
        fc.evict(all=True, force=True)
        eventually(lambda: memory(self.daemon)["used"] == 0)
        status = fc.status()
        assert (status["memory"]["held"], status["memory"]["dead"]) == (0, 0)
        assert (status["files"], status["datasets"]) == (0, [])


@pytest.fixture
def flags(tmpfs):
    return "--capacity", CAPACITY, "--revalidate", "0.5", "--arena-dir", tmpfs


@pytest.mark.sanitized
def test_random_operations_agree_with_the_model(flags, start_daemon, data):
    Model(data, 0, start_daemon("--source", data, *flags)).run()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become other users")
def test_the_model_holds_for_two_users_under_a_memory_limit(cgroup, flags, start_daemon, data):
    confine = cgroup(MEMORY_LIMIT).enter
    daemon = start_daemon("--source", data, *flags, "--reserve", "32M", preexec_fn=confine)
    model = Model(data, 1, daemon, private=("0.npy", "3.pkl"))
    model.run(model.read_as_guest)
    assert "PINNED" not in daemon.log.read_text()


def test_the_model_holds_with_deferred_replies_and_equal_file_ids(proxy, flags, start_daemon, data):
    def defer_a_reply():
        proxy.fail(NFS3ERR_JUKEBOX)

    proxy.collide()
    Model(data, 2, start_daemon("--source", f"{data}={proxy.url}", *flags)).run(defer_a_reply)
    assert proxy.faults
