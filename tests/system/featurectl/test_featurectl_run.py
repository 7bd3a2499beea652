"""run as a wrapper. What patch() does under it is tested with patch()."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rig.build import FEATURECTL
from rig.ctl import cached, ctl, ctl_json, write_files
from rig.daemon import eventually
from rig.terminal import Terminal


def python(code, *arguments):
    return ["--", sys.executable, "-c", code, *map(str, arguments)]


def start(*arguments):
    """Returns once the command has printed a line."""
    command = [FEATURECTL, "run", *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    return process, process.stdout.readline()


def test_loads_are_served_and_counted_across_processes(daemon, data):
    np.save(data / "a.npy", np.arange(10))
    load = f"{sys.executable} -c 'import numpy; print(numpy.load(\"a.npy\").sum())'"
    result = ctl("run", "--data", ".", "--", "sh", "-c", f"{load}; {load}", cwd=data)
    assert result.stdout == "45\n45\n"
    assert "served 2 loads" in result.stderr


def test_the_report_sums_reasons_and_survives_half_a_line(daemon):
    code = """if True:
        import json, os
        with open(json.loads(os.environ["FEATURECACHE_RUN"])["report"], "a") as report:
            for example in ("/a\\x1b", "/b"):
                line = {"passed": 600, "reason": "needs code", "example": example}
                print(json.dumps(line), '{"problem": "no module"}', sep="\\n", file=report)
            report.write('{"serv')
    """
    errors = ctl("run", *python(code)).stderr
    assert "1,200 loads: needs code" in errors
    assert "such as /a\\x1b" in errors
    assert errors.count("no module") == 1


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["no-such-program"], 127),
        (["/dev/null"], 126),
    ],
)
def test_the_exit_status_is_the_commands(daemon, scratch, monkeypatch, command, status):
    (scratch / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch / "tmp"))
    ctl("run", "--", *command, expect=status)
    assert os.listdir(scratch / "tmp") == []


def test_the_commands_arguments_and_stdin_are_its_own(daemon):
    script = 'cat; printf "[%s]" "$@"'
    result = ctl("run", "sh", "-c", script, "-", "--json", "", "a b", input="in")
    assert result.stdout == "in[--json][][a b]"


def test_with_json_stdout_is_only_the_report(daemon):
    report = ctl_json("run", "--", "sh", "-c", "echo hello; exit 4", expect=4)
    assert (report["status"], report["served"]) == (4, 0)


def test_the_settings_reach_the_command(daemon, data):
    env = {**os.environ, "FEATURECACHE_SOCKET": "/nonexistent/sock", "PYTHONPATH": "/mine"}
    socket = os.path.relpath(daemon.socket, data)
    result = ctl("--socket", socket, "run", "--data", ".", "--check", "env", cwd=data, env=env)
    seen = dict(line.split("=", 1) for line in result.stdout.splitlines() if "=" in line)
    settings = json.loads(seen["FEATURECACHE_RUN"])
    assert (settings["paths"], settings["check"]) == ([str(data)], True)
    assert Path(seen["FEATURECACHE_SOCKET"]).is_absolute()
    assert daemon.socket.samefile(seen["FEATURECACHE_SOCKET"])
    assert seen["PYTHONPATH"].split(":")[1:] == ["/mine"]


def test_data_is_warmed(daemon, data):
    names = write_files(data, 3)
    ctl("run", "--data", data, "true")
    assert eventually(lambda: cached(data)) <= names


def test_a_mistyped_path_is_named(daemon, data):
    assert f"{data}/typo" in ctl("run", "--pin", data / "typo", "true").stderr


def test_a_pin_lasts_as_long_as_the_command_even_if_we_are_killed(daemon, data):
    names = write_files(data, 3)
    process, _ = start("--pin", data, "--", "sh", "-c", "echo; exec sleep 100")
    with process:
        assert cached(data) == names
        assert daemon.status()["memory"]["pinned"] > 0
        process.kill()
        assert process.stdout.read() == ""
    eventually(lambda: daemon.status()["memory"]["pinned"] == 0)


def test_a_pin_that_cannot_fit_does_not_stop_the_command(start_daemon, data):
    write_files(data, 16, 1 << 20)
    start_daemon("--source", data, "--capacity", "8M")
    result = ctl("run", "--pin", data, "echo", "ran")
    assert result.stdout == "ran\n"
    assert "without a pin" in result.stderr


def test_without_a_daemon_the_command_still_runs(data):
    np.save(data / "a.npy", np.arange(10))
    code = "import numpy, sys; print(numpy.load(sys.argv[1]).sum())"
    result = ctl("run", "--data", data, *python(code, data / "a.npy"))
    assert result.stdout == "45\n"
    assert "without the cache" in result.stderr


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM"])
def test_signals_are_passed_on(daemon, name):
    """Not a shell's trap, which sleeps through a signal that lands just before it blocks."""
    code = """if True:
        import signal, sys
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        print(flush=True)
        sys.exit(signal.sigwait(signal.valid_signals()))
    """
    number = signal.Signals[f"SIG{name}"]
    process, _ = start(*python(code))
    with process:
        process.send_signal(number)
        assert process.wait(30) == number


def test_ctrl_c_is_not_doubled(daemon):
    """Out of the foreground group, the command could only have it from us."""
    code = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
        os.setpgid(0, 0)
        print("ready", flush=True)
        print("got", signal.sigwait([signal.SIGINT, signal.SIGTERM]).name)
    """
    with Terminal(FEATURECTL, "run", *python(code)) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        terminal.expect(r"\^C")
        terminal.process.terminate()
        assert terminal.wait() == 0
    assert "got SIGTERM" in terminal.text


def test_ctrl_c_ends_us_as_it_ended_the_command(daemon):
    code = """if True:
        import signal, time
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        print("ready", flush=True)
        time.sleep(100)
    """
    with Terminal(FEATURECTL, "run", *python(code)) as terminal:
        terminal.expect("ready")
        terminal.type("\x03")
        assert terminal.wait() == -signal.SIGINT
    assert "served 0 loads" in terminal.text
