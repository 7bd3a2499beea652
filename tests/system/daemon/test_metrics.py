import subprocess
import urllib.error
import urllib.request

import pytest
from seeded_files import reads_right, save_many

from rig.nfs import free_port

pytestmark = pytest.mark.sanitized


@pytest.fixture
def address():
    return f"127.0.0.1:{free_port()}"


def get(address, path="/metrics"):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}") as response:
        return response.read().decode()


def test_metrics_pass_promtool_and_agree_with_status(start_daemon, address, scratch, data):
    paths = save_many(data, 3)
    daemon = start_daemon("--source", data, "--metrics", address, "--disk", scratch / "disk")
    assert reads_right(paths * 2)
    text, status = get(address), daemon.status()
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    figures = dict(line.split() for line in text.splitlines() if not line.startswith("#"))
    assert int(figures["featurecache_memory_used_bytes"]) == status["memory"]["used"] > 0
    assert int(figures["featurecache_source_bytes_total"]) == status["source_bytes"]
    assert int(figures["featurecache_hits_total"]) == status["hits"] >= 3
    assert int(figures["featurecache_source_read_seconds_count"]) >= 3
    assert data.parent.name not in text


def test_nothing_else_is_served(start_daemon, address, data):
    start_daemon("--source", data, "--metrics", address)
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get(address, "/etc/passwd")


def test_a_port_in_use_is_named(start_daemon, address, data):
    start_daemon("--source", data, "--metrics", address)
    with pytest.raises(RuntimeError, match=f"cannot serve metrics at {address}"):
        start_daemon("--source", data, "--metrics", address)
