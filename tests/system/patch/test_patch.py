"""patch() in this process."""

import contextlib
import gzip
import json
import mmap
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import featurecache as fc
import samples
from featurecache._patch.loads import _Outage
from featurecache._patch.report import Report
from featurecache._patch.shared import state
from samples import assert_same


@pytest.fixture
def patched(daemon, data, scratch, monkeypatch):
    """`with patched() as counts` patches, and in the end fills `counts` by outcome."""

    @contextlib.contextmanager
    def patch(*paths, **options):
        counts, report = {}, scratch / "report"
        report.write_text("")
        monkeypatch.setattr(state, "report", Report(str(report)))
        fc.patch(*paths, **options)
        try:
            yield counts
        finally:
            fc.unpatch()
        for line in map(json.loads, report.read_text().splitlines()):
            counts[line.get("reason", "served")] = line.get("served") or line["passed"]

    return patch


@pytest.fixture
def files(data):
    rng = np.random.default_rng(5)
    tensors = {"b": torch.randn(4, 3), "a": torch.arange(5), "c": torch.ones(2).half()}
    np.save(data / "a.npy", rng.random((50, 4)))
    np.save(data / "large.npy", rng.random((500, 400)))
    np.save(data / "fortran.npy", rng.random((3, 4)).T)
    np.save(data / "objects.npy", {"a": np.ones(2)})
    np.savez(data / "a.npz", x=np.arange(4), y=np.eye(2), objects={"a": 1})
    (data / "a.pkl").write_bytes(pickle.dumps(samples.motion(rng, 9)) + pickle.dumps("second"))
    (data / "frozen.pkl").write_bytes(pickle.dumps(np.frombuffer(b"abcd", "u1"), 5))
    (data / "tensors.pkl").write_bytes(pickle.dumps(tensors))
    (data / "code.pkl").write_bytes(pickle.dumps([np.ones(1), range(3)]))
    (data / "a.gz").write_bytes(gzip.compress(pickle.dumps([1])))
    (data / "a.bin").write_bytes(bytes(range(240)))
    (data / "cut.npy").write_bytes((data / "a.npy").read_bytes()[:-1])
    torch.save(tensors, data / "a.pt")
    torch.save(tensors, data / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"a": np.ones(2)}, data / "numpy.pt")
    safetensors.torch.save_file(tensors, data / "a.safetensors")
    return data


def from_file(load, name, opener=open, **options):
    with opener(name, "rb") as file:
        return load(file, **options), file.tell(), file.read()


def described(mapped):
    return mapped, mapped[1:], mapped.filename, mapped.offset, mapped.mode


def used(npz):
    with npz:
        shown = repr(npz).replace(hex(id(npz)), "")
        answers = npz.files, shown, len(npz), "x" in npz, npz["x.npy"], npz.f.y, npz.get("z")
        names, stream = npz.zip.namelist(), npz.zip.fp
    return type(npz), answers, names, stream.closed


SERVED = [
    lambda: np.load("a.npy"),
    lambda: np.load(file=os.path.abspath("large.npy")),
    lambda: np.load("./fortran.npy", None, True),
    lambda: from_file(np.load, "a.npy"),
    lambda: from_file(np.load, "objects.npy", allow_pickle=True),
    lambda: np.load("a.pkl", allow_pickle=True),
    lambda: described(np.load("a.npy", mmap_mode="r")),
    lambda: described(np.load("fortran.npy", mmap_mode="r")),
    lambda: described(np.memmap("a.bin", mode="r")),
    lambda: described(np.memmap("a.bin", "u2", "r", 16, (4, 5), "F")),
    lambda: used(np.load("a.npz")),
    lambda: dict(np.load("a.npz", allow_pickle=True)),
    lambda: from_file(pickle.load, "a.pkl"),
    lambda: from_file(pickle.load, "frozen.pkl", encoding="latin1"),
    lambda: from_file(pickle.load, "tensors.pkl"),
    lambda: torch.load("a.pt"),
    lambda: torch.load("a.pt", "meta", weights_only=True),
    lambda: torch.load("legacy.pt", map_location=lambda storage, _: storage),
    lambda: torch.load("numpy.pt", weights_only=False),
    lambda: from_file(torch.load, "a.pt"),
    lambda: from_file(torch.load, "legacy.pt"),
    lambda: safetensors.numpy.load_file("a.safetensors"),
    lambda: safetensors.torch.load_file("a.safetensors"),
]


