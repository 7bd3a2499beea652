import os
import signal
import subprocess
import sys
from pathlib import Path

from rig.build import PROJECT, PYTHON_PATH
from rig.daemon import eventually


def processes_of(session):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session, *_ = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            found.append(stat.parent.name)
    return found


def test_an_interrupted_demo_leaves_nothing_behind(scratch):
    env = {**os.environ, "TMPDIR": str(scratch), "PYTHONPATH": f"{PROJECT / 'tools'}:{PYTHON_PATH}"}
    command = [sys.executable, "-m", "demo", "--clips=2", "--ranks=1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, start_new_session=True, **pipes) as demo:
        try:
            assert any("per batch" in line for line in demo.stdout), demo.stderr.read()
            eventually(lambda: len(processes_of(demo.pid)) >= 5)  # with a rank and a worker
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # as a terminal does
        _, errors = demo.communicate()

    assert demo.returncode == 128 + signal.SIGINT
    assert "Traceback" not in errors
    assert not list(scratch.iterdir())
    eventually(lambda: not processes_of(demo.pid))
