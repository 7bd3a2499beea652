"""What the processes of a run share: their writes, and the count of files that were not served."""

import pickle
import sys
import textwrap

import numpy as np

from rig.ctl import ctl, ctl_json, write_files


def python(script, *arguments):
    return ["--", sys.executable, "-c", textwrap.dedent(script), *arguments]


def test_one_rank_sees_what_another_wrote(nfs_daemon, data):
    for number in range(20):
        np.savez(data / f"{number}.npz", old=number)
    write = """
        import os, numpy as np
        for number in range(20):
            name, arrays = f"{number}.npz", dict(np.load(f"{number}.npz"), new=-number)
            np.savez(name if number % 3 == 0 else f"next{name}", **arrays)
            if number % 3 == 1:
                os.replace(f"next{name}", name)
            elif number % 3 == 2:
                os.remove(name)
                (os.link if number % 2 else os.symlink)(f"next{name}", name)
    """
    read = """
        import subprocess, sys, numpy as np
        assert all(np.load(f"{number}.npz").files == ["old"] for number in range(20))
        subprocess.run([sys.executable, "-c", sys.argv[1]], check=True)
        assert all(np.load(f"{number}.npz")["new"] == -number for number in range(20))
    """
    report = ctl_json("run", "--pin", data, *python(read, textwrap.dedent(write)), cwd=data)
    assert (report["served"], report["passed"]) == (60, 0)


def test_files_that_a_job_writes_first_are_served_and_fetched_once(daemon, data):
    script = """
        import numpy as np
        for number in range(20):
            np.save(f"{number}.npy", np.full(1000, number))
        for number in list(range(20)) * 5:
            assert (np.load(f"{number}.npy") == number).all()
    """
    report = ctl_json("run", "--data", data, *python(script), cwd=data)
    assert (report["served"], report["passed"], report["missed"]) == (100, 0, [])
    assert daemon.status()["source_bytes"] < 2 * sum(f.stat().st_size for f in data.iterdir())


def test_a_large_map_that_is_not_served_is_named_at_once(start_daemon, data):
    start_daemon("--source", data, "--capacity", "16M")
    with open(data / "tokens.bin", "wb") as file:
        file.truncate(65 << 20)
    script = """
        import sys, numpy as np
        maps = [np.memmap("tokens.bin", mode="r") for _ in range(5)]
        print("training", file=sys.stderr)
    """
    before = ctl("run", "--data", data, *python(script), cwd=data).stderr.split("training")[0]
    assert before.count("tokens.bin' is not served") == 1 and "--pin" in before


def test_files_that_were_not_served_are_counted_by_extension(daemon, data):
    write_files(data, ["a.jpg", "b.jpg", "c.jpg", "a.txt", "0.12", "a.\x1b[m"])
    (data / "a.pkl").write_bytes(pickle.dumps(np.ones(2)))
    script = """
        import contextlib, os, pickle, numpy
        pickle.load(open("a.pkl", "rb"))
        for name in ["a.jpg", "b.jpg", "c.jpg"] * 2 + ["a.txt", "0.12", "a.\\x1b[m", "absent.h5"]:
            with contextlib.suppress(FileNotFoundError):
                open(name, "rb").close()
        os.close(os.open(".", os.O_RDONLY))
        open("/etc/passwd").close()
    """
    report = ctl_json("run", "--data", data, *python(script), cwd=data)
    counts = [(kind["extension"], kind["files"], kind["opens"]) for kind in report["missed"]]
    assert counts == [(".jpg", 3, 6), ("", 1, 1), (".\x1b[m", 1, 1), (".txt", 1, 1)]
    assert (report["served"], report["missed_files"], report["missed_opens"]) == (1, 6, 9)

    text = ctl("run", "--data", data, *python(script), cwd=data).stderr
    assert "most reads missed" in text.splitlines()[0]
    assert "3 .jpg files" in text and "--any-reader" in text and "\x1b" not in text


def test_a_file_that_native_code_holds_open_is_counted(daemon, data):
    write_files(data, ["a.mdb"])
    # The extension is in the record once the file has been seen.
    wait = (
        "for i in $(seq 300); do grep -qaF .mdb $FEATURECACHE_RUN_RECORD && break; sleep .1; done"
    )
    report = ctl_json("run", "--data", data, "sh", "-c", f"(exec <a.mdb; {wait}); true", cwd=data)
    assert [(kind["extension"], kind["files"]) for kind in report["missed"]] == [(".mdb", 1)]
