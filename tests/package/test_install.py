"""Installs what tools/package built, and runs it away from the checkout. Slow, so outside CI."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from rig.build import PROJECT


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_and_train(scratch, requirement):
    venv = scratch / "venv"
    run(sys.executable, "-m", "venv", venv)
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run(venv / "bin/pip", "install", requirement, cwd=scratch, env=outside)

    (scratch / "run").mkdir(mode=0o700)
    bare = {"PATH": f"{venv}/bin", "HOME": str(scratch), "XDG_RUNTIME_DIR": str(scratch / "run")}
    job = shutil.copy(Path(__file__).with_name("main_job.py"), scratch)
    assert "the main job ran" in run(venv / "bin/python", job, cwd=scratch, env=bare)
    assert run(venv / "bin/featurecached", "--version", env=bare).startswith("featurecached ")
    return venv


def test_the_wheel_runs_the_main_job_on_its_own_libraries(scratch):
    (wheel,) = PROJECT.glob("dist/*.whl")
    venv = install_and_train(scratch, wheel)
    (daemon,) = venv.glob("lib/*/site-packages/featurecache/bin/featurecached")
    for library in ("libnfs", "libevent", "liburing", "libjansson", "libsystemd"):
        (line,) = (line for line in run("ldd", daemon).splitlines() if library in line)
        assert str(venv) in line


def test_a_git_url_runs_the_main_job(scratch):
    install_and_train(scratch, f"git+{PROJECT.as_uri()}")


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
