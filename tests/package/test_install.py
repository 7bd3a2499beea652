"""Installs what tools/package built, and runs it away from the checkout. Slow, so outside CI."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rig.build import PROJECT
from rig.docs import code_of, run_shell


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def venv(scratch, monkeypatch):
    """A new environment, which is active."""
    path = scratch / "venv"
    run(sys.executable, "-m", "venv", path)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("PATH", f"{path}/bin:{os.environ['PATH']}")
    return path


@pytest.fixture
def clone(scratch):
    run("git", "clone", PROJECT, scratch / "clone")
    return scratch / "clone"


def check_main_job(venv):
    scratch = venv.parent
    (scratch / "run").mkdir(mode=0o700)
    bare = {"PATH": f"{venv}/bin", "HOME": str(scratch), "XDG_RUNTIME_DIR": str(scratch / "run")}
    job = shutil.copy(Path(__file__).with_name("main_job.py"), scratch)
    assert "the main job ran" in run(venv / "bin/python", job, cwd=scratch, env=bare)
    assert run(venv / "bin/featurecached", "--version", env=bare).startswith("featurecached ")


def test_the_wheel_runs_the_main_job_on_its_own_libraries(venv):
    (wheel,) = PROJECT.glob("dist/*.whl")
    run("pip", "install", wheel)
    check_main_job(venv)
    (daemon,) = venv.glob("lib/*/site-packages/featurecache/bin/featurecached")
    for library in ("libnfs", "libevent", "liburing", "libjansson", "libsystemd"):
        (line,) = (line for line in run("ldd", daemon).splitlines() if library in line)
        assert str(venv) in line


def test_a_git_url_runs_the_main_job(venv):
    run("pip", "install", f"git+{PROJECT.as_uri()}")
    check_main_job(venv)


def test_the_readmes_install_runs_the_main_job(venv, clone):
    only_simulate_apt = 'sudo() { "$@" --simulate; }\n'  # tools/setup has installed them
    run("bash", "-ec", only_simulate_apt + code_of("README.md#featurecache"), cwd=clone)
    check_main_job(venv)


def test_a_build_by_hand_runs(clone):
    run_shell("docs/development.md#building-by-hand", clone)
    for program in ("featurecached", "featurectl"):
        assert run(clone / "build/bin" / program, "--version").startswith(program)
    where = "import featurecache; print(featurecache.__file__)"
    assert run(sys.executable, "-c", where, cwd=clone / "build/python").startswith(str(clone))


def test_the_deb_has_each_part():
    (deb,) = PROJECT.glob("dist/*.deb")
    names = {Path(line.split()[5]).name for line in run("dpkg-deb", "-c", deb).splitlines()}
    assert names >= {
        *("featurecached", "featurectl", "featurecache.h", "featurecache.pc", "completions"),
        *("featurecache.service", "featurecache.socket", "featurecache.json"),
        *("featurectl.1", "featurecached.8", "libfeaturecache.so"),
    }


def test_the_debs_featurectl_finds_its_preloaded_library(daemon, data, scratch):
    (deb,) = PROJECT.glob("dist/*.deb")
    run("dpkg-deb", "-x", deb, scratch / "root")
    (data / "a").write_text("text")
    command = "--json", "run", "--any-reader", "--data", data, "cat", data / "a"
    assert json.loads(run(scratch / "root/usr/bin/featurectl", *command))["served_opens"] == 1
