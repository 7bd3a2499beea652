"""The verbs that change what is cached."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from rig.build import FEATURECTL
from rig.ctl import cached, ctl, ctl_json, write_files
from rig.daemon import eventually
from rig.terminal import Terminal, columns

MIB = 1 << 20


@pytest.fixture
def small_daemon(start_daemon, data):
    write_files(data, 24, MIB)
    return start_daemon("--source", data, "--capacity", "12M")


def test_warm_caches_a_tree_and_says_so(daemon, data):
    names = write_files(data, ["a.bin", "deep/er/b.bin"])
    assert ctl("warm", data).stdout.startswith("Warmed 2 files (2.0 KiB)")
    assert cached(data) == names
    assert "nothing had to be fetched" in ctl("warm", data).stdout


def test_options_go_before_or_after_the_verb(daemon, data):
    write_files(data, 1)
    env = {**os.environ, "FEATURECACHE_SOCKET": "/nonexistent/sock"}
    assert ctl_json("--socket", daemon.socket, "warm", data, env=env)["files"] == 1
    assert '"files": 1' in ctl("status", "--json", f"--socket={daemon.socket}", env=env).stdout


def test_relative_paths_start_from_the_current_directory(daemon, data):
    write_files(data, ["sub/a", "sub/b", "-c"])
    ctl("warm", "./sub//a", "--", "-c", cwd=data)
    assert cached(data) == {"sub/a", "-c"}


def test_a_name_stands_for_its_files(daemon, data):
    write_files(data, ["audio/a", "audio/b", "motion/a"])
    ctl("warm", data / "audio", "--name", "my set")
    ctl("warm", data / "motion")
    assert len(ctl_json("ls", "my set")["files"]) == 2
    assert ctl("evict", "my set").stdout.startswith("Evicted 2 files")
    assert cached(data) == {"motion/a"}


def test_include_and_exclude(daemon, data):
    write_files(data, ["a.npy", "sub/b.pkl", "c.wav", "sub/old.npy"])
    ctl("warm", data, "--include", "*.npy", "--include", "*.pkl", "--exclude", "*old*")
    assert cached(data) == {"a.npy", "sub/b.pkl"}


@pytest.mark.parametrize(
    "text",
    [
        "a b\nsub/é\n",
        "a b\r\nsub/é",
        "a b\rsub/é\r",
        "\ufeffa b\n\n \n\tsub/é \u00a0\n\n",
        "./a b\n{data}/sub/é\na b\n",
    ],
)
def test_a_list_is_read_as_people_save_it(daemon, data, scratch, text):
    write_files(data, ["a b", "sub/é", "other"])
    (scratch / "list").write_bytes(text.format(data=data).encode())
    assert ctl_json("warm", "--from-list", scratch / "list", cwd=data)["files"] == 2
    assert cached(data) == {"a b", "sub/é"}


def test_a_list_can_come_from_stdin(daemon, data):
    write_files(data, ["a", "b", "c"])
    ctl("warm", data / "a", "--from-list", "-", input=f"{data}/b\n")
    assert cached(data) == {"a", "b"}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("/a\n".encode("utf-16"), "UTF-16"),
        ("/a\n".encode("utf-16-be"), "UTF-16"),
        ("/caf\xe9\n".encode("latin-1"), "/caf\\xe9 is not UTF-8"),
        (b"\n \n", "lists no path"),
        (b"x" * 5000, "too long"),
    ],
    ids=["utf-16", "utf-16-be", "latin-1", "blank", "long"],
)
def test_a_list_that_cannot_be_used_says_why(scratch, content, words):
    (scratch / "list").write_bytes(content)
    assert words in ctl("warm", "--from-list", scratch / "list", expect=1).stderr


def test_an_endless_list_is_refused():
    assert "over 64.0 MiB" in ctl("warm", "--from-list", "/dev/zero", expect=1).stderr


@pytest.mark.parametrize(
    ("rule", "files"),
    [
        ([], ["clip{}.npy", "clip{}.a.pkl"]),
        (["--shard-by", "stem"], ["train.{}.npy", "train.{}.pkl"]),
        (["--shard-by", "folder"], ["{}/audio.npy", "{}/motion.pkl"]),
    ],
)
def test_shards_divide_the_clips_and_keep_each_together(daemon, data, rule, files):
    clips = [{file.format(i) for file in files} for i in range(30)]
    names = write_files(data, [name for clip in clips for name in clip])
    shards = []
    for node in range(3):
        ctl("warm", data, "--shard", f"{node}/3", *rule)
        shards.append(cached(data))
        ctl("evict", "--all")
    assert sorted(name for shard in shards for name in shard) == sorted(names)
    assert all(shards)
    assert all(any(clip <= set(shard) for shard in shards) for clip in clips)


def test_a_dry_run_fetches_nothing(daemon, data):
    write_files(data, 3)
    assert ctl("warm", data, "--dry-run").stdout.startswith("Would warm 3 files (2.9 KiB)")
    assert daemon.status()["source_bytes"] == 0


def test_a_dry_run_counts_a_file_once_however_many_links_reach_it(start_daemon, data):
    write_files(data, 3, MIB)
    for file in list(data.iterdir()):
        (data / f"soft-{file.name}").symlink_to(file)
        (data / f"hard-{file.name}").hardlink_to(file)
    start_daemon("--source", data, "--capacity", "4M")
    for job in ctl_json("warm", data, "--dry-run"), ctl_json("warm", data):
        assert (job["files"], job["bytes"], job["unfit_files"]) == (3, 3 * MIB, 0)


def test_a_dry_run_says_what_would_not_fit(small_daemon, data):
    assert "of 24.0 MiB" in ctl("warm", data, "--dry-run", expect=1).stderr
    assert cached(data) == set()


def test_what_fits_is_cached_and_counted(small_daemon, data):
    job = ctl_json("warm", data, expect=1)
    assert 0 < len(cached(data)) == job["done_files"] == 24 - job["unfit_files"]
    assert f"only {job['done_files']}.0 MiB of 24.0 MiB" in job["error"]


def test_a_pin_that_cannot_fit_is_refused(small_daemon, data):
    job = ctl_json("pin", data, expect=1)
    assert job["error"] == job["refusal"]
    assert small_daemon.status()["source_bytes"] == 0


def test_each_missing_file_is_named_and_the_rest_are_cached(daemon, data):
    write_files(data, ["a"])
    errors = ctl("warm", data / "x", data / "a", data / "y", expect=1).stderr
    assert f"{data}/x" in errors
    assert f"{data}/y" in errors
    assert cached(data) == {"a"}


def test_a_pin_holds_until_unpinned_or_forced(daemon, data):
    names = write_files(data, 2)
    assert ctl("pin", data).stdout.startswith("Pinned 2 files")
    assert "pinned" in ctl("evict", data, expect=1).stderr
    assert ctl("unpin", data).stdout == "Unpinned 2 files.\n"
    assert cached(data) == names
    ctl("warm", "--pin", data)
    assert all(file["pinned"] for file in ctl_json("ls", data)["files"])
    ctl("evict", "--force", data)
    assert cached(data) == set()


def test_a_pin_lapses(daemon, data):
    write_files(data, 1)
    ctl("pin", data, "--ttl", "0.2s")
    eventually(lambda: daemon.status()["memory"]["pinned"] == 0)
    assert ctl_json("evict", data)["files"] == 1


def test_warm_to_disk_and_evict_from_it(start_daemon, data, scratch):
    names = write_files(data, 3)
    start_daemon("--source", data, "--disk", scratch / "disk", "--disk-reserve", "0")
    assert "to disk" in ctl("warm", data, "--to", "disk").stdout
    assert cached(data, "disk") == names
    assert "from the disk tier" in ctl("evict", data, "--disk").stdout
    assert cached(data, "source") == names


def test_warm_to_disk_needs_the_tier(daemon, data):
    assert "disk" in ctl("warm", data, "--to", "disk", expect=1).stderr


def test_a_slow_warm_goes_on_in_the_background_until_cancelled(daemon, data):
    write_files(data, 16, MIB)
    started = ctl("warm", data, "--rate", "100K", "--no-wait", "--name", "slow one")
    assert "featurectl cancel 'slow one'" in started.stdout
    assert "PROGRESS" in ctl("status").stdout
    assert ctl("cancel", "slow one").stdout == "Cancelled 1 job.\n"
    assert daemon.status()["jobs"] == []
    assert len(cached(data)) < 16


def test_a_waiting_warm_hears_that_it_was_cancelled(daemon, data):
    write_files(data, 16, MIB)
    command = [FEATURECTL, "warm", data, "--rate", "100K"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as warm:
        progress = warm.stderr.readline()
        ctl("cancel", data)
        assert "cancelled" in warm.stderr.read()
    assert warm.returncode == 1
    assert "of 16.0 MiB" in progress
    assert progress.rstrip("\n").isprintable()


@pytest.mark.parametrize("width", [80, 40])
def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_the_warm_going(daemon, data, width):
    write_files(data, 64, MIB // 4)
    with Terminal(FEATURECTL, "warm", data, "--rate", "1M", width=width) as terminal:
        terminal.expect(r"█.*░.*/s, .* left" if width == 80 else r"% .* of 16.0 MiB")
        assert max(map(columns, terminal.lines)) < width
        terminal.type("\x03")
        assert terminal.wait() == -signal.SIGINT
    assert f"featurectl cancel {data}" in terminal.text
    assert len(daemon.status()["jobs"]) == 1


def test_a_warm_whose_daemon_dies_exits_3(daemon, data):
    write_files(data, 16, MIB)
    with subprocess.Popen([FEATURECTL, "warm", data, "--rate", "100K"]) as warm:
        eventually(lambda: daemon.status()["jobs"])
        daemon.kill()
    assert warm.returncode == 3


def test_a_path_that_only_the_daemon_can_reach(nfs, start_daemon, data):
    names = write_files(data, ["a", "sub/b"])
    start_daemon("--source", f"/not/here={nfs.url}")
    assert ctl_json("doctor", "/not/here")["data"]["files"] == 2
    ctl("warm", "/not/here")
    assert cached(Path("/not/here")) == names
    assert ctl_json("info", "/not/here")["files"] == 2


def test_a_warm_gives_up_on_an_outage_and_the_daemon_does_not(nfs, start_daemon, data, monkeypatch):
    names = write_files(data, 2)
    start_daemon("--source", f"{data}={nfs.url}")
    nfs.kill()
    monkeypatch.setenv("FEATURECACHE_TIMEOUT", "2")
    assert "the daemon keeps trying" in ctl("warm", data, expect=1).stderr
    assert "DOWN" in ctl("status").stdout
    nfs.start()
    eventually(lambda: ctl_json("status")["files"] == len(names))


def test_refresh_counts_what_changed(daemon, data):
    write_files(data, ["a", "b"])
    ctl("warm", data)
    write_files(data, ["a"], 5)
    assert ctl("refresh").stdout == "Checked 2 files; 1 changed.\n"


def test_verify_names_a_file_that_differs(start_daemon, data):
    write_files(data, ["same", "other"])
    start_daemon("--source", data, "--revalidate", "0")
    ctl("warm", data)
    assert "2 files (2.0 KiB) with the source: no difference" in ctl("verify").stdout
    write_files(data, ["other"])
    failures = ctl_json("verify", data, expect=1)["failures"]
    assert [failure["path"] for failure in failures] == [str(data / "other")]


def test_stop_returns_once_the_daemon_is_gone(daemon):
    assert ctl_json("stop")["pid"] == daemon.process.pid
    assert "zombie" in Path(f"/proc/{daemon.process.pid}/status").read_text()
    ctl("status", expect=3)
