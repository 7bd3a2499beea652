"""Scripts in real styles print the same with and without `featurectl run`."""

import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from rig.build import PROJECT

# Each with the number of its loads that the cache serves.
SCRIPTS = {
    "npz in a with block": (
        1,
        """
        import numpy as np
        with np.load("a.npz") as z:
            print(z.files, type(z), repr(z).split(" at ")[0], [z[name].sum() for name in z.files])
        """,
    ),
    "npz rewritten with another key": (
        2,
        """
        import numpy as np
        old = dict(np.load("a.npz"))
        np.savez("a.npz", extra=[7], **old)
        print(dict(np.load("a.npz")))
        """,
    ),
    "array changed in place": (
        2,
        """
        from numpy import load
        array = load("a.npy")
        array *= 2
        print(array.sum(), load("a.npy").sum())
        """,
    ),
    "two pickles in one file": (
        1,
        """
        from pickle import load
        with open("two.pkl", "rb") as file:
            print(load(file), file.tell(), load(file), file.read())
        """,
    ),
    "memmap larger than the cache": (
        0,
        """
        import numpy as np
        tokens = np.memmap("large.bin", dtype=np.uint16, mode="r")
        for start in range(0, len(tokens), 1_000_003):
            print(type(tokens[start:]), tokens[start : start + 3])
        """,
    ),
    "npz opened before fork": (
        1,
        """
        import os, numpy as np
        z = np.load("a.npz")
        for name in z.files:
            if os.fork() == 0:
                print(z[name], flush=True)
                os._exit(0)
            os.wait()
        """,
    ),
    "checkpoint saved and reloaded, and DataLoader workers": (
        9,
        """
        import numpy as np, torch
        class Clips(torch.utils.data.Dataset):
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return np.load("a.npy", mmap_mode="r")[index : index + 2].copy()
        for step, batch in enumerate(torch.utils.data.DataLoader(Clips(), 2, num_workers=2)):
            torch.save({"step": step, "batch": batch}, "last.pt")
            print(torch.load("last.pt"))
        """,
    ),
    "pool that is terminated": (
        8,
        """
        import multiprocessing, numpy as np
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print([array[-1] for array in pool.map(np.load, ["a.npy"] * 8)])
        """,
    ),
}


@pytest.fixture
def files(data):
    np.save(data / "a.npy", np.arange(200_000))
    np.savez(data / "a.npz", x=np.arange(4), y=np.eye(2))
    (data / "two.pkl").write_bytes(pickle.dumps({"a": np.ones(2)}) + pickle.dumps([2]))
    (data / "plain.pkl").write_bytes(pickle.dumps({"a": 1}))
    return data


def python(script, *flags):
    return [sys.executable, *flags, "-c", textwrap.dedent(script)]


@pytest.mark.parametrize("name", SCRIPTS)
def test_output_is_unchanged(start_daemon, files, scratch, name):
    served, script = SCRIPTS[name]
    daemon = start_daemon("--source", files, "--capacity", "16M")
    if "large.bin" in script:
        np.arange(12_000_000, dtype=np.uint16).tofile(files / "large.bin")
    copy = shutil.copytree(files, scratch / "copy")

    expected = subprocess.check_output(python(script), cwd=copy, text=True)
    result = daemon.ctl("run", "--data", files, "--", *python(script), cwd=files)
    assert expected and result.stdout == expected
    assert re.search(rf"served {served} loads? from the cache", result.stderr), result.stderr


@pytest.fixture
def under_run(daemon, files, scratch):
    """Sets a script up as `featurectl run` does. Returns its output, and the report's lines."""

    def run(command, python_path):
        (scratch / "site").mkdir()
        shutil.copy(PROJECT / "tools/featurectl/verbs/run/sitecustomize.py", scratch / "site")
        report = scratch / "report"
        report.touch()
        env = {
            **daemon.env,
            "PYTHONPATH": f"{scratch / 'site'}:{python_path}",
            "FEATURECACHE_RUN": json.dumps({"paths": [], "check": False, "report": str(report)}),
        }
        output = subprocess.check_output(command, env=env, cwd=files, text=True)
        return output, [json.loads(line) for line in report.read_text().splitlines()]

    return run


def test_a_process_that_loads_no_array_imports_nothing_heavy(under_run):
    script = """
        import pickle, sys
        print(pickle.load(open("plain.pkl", "rb")))
        print({"numpy", "torch", "featurecache", "featurecache._core"} & set(sys.modules))
    """
    assert under_run(python(script), os.environ["PYTHONPATH"])[0] == "{'a': 1}\nset()\n"


def test_start_up_imports_none_of_the_slow_standard_modules(under_run):
    script = python("import sys; print(*sys.modules)")
    plain = subprocess.check_output(script, text=True).split()
    added = set(under_run(script, os.environ["PYTHONPATH"])[0].split()) - set(plain)
    assert "featurecache._patch" in added
    assert not added & {"json", "re", "typing", "functools", "collections", "pickle", "threading"}


def test_an_existing_sitecustomize_still_runs(under_run, daemon, files, scratch):
    (scratch / "theirs").mkdir()
    (scratch / "theirs/sitecustomize.py").write_text(
        f"import sys; sys.path.append({os.environ['PYTHONPATH']!r}); mark = 'theirs'"
    )
    daemon.ctl("warm", files)
    script = "import sitecustomize, numpy; print(sitecustomize.mark, numpy.load('a.npy')[5])"
    assert under_run(python(script), scratch / "theirs") == ("theirs 5\n", [{"served": 1}])


def test_a_python_without_the_package_says_so(under_run, scratch):
    script = "import numpy; print(numpy.load('a.npy')[5])"
    output, (line,) = under_run(python(script), scratch)
    assert output == "5\n"
    assert "cannot import featurecache" in line["problem"]
