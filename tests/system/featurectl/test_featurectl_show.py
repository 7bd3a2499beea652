"""The verbs that only look: status, ls, clients and info."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np

from rig.build import FEATURECTL
from rig.ctl import ctl, ctl_json, write_files
from rig.daemon import eventually
from rig.terminal import Terminal, columns

ODD_NAMES = ["two\nlines", "\x1b[2Jclear", 'q"uo\\te', "%s%n", "音声 é", "latin\udce9"]


def save(path, shape, dtype="float16"):
    np.save(path, np.zeros(shape, dtype))


def unlike(info):
    return {os.path.basename(path) for kind in info["kinds"] for path in kind.get("unlike", [])}


def test_status_has_its_promised_keys(daemon, data):
    write_files(data, 3)
    ctl("pin", data, "--name", "audio")
    status = ctl_json("status")
    assert {"capacity", "used", "pinned", "held"} <= set(status["memory"])
    assert {"files", "clients", "hits", "misses", "evictions", "source_bytes"} <= set(status)
    promised = {"name": "audio", "files": 3, "bytes": 3000, "resident_bytes": 3000, "pinned": True}
    assert promised.items() <= status["datasets"][0].items()


def test_status_draws_each_datasets_share_in_ram(start_daemon, data):
    write_files(data, 12, 1 << 20)
    start_daemon("--source", data, "--capacity", "8M")
    fitted = ctl_json("warm", data, "--name", "audio", expect=1)["done_files"]
    row = ctl("status", env={**os.environ, "LC_ALL": "C"}).stdout.splitlines()[-1]
    bar = ("#" * fitted).ljust(12, ".")
    assert row.split() == ["audio", "12", "12.0", "MiB", bar, f"{100 * fitted // 12}%"]


def test_status_fits_80_columns_whatever_the_names(daemon, data):
    for number, name in enumerate(["long/" * 40 + "end", "音声" * 30, "\x1b[31m\n" * 9]):
        write_files(data, [f"{number}/{name}/a"])
        ctl("pin", data / str(number) / name)
    lines = ctl("status").stdout.splitlines()
    assert all(columns(line) < 80 and line.isprintable() for line in lines)
    assert {columns(line[: line.index("100%")]) for line in lines[-3:]} == {65}


def test_watch_redraws_within_the_terminal_and_outlives_the_daemon(daemon, data):
    for name in write_files(data, [f"set{number}/a" for number in range(20)]):
        ctl("warm", (data / name).parent)
    with Terminal(FEATURECTL, "status", "--watch") as terminal:
        terminal.expect(r"(?s)hits/s.*█{12} 100%.*\n\.\.\.")
        daemon.kill()
        terminal.expect("Waiting for the daemon")
        daemon.start()
        terminal.expect(f"pid {daemon.process.pid}")
        terminal.type("\x03")
        assert terminal.wait() == -signal.SIGINT
    assert max(map(columns, terminal.lines)) < 80
    assert max(frame.count("\n") for frame in terminal.text.split("\x1b[H")) == 23


def test_watch_through_a_pipe_is_plain_and_shows_the_rate(daemon, data):
    write_files(data, 64, 1 << 18)
    ctl("warm", data, "--rate", "1M", "--no-wait")
    command = [FEATURECTL, "status", "--watch"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        lines = [watch.stdout.readline().rstrip("\n") for _ in range(40)]
        watch.terminate()
    assert all(line.isprintable() for line in lines)
    assert any(line.startswith("Now") and "iB/s fetched" in line for line in lines)


def test_ls_says_where_each_file_is(daemon, data):
    write_files(data, ["cold", "sub/pinned", "warm"], 10)
    ctl("warm", data / "warm")
    ctl("pin", data / "sub")
    assert ctl("ls", data).stdout.splitlines()[:4] == [
        f"{data}:",
        "  source           10 B  cold",
        "  RAM pinned       10 B  sub/pinned",
        "  RAM              10 B  warm",
    ]
    assert ctl_json("ls", "warm", cwd=data)["files"] == [
        {"path": str(data / "warm"), "size": 10, "where": "ram", "pinned": False}
    ]


def test_ls_of_a_dataset_leaves_out_what_its_warm_did(tmpfs, start_daemon, data):
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs)
    many = sorted(write_files(data, [f"many/{number}" for number in range(100)]))
    write_files(data, ["globbed/a.npy", "globbed/b.txt", "few/a", "few/b", "few/c"])
    ctl("warm", data / "globbed", "--include", "*.npy", "--name", "globbed")
    ctl("warm", data / "globbed/b.txt", "--name", "other")
    ctl("warm", *(data / name for name in many[:70]), "--name", "many")
    ctl("warm", data / "few/a", data / "few/b", "--name", "few")

    def listed(name):
        return [os.path.relpath(file["path"], data) for file in ctl_json("ls", name)["files"]]

    for _ in range(2):
        assert listed("globbed") == ["globbed/a.npy"]
        assert listed("many") == many[:70]
        assert listed("few") == ["few/a", "few/b"]
        assert ctl("ls", "few").stdout.count(f"{data}/few:") == 1
        daemon.kill()
        daemon.start()


def test_ls_alone_lists_each_cached_file_once(daemon, data):
    assert ctl("ls").stdout == "Nothing is cached.\n"
    write_files(data, ["a/x", "a/in/y", "a-b/z", "cold"])
    for directory in ("a/in", "a-b", "a"):
        ctl("warm", data / directory)
    listed = [file["path"] for file in ctl_json("ls")["files"]]
    assert listed == [str(data / name) for name in ("a/in/y", "a/x", "a-b/z")]


def test_ls_and_info_name_a_path_that_is_wrong(daemon, data):
    write_files(data, ["file"])
    for verb in ("ls", "info"):
        for path in (data / "missing", data / "file/beneath", data.parent / "outside"):
            assert str(path) in ctl_json(verb, path, expect=1)["error"]


def test_odd_names_stay_text(daemon, data):
    write_files(data, ODD_NAMES)
    ctl("warm", data)
    lines = ctl("ls", data).stdout.splitlines()
    assert all(line.isprintable() for line in lines)
    assert sum(line.startswith("  RAM") for line in lines) == len(ODD_NAMES)
    names = {os.path.basename(file["path"]) for file in ctl_json("ls", data)["files"]}
    assert names == {*ODD_NAMES[:-1], "latin\\xe9"}
    for name in ODD_NAMES[:-1]:
        assert ctl_json("evict", data / name)["files"] == 1
    assert "\x1b" not in ctl("warm", data / "no\x1b[2J", expect=1).stderr


def test_clients_shows_a_reader(daemon, data):
    save(data / "a.npy", (4, 4))
    code = "import featurecache as fc, sys; a = fc.open(sys.argv[1])[:2]; input()"
    command = [sys.executable, "-c", code, data / "a.npy"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as reader:
        eventually(lambda: reader.pid in [c["pid"] for c in ctl_json("clients")["clients"]])
        lines = ctl("clients").stdout.splitlines()
        reader.communicate(b"\n")
    assert str(reader.pid) in [line.split()[0] for line in lines]
    assert max(map(len, lines)) < 80


def test_info_agrees_with_numpy(daemon, data):
    dtypes = ["?", "i1", "u2", "i8", "f2", "f4", "c8", ">i4", "S3", "U2", "M8[s]"]
    arrays = {f"k{i}": np.zeros((2, 0, 3)[: i % 4], dtype) for i, dtype in enumerate(dtypes)}
    np.savez(data / "a.npz", **arrays)
    shown = ctl_json("info", data / "a.npz")["arrays"]
    assert {a["key"]: (np.dtype(a["dtype"]), tuple(a["shape"])) for a in shown} == {
        key: (array.dtype, array.shape) for key, array in arrays.items()
    }


def test_info_shows_stacked_frames(daemon, data):
    frames = [{"exp": np.zeros((1, 21, 3), "float32")} for _ in range(7)]
    (data / "a.pkl").write_bytes(pickle.dumps({"n_frames": 7, "motion": frames}))
    assert ctl("info", data / "a.pkl").stdout.splitlines()[1:] == [
        "  n_frames    int64     ()",
        "  motion/exp  float32   (7, 1, 21, 3)",
    ]


def test_info_names_the_broken_and_the_unlike(daemon, data):
    for number, frames in enumerate([50, 50, 50, 50, 20]):
        save(data / f"{number}.npy", (frames, 8))
    save(data / "wide.npy", (50, 9))
    save(data / "single.npy", (50, 8), "float32")
    (data / "cut.npy").write_bytes((data / "0.npy").read_bytes()[:-1])
    (data / "zeros.npy").write_bytes(bytes(200))
    (data / "README").write_text("Features of the talks.")
    (data / ".hidden.npy").write_bytes(b"")

    info = ctl_json("info", data, expect=1)
    assert {os.path.basename(f["path"]) for f in info["failures"]} == {"cut.npy", "zeros.npy"}
    assert unlike(info) == {"wide.npy", "single.npy"}
    result = ctl("info", data, expect=1)
    assert "float16   (20..50, 8)" in result.stdout
    assert "wide.npy" in result.stdout
    assert "cut.npy" in result.stderr


def test_info_finds_a_time_axis_that_comes_last(daemon, data):
    for frames in range(10, 15):
        save(data / f"{frames}.npy", (80, frames))
    save(data / "mel64.npy", (64, 12))
    info = ctl_json("info", data)
    assert info["kinds"][0]["arrays"][0]["shape"] == [80, [10, 14]]
    assert unlike(info) == {"mel64.npy"}


def test_info_takes_fields_side_by_side_as_normal(daemon, data):
    for clip in range(600):
        save(data / f"{clip}.audio.npy", (1 + clip % 7, 4))
        save(data / f"{clip}.emotion.npy", (1 + clip % 7,))
    info = ctl_json("info", data)
    assert [kind["files"] for kind in info["kinds"]] == [600, 600]
    assert unlike(info) == set()
