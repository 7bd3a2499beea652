"""Released clients work with today's daemon, and today's clients with the released daemon."""

import json
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from builds import TODAY, run
from corpus import files_of
from reading import read_by_descriptor, read_in_every_way, send_every_control_message
from replies import missing_facts

from featurecache import _core
from rig.client import noise, save

MIXED = ["released client", "released daemon"]


@pytest.fixture(params=[*MIXED, "both current"])
def pair(request, release):
    """The client's build and the daemon's."""
    return tuple(release if request.param == name else TODAY for name in MIXED)


@pytest.fixture(params=["256M", "0"], ids=["cached", "read through"])
def capacity(request):
    return request.param


@pytest.fixture
def serve(start_daemon, scratch, corpus):
    def start(build, capacity="256M", source=corpus):
        disk = "--disk", tempfile.mkdtemp(dir=scratch), "--disk-reserve", 0
        flags = "--source", source, "--capacity", capacity, *disk
        return start_daemon(*flags, program=build.featurecached)

    return start


def test_python_reads_what_the_files_hold(pair, serve, capacity, corpus):
    client, server = pair
    client.call(read_in_every_way, corpus, daemon=serve(server, capacity))


def test_python_gets_the_released_replies(pair, release, serve, corpus):
    client, server = pair
    released = release.call(send_every_control_message, corpus, daemon=serve(release))
    replies = client.call(send_every_control_message, corpus, daemon=serve(server))
    assert missing_facts(replies, released) == []


def run_released_program(program, library, daemon, *arguments, **options):
    environment = library.environment(daemon)
    assert f"=> {library.library}" in run("ldd", program, env=environment)
    return run(program, *arguments, env=environment, **options)


def test_the_released_c_example_runs(pair, release, serve, corpus):
    library, server = pair
    daemon, path = serve(server), corpus / "single/large.npy"
    daemon.ctl("warm", path)
    output = run_released_program(
        release.directory / "examples/slice", library, daemon, path, 7, 22
    )
    assert output == f"<f2 (15, 1024) shared {np.load(path)[7, 0].tobytes().hex()}\n"


def test_the_released_test_of_the_c_calls_passes(pair, release, serve, capacity, data):
    """These are the files that the release's client_scenario.c expects."""
    library, server = pair
    grid = np.arange(2000 * 300, dtype="f4").reshape(2000, 300) % 2048
    save(data / "c.npy", grid)
    save(data / "f.npy", np.asfortranarray(grid.astype("f2")))
    np.savez_compressed(data / "z.npz", x=np.arange(5, dtype="i4"), n=np.int32(7))
    (data / "sub").mkdir()
    program, daemon = release.directory / "tests/client_scenario", serve(server, capacity, data)
    assert "100%" in run_released_program(program, library, daemon, cwd=data)


def featurectl_commands(top, listing):
    """Every verb, and every flag but `status --watch`, which has no JSON form."""
    audio, video, motion = top / "audio", top / "video", top / "motion"
    large = top / "single/large.npy"
    chosen = "--include", "clip[01]*", "--exclude", "clip00*", "--shard", "0/2", "--rate", "1G"
    load = f"import numpy; numpy.load('{audio}/clip09.16k.npy')"
    return [
        ("warm", audio, "--dry-run"),
        ("warm", audio, "--name", "audio", *chosen),
        ("warm", "--from-list", listing, "--pin", "--ttl", "1h"),
        ("warm", top / "mixed", "--to", "disk"),
        ("warm", top / "missing"),
        ("pin", motion, "--dry-run"),
        ("pin", motion, "--name", "motion", "--ttl", "2d", *chosen),
        ("pin", "--from-list", listing),
        ("status",),
        ("ls",),
        ("ls", audio),
        ("ls", top / "mixed"),
        ("doctor", video, "--ranks", 2),
        ("info", motion / "clip09.pkl"),
        ("info", top / "damaged"),
        ("verify", "audio"),
        ("refresh", "audio"),
        ("run", "--data", video, "--pin", audio, "--check", "--", sys.executable, "-c", load),
        ("unpin", "motion"),
        ("evict", "motion"),
        ("evict", "--all", "--force", "--disk"),
        ("warm", large, "--rate", 1, "--no-wait"),
        ("cancel", large),
        ("pin", large, "--rate", 1, "--no-wait"),
        ("clients",),
        ("evict",),
        ("stop",),
        ("status",),
    ]


def run_featurectl(build, daemon, commands):
    replies = {}
    for number, command in enumerate(commands):
        words = [build.featurectl, "--json", "--socket", daemon.socket, *map(str, command)]
        result = subprocess.run(words, env=build.environment(), capture_output=True, check=False)
        reply = json.loads(result.stdout) | {"exit status": result.returncode}
        replies[f"{number} {command[0]}"] = reply
    return replies


def test_featurectl_gives_the_released_replies(pair, release, serve, corpus, scratch):
    client, server = pair
    (scratch / "list").write_text(f"{corpus}/latents/clip03.safetensors\n")
    commands = featurectl_commands(corpus, scratch / "list")
    released = run_featurectl(release, serve(release), commands)
    assert missing_facts(run_featurectl(client, serve(server), commands), released) == []


@pytest.mark.parametrize("is_released", ["featurectl", "package"])
def test_featurectl_run_works_with_the_other_package(release, serve, data, is_released):
    """The .deb has featurectl, and each user upgrades the Python package separately."""
    launcher, package = (release, TODAY) if is_released == "featurectl" else (TODAY, release)
    path = save(data / "a.npy", noise(0, (20, 3)))
    program = sys.executable, "-c", f"import numpy; numpy.load('{path}')"
    environment = package.environment(serve(launcher, source=data))
    report = run(
        launcher.featurectl, "--json", "run", "--pin", data, "--", *program, env=environment
    )
    assert json.loads(report)["served"] == 1


def test_descriptors_work_with_the_released_daemon(release, serve, capacity, corpus):
    TODAY.call(read_by_descriptor, corpus, daemon=serve(release, capacity))


def test_a_released_client_reads_files_that_have_their_own_memfds(release, serve, corpus):
    daemon = serve(TODAY)
    assert any(path.stat().st_size > 1 << 20 for path in files_of(corpus))
    TODAY.call(read_by_descriptor, corpus, daemon=daemon)
    fetched = daemon.status()["source_bytes"]
    release.call(read_in_every_way, corpus, daemon=daemon)
    assert daemon.status()["source_bytes"] == fetched


def test_the_released_daemon_is_called_too_old_for_decoders(release, serve, corpus):
    serve(release)
    path = corpus / "single/large.npy"
    name = path, "read:" + "0" * 32
    for attempt in lambda: _core.File(name), lambda: _core.Claim(name, True):
        with pytest.raises(OSError, match="too old for decode="):
            attempt()
    assert _core.File(path, _core.NO_FILL).buffer().tobytes() == path.read_bytes()
