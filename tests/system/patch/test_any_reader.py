"""`featurectl run --any-reader`. Third-party readers are in tests/readers."""

import contextlib
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from rig import any_reader
from rig.build import BUILD, FEATURECTL
from rig.ctl import ctl, write_files

READER = BUILD / "tests/plain_reader"
SIZES = {"small.bin": 100_000, "large.bin": 3_000_000}


@pytest.fixture
def files(data):
    for name, size in SIZES.items():
        write_files(data, [name], size)
    return data


def run_python(data, script, *arguments, **options):
    command = sys.executable, "-c", textwrap.dedent(script), *arguments
    return any_reader.run(data, *command, cwd=data, **options)


def reasons(report):
    return " ".join(kind["reason"] for kind in report["missed"])


@pytest.mark.parametrize(
    "how",
    ["open", "flags", "openat", "relative", "fopen", "threads", "fork", "exec", "reused numbers"],
)
def test_a_c_program_opens_nothing_at_the_source(daemon, files, scratch, how):
    for name in SIZES:
        command = *any_reader.strace(scratch / "log"), READER, how, files, name
        output, report = any_reader.run(files, *command)
        assert output == (files / name).read_bytes()
        assert any_reader.opened_at_source(scratch / "log", files) == set()
        assert report["served_opens"] > 0 and not report["missed"]


@pytest.mark.parametrize("how", ["handler", "unmasked handler", "_Fork", "small stack"])
def test_it_steps_aside_where_the_client_library_is_not_safe(daemon, files, scratch, how):
    command = *any_reader.strace(scratch / "log"), READER, how, files, "small.bin"
    output, report = any_reader.run(files, *command)
    assert output == (files / "small.bin").read_bytes()
    assert any_reader.opened_at_source(scratch / "log", files) == {files / "small.bin"}
    assert "signal handler" in reasons(report)


def test_attributes_are_the_sources_and_a_second_epoch_makes_no_call(
    nfs_daemon, proxy, files, scratch
):
    script = """
        import os, subprocess, sys
        def facts(status):
            return *status[:2], *status[3:7], status.st_mtime_ns, status.st_ctime_ns
        for name in sys.argv[1:]:
            fd = os.dup(os.open(name, os.O_RDONLY))
            assert os.stat(name) == os.fstat(fd)
            print(facts(os.fstat(fd)), flush=True)
            for target in name, "-":
                subprocess.run(["stat", "-L", "-c", "%a %h %i %s %u %y", target], stdin=fd)
    """
    (files / "small.bin").chmod(0o604)
    plain = [sys.executable, "-c", textwrap.dedent(script), *SIZES]
    expected = subprocess.check_output(plain, cwd=files)
    trace = "strace", "-f", "-e", "trace=%file", "-o", scratch / "log"
    assert any_reader.run(files, *trace, *plain, cwd=files)[0] == expected
    calls = (scratch / "log").read_text().splitlines()
    assert [call for call in calls if ".bin" in call and "execve" not in call] == []

    epochs = """if True:
        import os, sys
        for _ in range(2):
            print([len(open(name, "rb").read()) + os.path.getsize(name) for name in sys.argv[1:]])
            input()
    """
    command = [
        FEATURECTL,
        "run",
        "--any-reader",
        "--pin",
        ".",
        sys.executable,
        "-uc",
        epochs,
        *SIZES,
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=files, bufsize=0
    ) as job:
        job.stdout.readline()
        before = proxy.calls
        job.stdin.write(b"\n")
        job.stdout.readline()
        assert (proxy.calls - before).total() == 0
        job.stdin.write(b"\n")


def test_locks_succeed_without_locking_and_no_write_passes(daemon, files):
    script = """
        import fcntl, os
        first, second = (os.open("large.bin", os.O_RDONLY) for _ in range(2))
        for fd in first, second:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.lockf(fd, fcntl.LOCK_SH)
            os.lockf(fd, os.F_TLOCK, 0)
        print(f" {os.getpid()} " in open("/proc/locks").read())
        for reopen in os.dup, lambda fd: os.open(f"/dev/fd/{fd}", os.O_RDWR):
            try:
                os.write(reopen(first), b"x")
            except OSError:
                print("refused")
        real = open("../lock", "w")
        fcntl.flock(real, fcntl.LOCK_EX)
        print(f" {os.getpid()} " in open("/proc/locks").read())
    """
    assert run_python(files, script)[0].split() == [b"False", b"refused", b"refused", b"True"]


def test_errors_and_other_paths_are_the_sources(start_daemon, files, scratch):
    start_daemon("--source", scratch)
    (files / "link").symlink_to("small.bin")
    (files / "folder").mkdir()
    (scratch / "data2").write_text("outside")
    script = """
        import os
        for name, flags in [
            ("absent", 0), ("small.bin/", 0), ("small.bin/.", 0), ("small.bin", os.O_DIRECTORY),
            ("link", os.O_NOFOLLOW), ("folder", 0), ("folder/../../data2", 0), ("../data2", 0),
            ("small.bin", os.O_PATH), ("small.bin", os.O_CREAT | os.O_EXCL), ("x" * 5000, 0),
            ("", 0),
        ]:
            try:
                print(os.readlink(f"/proc/self/fd/{os.open(name, flags)}"))
            except OSError as error:
                print(error.errno)
        print(os.path.islink("link"), os.path.isdir("folder"), os.path.exists("small.bin/"))
    """
    output, report = run_python(files, script)
    assert output == subprocess.check_output(
        [sys.executable, "-c", textwrap.dedent(script)], cwd=files
    )
    assert (report["served_opens"], report["missed"]) == (0, [])


