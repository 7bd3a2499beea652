import json
import os
import re
import signal
import subprocess

import pytest

from rig.build import FEATURECACHED, PROJECT
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


def featurecached(*flags, **variables):
    command = [FEATURECACHED, *map(str, flags)]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )


@pytest.fixture
def config(scratch):
    path = scratch / "config.json"
    path.write_text("{}")
    return path


def test_a_flag_beats_a_variable_which_beats_the_file(start_daemon, data, config, monkeypatch):
    def capacity(*flags):
        return start_daemon("--config", config, *flags).status()["memory"]["capacity"]

    config.write_text(json.dumps({"capacity": "64M", "source": str(data)}))
    assert capacity() == 64 << 20
    monkeypatch.setenv("FEATURECACHE_CAPACITY", "0.125g")
    assert capacity() == 128 << 20
    assert capacity("--capacity", "32MiB") == 32 << 20


@pytest.mark.parametrize(
    ("flags", "variables", "text", "words"),
    [
        (["--capacity", "lots"], {}, "{}", ["--capacity", "lots"]),
        (["--capactiy", "1G"], {}, "{}", ["--capactiy"]),
        (["--source", "/data=nfs://127.0.0.1/x?colour=red"], {}, "{}", ["--source", "colour"]),
        ([], {"FEATURECACHE_REVALIDATE": "soon"}, "{}", ["FEATURECACHE_REVALIDATE", "soon"]),
        ([], {}, '{\n"capactiy": "1G"}', ["config.json, line 2", "capactiy"]),
        ([], {}, '{\n\n"source": "/data=http://127.0.0.1/"}', ["line 3", "nfs://"]),
        ([], {}, '{"version": 2}', ["version 2 is newer"]),
    ],
)
@pytest.mark.parametrize("checking", [[], ["--check-config"]])
def test_a_bad_setting_is_named(scratch, config, checking, flags, variables, text, words):
    config.write_text(text)
    socket = scratch / "sock"
    result = featurecached("--socket", socket, "--config", config, *checking, *flags, **variables)
    assert result.returncode in (1, 2)
    assert all(word in result.stderr for word in words), result.stderr
    assert not socket.exists()


def test_a_config_saved_as_utf16_is_called_that(config):
    config.write_text("{}", encoding="utf-16")
    assert "UTF-16" in featurecached("--config", config, "--check-config").stderr


def test_a_bad_config_on_reload_changes_nothing(start_daemon, data, config):
    config.write_text('{"capacity": "64M"}')
    daemon = start_daemon("--config", config, "--source", data)
    config.write_text('{"capacity": "32M", "rate": "fast"}')
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: '"fast"' in daemon.log.read_text())
    assert daemon.status()["memory"]["capacity"] == 64 << 20


def test_the_shipped_config_is_valid():
    result = featurecached("--config", PROJECT / "conf/featurecache.json", "--check-config")
    assert (result.returncode, result.stderr) == (0, "")


def test_every_flag_is_documented():
    flags = set(re.findall(r"--[a-z-]+", featurecached("--help").stdout))
    page = (PROJECT / "docs/configuration.md").read_text()
    assert "--disk-capacity" in flags
    assert flags <= set(re.findall(r"--[a-z-]+", page))
