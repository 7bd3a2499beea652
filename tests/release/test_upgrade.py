"""What the released daemon stored opens whole in today's, and nothing is fetched again."""

import os
import shutil

import pytest
from builds import TODAY, run
from corpus import files_of
from reading import read_every_byte, read_every_file

from rig.client import Script, noise, save
from rig.daemon import eventually


@pytest.fixture
def files(corpus, data):
    """A copy of the corpus that the test may change."""
    shutil.copytree(corpus, data, dirs_exist_ok=True)
    return data


@pytest.fixture(params=["directory", "nfs"])
def source(request, files):
    """The daemon identifies the files of each kind of source in a different way."""
    return f"{files}={request.getfixturevalue('nfs').url}" if request.param == "nfs" else files


@pytest.fixture
def start_release(release, start_daemon):
    return lambda *flags: start_daemon("--capacity", "256M", *flags, program=release.featurecached)


@pytest.fixture
def ctl(release):
    """The released featurectl, for the daemon that was started last."""
    return lambda *arguments: run(release.featurectl, *arguments)


def upgrade(daemon, end="stop"):
    getattr(daemon, end)()
    daemon.program = TODAY.featurecached
    daemon.start()


def pinned(daemon, top):
    return {file["path"] for file in daemon.json("ls", top)["files"] if file["pinned"]}


def datasets(daemon):
    keys = "roots", "uid", "resident_files", "resident_bytes", "pinned_bytes", "warmed", "partial"
    return {one["name"]: [one[key] for key in keys] for one in daemon.status()["datasets"]}


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_the_arena_opens_whole(start_release, ctl, source, files, tmpfs, end):
    daemon = start_release("--source", source, "--arena-dir", tmpfs)
    ctl("warm", "--name", "café", files / "audio")
    ctl("pin", files / "motion")
    for directory in sorted(files.iterdir()):
        if directory.name not in ("audio", "motion"):
            ctl("warm", directory)
    before = datasets(daemon)
    upgrade(daemon, end)
    assert datasets(daemon) == before
    assert daemon.status()["files"] == len(files_of(files))
    TODAY.call(read_every_file, files, daemon=daemon)
    assert daemon.status()["source_bytes"] == 0


def test_evicted_and_replaced_files_do_not_come_back(start_release, ctl, files, tmpfs):
    daemon = start_release("--source", files, "--arena-dir", tmpfs)
    evicted, replaced, *kept = files_of(files / "audio")
    ctl("warm", files / "audio")
    ctl("evict", evicted)
    save(replaced, noise(9, (8, 6)))
    ctl("refresh")
    upgrade(daemon)
    assert daemon.status()["files"] == len(kept)
    TODAY.call(read_every_file, files, daemon=daemon)


def test_pins_keep_their_names_and_their_choice_of_files(start_release, ctl, source, files, tmpfs):
    daemon = start_release("--source", source, "--arena-dir", tmpfs)
    ctl("pin", files / "audio", "--name", "audio", "--ttl", "1h", "--include", "clip?[0-4]*")
    ctl("pin", files / "mixed", "--exclude", "clip?[5-9]*")
    ctl("pin", files / "motion", "--name", "motion", "--shard", "1/3")
    ctl("pin", files / "latents")
    ctl("unpin", files / "latents/clip07.safetensors")
    ctl("warm", files / "audio", files / "mixed", files / "motion")
    before = pinned(daemon, files)
    upgrade(daemon)
    assert pinned(daemon, files) == before
    assert daemon.status()["source_bytes"] == 0

    # A pin takes in new files by its own rules. Names that share a stem share a shard.
    new = set()
    for directory in "audio", "mixed", "motion":
        for path in files_of(files / directory):
            copy = shutil.copy2(path, f"{path}.new")
            new |= {copy} if str(path) in before else set()
    daemon.ctl("refresh")
    eventually(lambda: pinned(daemon, files) >= new and not daemon.status()["jobs"])
    assert pinned(daemon, files) == before | new

    daemon.ctl("unpin", "audio", "motion")
    assert pinned(daemon, files / "audio") == pinned(daemon, files / "motion") == set()


def test_a_pin_still_lapses(start_release, ctl, files, tmpfs):
    daemon = start_release("--source", files, "--arena-dir", tmpfs)
    ctl("pin", files / "audio", "--ttl", "1h")
    ctl("pin", files / "motion", "--ttl", "2s")
    upgrade(daemon)
    eventually(lambda: not pinned(daemon, files / "motion"))
    assert pinned(daemon, files) == set(map(str, files_of(files / "audio")))


@pytest.mark.parametrize("capacity", ["256M", "0"], ids=["into RAM", "read through"])
def test_the_disk_tier_opens_whole(start_release, ctl, source, files, scratch, capacity):
    daemon = start_release("--source", source, "--disk", scratch / "disk", "--disk-reserve", 0)
    ctl("warm", "--to", "disk", files)
    daemon.flags += ["--capacity", capacity]
    upgrade(daemon)
    eventually(lambda: daemon.status()["disk"]["files"] == len(files_of(files)))
    TODAY.call(read_every_file, files, daemon=daemon)
    status = daemon.status()
    assert (status["source_bytes"], status["disk"]["damaged"]) == (0, 0)
    assert status["disk"]["read_bytes"] > 0


def test_a_running_released_client_carries_on(release, start_release, ctl, files, tmpfs):
    daemon = start_release("--source", files, "--arena-dir", tmpfs)
    ctl("warm", files / "audio")
    program = """
        cached, uncached = sys.argv[1:]
        view = fc.open(cached)[:]
        say("mapped")
        wait()
        assert np.array_equal(fc.open(uncached)[:], np.load(uncached))
        assert np.array_equal(fc.open(cached)[:], np.load(cached))
        assert np.array_equal(view, np.load(cached))
    """
    paths = files / "audio/clip09.16k.npy", files / "single/large.npy"
    with Script(program, *paths, **release.environment(daemon)) as script:
        assert script.hear() == "mapped"
        upgrade(daemon)
        script.go()
        script.finish()


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_a_released_copy_is_adopted_only_under_its_path(
    start_release, ctl, proxy, data, scratch, tmpfs, tier
):
    """The two files have the same file id, size and times. The release stored no handle."""
    stored, other = data / "stored.npy", data / "other.npy"
    for seed, path in enumerate([stored, other]):
        save(path, noise(seed, (8, 6)))
        os.utime(path, (10**9, 10**9))
    proxy.collide(ctimes=True)
    kept = ["--arena-dir", tmpfs] if tier == "ram" else ["--disk", scratch / "disk"]
    daemon = start_release("--source", f"{data}={proxy.url}", "--disk-reserve", 0, *kept)
    ctl("warm", "--to", tier, stored)
    upgrade(daemon)
    daemon.ctl("warm", other)
    TODAY.call(read_every_byte, data, daemon=daemon)
    daemon.ctl("verify", other)
    assert daemon.status()["source_bytes"] == 2 * other.stat().st_size

    upgrade(daemon)
    daemon.ctl("warm", stored)
    assert daemon.status()["source_bytes"] == 0
    TODAY.call(read_every_byte, data, daemon=daemon)
    daemon.ctl("verify")