CHANGES = {
    "overwrite": "echo 2 >a",
    "through a link": "echo 2 >hard",
    "rename": "echo 2 >b; mv b a",
    "new link": "echo 2 >b; ln -f b a",
    "new symbolic link": "echo 2 >b; ln -sf b a",
    "in place": "sed -i s/1/2/ a",
    "truncate": "truncate -s 0 a; echo 2 >>a",
    "by Python": f"{sys.executable} -c \"open('a', 'w').write('2\\n')\"",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_write_by_one_process_is_seen_and_served_in_the_next(daemon, data, change):
    (data / "a").write_text("1\n")
    (data / "hard").hardlink_to(data / "a")
    script = f"cat a; {CHANGES[change]}; cat a; rm a; cat a || test -e a || echo gone"
    output, report = any_reader.run(data, "sh", "-c", script, cwd=data)
    assert output == b"1\n2\ngone\n"
    assert report["served_opens"] >= 2 and not report["missed"]


def test_a_file_is_left_to_the_source_until_its_writer_closes_it(daemon, data):
    script = "exec 3>log; echo 1 >&3; exec 4<log; echo 2 >&3; cat <&4; exec 3>&-; cat log"
    output, report = any_reader.run(data, "sh", "-c", script, cwd=data)
    assert output == b"1\n2\n1\n2\n"
    assert (report["served_opens"], report["missed_opens"]) == (1, 1)


def test_check_sees_a_write_from_outside_the_run(daemon, data):
    (data / "a").write_text("1\n")
    script = "cat a; LD_PRELOAD= sh -c 'echo 22 >a'; cat a; stat -L -c %s a"
    output, report = any_reader.run(data, "sh", "-c", script, cwd=data, flags=("--check",))
    assert (output, report["served_opens"]) == (b"1\n22\n3\n", 2)


def test_it_composes_with_patch(daemon, data):
    np.save(data / "a.npy", np.arange(5))
    (data / "code.pkl").write_bytes(pickle.dumps(range(3)))
    with open(data / "tokens.bin", "wb") as file:
        file.truncate(65 << 20)
    script = """
        import os, pickle, numpy as np
        print(np.load("a.npy"), np.load(open("a.npy", "rb")), pickle.load(open("code.pkl", "rb")))
        tokens = np.memmap("tokens.bin", mode="r")
        print(tokens[-1], "tokens.bin" in open("/proc/self/maps").read())
        os.system("head -c 128 a.npy >b; head -c 40 /dev/zero >>b; mv b a.npy")
        print(np.load("a.npy"))
    """
    output, report = run_python(data, script)
    assert output == b"[0 1 2 3 4] [0 1 2 3 4] range(0, 3)\n0 False\n[0 0 0 0 0]\n"
    assert report["served"] >= 3 and not report["missed"]


def test_sqlite_goes_to_the_source(daemon, data):
    with contextlib.closing(sqlite3.connect(data / "a.db")) as database:
        database.execute("create table t (x)")
    script = """
        import sqlite3
        reader = sqlite3.connect("file:a.db?mode=ro", uri=True)
        for value in range(2):
            print(reader.execute("select * from t").fetchall())
            with sqlite3.connect("a.db") as writer:
                writer.execute("insert into t values (?)", [value])
    """
    output, report = run_python(data, script)
    assert output == b"[]\n[(0,)]\n" and "database" in reasons(report)


def test_what_does_not_fit_goes_to_the_source(no_room, files):
    output, report = any_reader.run(files, "cat", files / "large.bin")
    assert output == (files / "large.bin").read_bytes() and "no room" in reasons(report)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_without_the_daemon_held_files_stay_and_others_go_to_the_source(daemon, files, blow):
    script = """
        import os, sys
        held = open("large.bin", "rb")
        os.kill(int(sys.argv[1]), int(sys.argv[2]))
        while "\\nState:\\tT" not in (status := open(f"/proc/{sys.argv[1]}/status").read()):
            if "\\nState:\\tZ" in status:
                break
        content = held.read()
        assert all(open("large.bin", "rb").read() == content for _ in range(20))
        sys.stdout.buffer.write(content)
    """
    output, report = run_python(files, script, daemon.process.pid, int(blow))
    assert output == (files / "large.bin").read_bytes()
    assert report["missed_opens"] == 20 and "away" in reasons(report)


@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_after_a_change_of_user_the_source_decides(daemon, files):
    (files / "small.bin").chmod(0o600)
    script = """
        import os
        open("small.bin").close()
        os.setuid(12345)
        try:
            open("small.bin")
        except PermissionError:
            print("refused")
    """
    assert run_python(files, script)[0] == b"refused\n"


def test_an_existing_preload_stays_and_warmed_datasets_are_the_default(daemon, files):
    ctl("warm", files)
    script = f"grep -c libm.so /proc/self/maps; cat {files}/small.bin >/dev/null"
    result = ctl(
        "run", "--any-reader", "sh", "-c", script, env={**os.environ, "LD_PRELOAD": "libm.so.6"}
    )
    assert int(result.stdout) > 0 and "served 0 loads and 1 open from" in result.stderr