def test_served_results_are_the_originals(patched, files, monkeypatch):
    monkeypatch.chdir(files)
    expected = [call() for call in SERVED]
    with patched(files) as counts:
        for call, result in zip(SERVED, expected, strict=True):
            assert_same(call(), result)
    assert counts == {"served": len(SERVED)}


PASSED = [
    lambda: np.load("objects.npy"),
    lambda: np.load("objects.npy", "r", True),
    lambda: np.load("a.pkl"),
    lambda: np.load("cut.npy"),
    lambda: np.load("missing.npy"),
    lambda: np.load("."),
    lambda: np.load("a.npy", encoding="utf-8"),
    lambda: np.load("a.npy", max_header_size=5),
    lambda: np.load("a.npy", mmap_mode="c"),
    lambda: np.load("a.npy", no_such_option=1),
    lambda: np.memmap("a.bin", "u2", "r", 1),
    lambda: np.memmap("a.bin", "u2", "r", shape=999),
    lambda: np.memmap("a.bin", "u2", "r", shape=-1),
    lambda: from_file(pickle.load, "code.pkl"),
    lambda: from_file(pickle.load, "legacy.pt"),
    lambda: from_file(pickle.load, "a.gz", gzip.open),
    lambda: pickle.load("a.pkl"),
    lambda: torch.load("numpy.pt", weights_only=True),
    lambda: torch.load("a.pt", "no such device"),
    lambda: torch.load("legacy.pt", mmap=True),
    lambda: torch.load("a.npz"),
    lambda: safetensors.numpy.load_file("a.pt"),
]


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


def test_everything_else_is_left_to_the_original(patched, files, monkeypatch):
    monkeypatch.chdir(files)
    expected = [outcome(call) for call in PASSED]
    with patched(files) as counts:
        for call, result in zip(PASSED, expected, strict=True):
            assert_same(outcome(call), result)
    assert "served" not in counts


def test_an_npz_refuses_as_the_original_does(patched, files):
    def refusals():
        with np.load(files / "a.npz") as npz:
            refused = [outcome(lambda key=key: npz[key]) for key in ("objects", "z")]
        return refused, outcome(lambda: npz["x"])

    expected = refusals()
    with patched(files) as counts:
        assert refusals() == expected
    assert counts == {"served": 1}


def test_a_damaged_npz_fails_as_the_original_does(patched, data):
    np.savez(data / "a.npz", x=np.zeros(100_000))
    with open(data / "a.npz", "r+b") as file:
        file.seek(400_000)
        file.write(b"!")
    with patched(data), np.load(data / "a.npz") as npz:
        assert outcome(lambda: npz["x"])[0] is zipfile.BadZipFile


def test_unpatch_restores_the_originals_and_results_live_on(patched, files):
    def functions():
        return np.load, np.memmap.__new__, pickle.load, torch.load, safetensors.torch.load_file

    originals = functions()
    with patched(files):
        fc.patch(files)
        assert not set(functions()) & set(originals)
        assert pickle.loads(pickle.dumps(functions()[::2])) == functions()[::2]
        npz = np.load(files / "a.npz")
    assert functions() == originals
    assert npz["x"].tolist() == [0, 1, 2, 3]


def test_70000_maps_can_be_held_at_once(patched, files):
    path = str(files / "large.npy")
    expected = np.load(path)[7, 7]
    with patched(files) as counts:
        held = [np.load(path, mmap_mode="r") for _ in range(70_000)]
    assert counts == {"served": len(held)}
    assert held[0][7, 7] == held[-1][7, 7] == expected


def test_only_files_under_the_paths_are_served(patched, data, scratch):
    for directory in data / "in", data / "in2":
        directory.mkdir()
        np.save(directory / "a.npy", [1])
    (scratch / "link").symlink_to(data / "in")
    with patched(data / "in") as counts:
        for directory in data / "in", data / "in2", data / "in/../in2":
            assert np.load(directory / "a.npy") == 1
    assert counts == {"served": 1, "outside the cached paths": 2}


def test_a_second_call_adds_a_file_whose_directory_was_outside(daemon, files):
    def is_served(name):
        return type(np.load(f"{files}/{name}", mmap_mode="r").base) is not mmap.mmap

    try:
        fc.patch(files / "elsewhere" / "deeper")
        assert not is_served("a.npy") and not is_served("a.npy")
        fc.patch(files / "a.npy")
        assert not is_served("large.npy") and is_served("a.npy")
    finally:
        fc.unpatch()


def test_by_default_warmed_datasets_are_served(patched, data):
    for name in "warm", "cold":
        (data / name).mkdir()
        np.save(data / name / "a.npy", [1])
    fc.warm(data / "warm")
    with patched() as counts:
        assert np.load(data / "warm/a.npy") == np.load(data / "cold/a.npy") == 1
    assert counts == {"served": 1, "outside the cached paths": 1}


def test_a_process_reads_back_what_it_wrote(patched, data):
    (data / "dir").mkdir()
    (data / "new").mkdir()
    for name in "a", "b", "c", "gone", "dir/a":
        np.save(data / name, 1)
    np.save(data / "new/a", 2)
    np.save(data / "next", 2)
    (data / "link.npy").symlink_to("c.npy")
    torch.save(1, data / "a.pt")
    safetensors.numpy.save_file({"a": np.array(1)}, data / "a.st")

    def read():
        arrays = [np.load(data / f"{name}.npy") for name in ("a", "b", "link", "dir/a")]
        return {*map(int, arrays), torch.load(data / "a.pt")} | {
            int(safetensors.numpy.load_file(data / "a.st")["a"])
        }

    with patched(data) as counts:
        assert read() == {int(np.load(data / "gone.npy"))} == {1}
        np.save(data / "a", 2)
        os.replace(data / "next.npy", data / "b.npy")
        np.save(data / "c", 2)
        os.rename(data / "dir", data / "old")
        os.rename(data / "new", data / "dir")
        torch.save(2, data / "a.pt")
        safetensors.numpy.save_file({"a": np.array(2)}, data / "a.st")
        os.remove(data / "gone.npy")
        assert read() == {2}
        with pytest.raises(FileNotFoundError):
            np.load(data / "gone.npy")
    assert counts == {"served": 13, "the cache raised FileNotFoundError": 1}


def test_a_file_is_served_once_it_is_closed(patched, data):
    path = data / "a.npy"
    with patched(data) as counts:
        written = np.lib.format.open_memmap(path, "w+", "i8", (4,))
        for value in range(3):
            written[:] = value
            assert np.load(path).tolist() == [value] * 4
        del written
        assert np.load(path).tolist() == [2] * 4
    assert (counts["served"], counts["this job has it open for writing"]) == (1, 3)


def test_quick_rewrites_of_one_size_are_each_read_back(patched, data):
    with patched(data) as counts:
        for value in range(50):
            np.save(data / "a.npy", value)
            assert np.load(data / "a.npy") == value
    assert counts == {"served": 50}


def test_a_link_through_a_replaced_directory_is_followed(patched, data):
    for name, value in ("current", 1), ("next", 2):
        (data / name).mkdir()
        np.save(data / name / "a.npy", value)
    (data / "link.npy").symlink_to("current/a.npy")
    script = """if True:
        import os, numpy as np, featurecache as fc
        fc.patch(".")
        print(np.load("link.npy"))
        os.rename("current", "old")
        os.rename("next", "current")
        print(np.load("link.npy"))
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=data) == b"1\n2\n"


def test_a_write_of_the_same_name_elsewhere_needs_no_mount(patched, start_daemon, proxy, files):
    start_daemon("--source", f"/not/mounted={proxy.url}")
    with patched("/not/mounted") as counts:
        np.save(files.parent / "a.npy", 1)
        assert np.load("/not/mounted/a.npy").shape == (50, 4)
    assert counts == {"served": 1}


def test_a_memmap_rests_on_an_mmap_as_joblib_expects(patched, files):
    def bases():
        mapped = np.load(files / "a.npy", mmap_mode="r")
        views = mapped[1:], np.asarray(mapped)
        return isinstance(mapped.base, mmap.mmap), [view.base is mapped for view in views]

    expected = bases()
    with patched(files) as counts:
        assert bases() == expected == (True, [True, True])
    assert counts == {"served": 1}


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_functions_that_were_bound_before_can_be_pickled(patched, files, protocol):
    bound = np.load, pickle.load, torch.load, torch.save, safetensors.torch.load_file
    names = [f"{function.__module__}.{function.__name__}" for function in bound]
    with patched(files):
        pickled = pickle.dumps(bound, protocol)
        assert pickle.loads(pickled) == bound
    assert b"featurecache._patch_hooks.numpy" in pickled  # as stored pickles have it
    assert [f"{function.__module__}.{function.__name__}" for function in bound] == names
    script = """if True:
        import pickle, sys
        print(*(f"{f.__module__}.{f.__name__}" for f in pickle.load(sys.stdin.buffer)))
    """
    output = subprocess.check_output([sys.executable, "-c", script], input=pickled)
    assert output.decode().split() == names


def test_warnings_are_the_originals_and_name_the_caller(patched, files):
    old = (files / "a.npy").read_bytes().replace(b"(50, 4), }  ", b"(50L, 4L), }")
    (files / "python2.npy").write_bytes(old)
    with zipfile.ZipFile(files / "python2.npz", "w") as archive:
        archive.writestr("x.npy", old)
    # As NumPy 1 and Python 2 wrote them.
    numpy1 = pickle.dumps(np.ones(2), 0).replace(b"numpy._core", b"numpy.core")
    (files / "python2.pkl").write_bytes(numpy1.replace(b"I00\nI01\n", b"I0\nI1\n"))

    def warned():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            np.load(files / "python2.npy")
            np.load(files / "python2.npy", mmap_mode="r")
            dict(np.load(files / "python2.npz"))
            from_file(pickle.load, files / "python2.pkl")
        return [(each.category, str(each.message), each.filename, each.lineno) for each in caught]

    expected = warned()
    with patched(files):
        assert warned() == expected and len(expected) >= 3


def test_writing_beside_a_file_leaves_it_served(patched, files):
    with patched(files) as counts:
        with tempfile.TemporaryFile(dir=files), tempfile.NamedTemporaryFile(dir=files):
            np.save(files / "other.npy", 1)
        np.load(files / "a.npy")
    assert counts == {"served": 1}


def rewrite_elsewhere(path, content):
    script = "import sys; open(sys.argv[1], 'wb').write(sys.stdin.buffer.read())"
    subprocess.run([sys.executable, "-c", script, path], input=content, check=True)


def test_a_write_through_a_dir_fd_is_read_back(patched, data):
    for name, value in ("written", 1), ("replaced", 1), ("next", 2):
        np.save(data / name, value)
    directory = os.open(data, os.O_RDONLY)
    with patched(data):
        assert np.load(data / "written.npy") == np.load(data / "replaced.npy") == 1
        with open(os.open("written.npy", os.O_WRONLY, dir_fd=directory), "wb") as file:
            np.save(file, 2)
        os.replace("next.npy", "replaced.npy", src_dir_fd=directory, dst_dir_fd=directory)
        assert np.load(data / "written.npy") == np.load(data / "replaced.npy") == 2
    os.close(directory)


def test_check_sees_what_another_process_wrote(patched, files):
    with patched(files, check=True) as counts:
        assert np.load(files / "a.npy").shape == (50, 4)
        rewrite_elsewhere(files / "a.npy", (files / "fortran.npy").read_bytes())
        assert np.load(files / "a.npy").shape == (4, 3)
    assert counts == {"served": 2}


def test_an_open_file_gives_its_own_version(patched, files):
    with patched(files):
        from_file(pickle.load, files / "a.pkl")
        rewrite_elsewhere(files / "a.pkl", pickle.dumps("new"))
        assert from_file(pickle.load, files / "a.pkl")[0] == "new"


def test_a_refusal_is_remembered(patched, daemon, files):
    with patched(files) as counts:
        from_file(pickle.load, files / "code.pkl")
        fetched = daemon.status()["source_bytes"]
        for _ in range(20):
            assert from_file(pickle.load, files / "code.pkl")[0][1] == range(3)
        assert daemon.status()["source_bytes"] == fetched
        rewrite_elsewhere(files / "code.pkl", pickle.dumps("data"))
        fc.refresh(files)
        assert from_file(pickle.load, files / "code.pkl")[0] == "data"
    assert counts == {"its content needs the original": 21, "served": 1}


def test_while_the_daemon_is_away_the_originals_are_called(patched, daemon, files):
    expected = np.load(files / "a.npy")
    with patched(files) as counts:
        np.load(files / "a.npy")
        daemon.kill()
        assert_same(np.load(files / "a.npy"), expected)
        assert np.load(files / "large.npy").shape == (500, 400)
        daemon.start()
        assert_same(np.load(files / "a.npy"), expected)
    assert counts == {"served": 2, "the daemon or the source is away": 2}


def test_a_frozen_daemon_is_away_too(patched, daemon, files, monkeypatch):
    monkeypatch.setattr(_Outage, "until", 0.0)  # so that the pause ends with the test
    with patched(files) as counts:
        np.load(files / "a.npy")
        daemon.process.send_signal(signal.SIGSTOP)
        for _ in range(100):
            assert np.load(files / "large.npy").shape == (500, 400)
    assert counts == {"served": 1, "the daemon or the source is away": 100}
