"""What survives in --arena-dir. tools/vm-test does the same for systemd's fd store."""

import itertools
import json
import os
import struct
import subprocess

import numpy as np
import pytest
from seeded_files import MIB, fetched, memory, read, reads_right, resident, save, save_many

import featurecache as fc
from rig.build import FEATURECACHED, FEATURECTL
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


def restart(daemon):
    daemon.kill()
    daemon.start()


def contents(directory):
    return {
        path.name: np.fromfile(path, np.uint8, 4 * MIB).tobytes() for path in directory.iterdir()
    }


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_files_datasets_and_pins_survive(kept, data, end):
    paths = save_many(data / "a", 6) + save_many(data / "b", 6)
    kept.ctl("warm", "--name", "café", data / "a")
    kept.ctl("pin", data / "b")
    before = memory(kept)
    getattr(kept, end)()
    kept.start()
    assert resident(kept) == {"café": 6, "b": 6}
    assert [memory(kept)[key] for key in ("used", "pinned")] == [before["used"], before["pinned"]]
    assert reads_right(paths)
    assert fetched(kept) == 0


def test_a_running_client_carries_on(kept, data):
    paths = save_many(data, 4)
    fc.warm(data)
    clips, view = fc.Clips(data), fc.open(paths[0])[:]
    restart(kept)
    batch, _ = clips.gather(range(4), [3] * 4, 5)
    assert np.array_equal(batch, [np.load(path)[3:8] for path in paths])
    assert fetched(kept) == 0
    kept.ctl("evict", "--all")
    assert np.array_equal(view, np.load(paths[0]))
    assert memory(kept)["held"] > 0
    del view
    eventually(lambda: memory(kept)["used"] == 0)


def test_evicted_and_stale_files_do_not_come_back(kept, data):
    paths = save_many(data, 12, 64 << 10)
    fc.warm(data)
    fc.evict(paths[0])
    save(paths[1], 1)
    fc.refresh()
    restart(kept)
    assert kept.status()["files"] == 10
    assert reads_right(paths)


def test_a_file_that_changed_while_no_daemon_ran_is_fetched(kept, data):
    paths = save_many(data, 2)
    fc.warm(data)
    kept.kill()
    expected = save(paths[0], 1)
    kept.start()
    assert np.array_equal(read(paths[0]), expected)


def test_an_unpin_survives(kept, data):
    paths = save_many(data, 3)
    fc.pin(data)
    fc.unpin(paths[0])
    restart(kept)
    assert memory(kept)["pinned"] == 2 * paths[0].stat().st_size


def test_a_dataset_whose_names_are_not_utf8_is_warmed_and_pinned_by_name(kept, data):
    latin = os.fsdecode(b"caf\xe9")
    # The last name is what the first looks like once it is escaped.
    paths = [data / f"{latin}.npy", data / latin / "0.npy", data / "caf\\xe9.npy"]
    for seed, path in enumerate(paths):
        save(path, seed)
    kept.ctl("warm", "--name", "clips", data)
    assert kept.json("warm", "clips")["done_files"] == 3
    assert kept.json("pin", "clips")["done_files"] == 3
    restart(kept)
    eventually(lambda: not kept.status()["jobs"])
    assert memory(kept)["pinned"] == sum(path.stat().st_size for path in paths)


def test_pins_with_many_targets_survive(kept, data):
    paths = save_many(data / "a", 1000, 1024) + save_many(data / "b", 3, 1024)
    kept.ctl("warm", "--name", "clips", data / "a")
    kept.ctl("pin", "--name", 'say "b"', "--exclude", "0001.npy", data / "b")
    kept.ctl("pin", "clips")
    pinned = 1002 * paths[0].stat().st_size
    for _ in range(2):
        eventually(lambda: not kept.status()["jobs"])
        restart(kept)
        assert memory(kept)["pinned"] == pinned


def test_a_restart_during_an_outage_serves_what_is_cached(tmpfs, nfs, start_daemon, data):
    paths = save_many(data, 3)
    daemon = start_daemon("--source", f"{data}={nfs.url}", "--arena-dir", tmpfs)
    daemon.ctl("warm", data)
    nfs.kill()
    restart(daemon)
    assert reads_right(paths)


@pytest.mark.parametrize(
    "choice",
    [
        ["--include", "000[12].npy"],
        ["--exclude", "b/0001.npy"],
        ["--exclude", "b"],
        ["--shard", "1/2"],
        ["--shard", "1/2", "--shard-by", "folder"],
    ],
    ids=" ".join,
)
def test_a_pin_holds_only_its_own_files_before_its_walk_ends(
    choice, tmpfs, nfs, start_daemon, data
):
    for size, folder in enumerate("abcd", 1):
        save_many(data / folder, 6, size * 4096)
    daemon = start_daemon("--source", f"{data}={nfs.url}", "--arena-dir", tmpfs)
    everything = daemon.json("warm", data)["bytes"]
    chosen = daemon.json("pin", *choice, data)["bytes"]
    assert 0 < chosen < everything
    nfs.kill()  # so that the walk cannot end
    restart(daemon)
    assert memory(daemon)["pinned"] == chosen


def test_a_smaller_capacity_after_a_restart_is_kept_to(kept, data):
    paths = save_many(data, 40)
    fc.warm(data)
    kept.flags += ["--capacity", "20M"]
    restart(kept)
    eventually(lambda: 0 < memory(kept)["used"] <= 20 * MIB)
    assert reads_right(paths)


def dies_at(daemon, call, number, data):
    """Warms and evicts, with the daemon killed as one of its threads makes that call."""
    command = ["strace", "-f", "-o", os.devnull, "-p", str(daemon.process.pid), f"-etrace={call}"]
    with subprocess.Popen(
        [*command, f"-einject={call}:signal=KILL:when={number}"], stderr=subprocess.PIPE
    ) as tracer:
        if b"attached" not in (line := tracer.stderr.readline()):
            pytest.skip(f"strace cannot attach: {line.decode()}")
        for verb in (["pin", data], ["evict", "--force", data / "0001.npy"]):
            with subprocess.Popen(
                [FEATURECTL, *verb], env=daemon.env, stderr=subprocess.DEVNULL
            ) as ctl:
                eventually(lambda: ctl.poll() is not None or daemon.process.poll() is not None)
                ctl.kill()
        # Asked politely, strace can wait for ever on a tracee that is dying.
        tracer.kill()
    return daemon.process.poll() is not None


@pytest.mark.parametrize("call", ["ftruncate", "madvise", "?renameat,renameat2", "unlinkat"])
def test_a_kill_at_each_step_of_publishing_and_saving(kept, data, call):
    paths = save_many(data, 3, 300 << 10)
    for number in itertools.count(1):
        died = dies_at(kept, call, number, data)
        restart(kept)
        assert reads_right(paths)
        kept.ctl("verify")
        kept.ctl("evict", "--all", "--force")
        eventually(lambda: memory(kept)["used"] == 0)
        if not died:
            break
    assert number > 1


def test_a_record_that_was_never_committed_is_stepped_over(kept, tmpfs, data):
    paths = save_many(data, 3, 8192)
    fc.warm(data)
    kept.kill()
    (segment,) = tmpfs.glob("*segment*")
    segment.chmod(0o600)
    with segment.open("r+b") as file:
        # The first record's commit word, and some of its file's bytes.
        os.pwrite(file.fileno(), bytes(4), 64 + 12)
        os.pwrite(file.fileno(), bytes(2048), 2048)
    kept.start()
    assert kept.status()["files"] == 2
    assert reads_right(paths)


def raise_state_format(tmpfs):
    state = tmpfs / "featurecache-state"
    state.chmod(0o600)
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 99}))


def raise_segment_format(tmpfs):
    segment = max(tmpfs.glob("*segment*"))
    segment.chmod(0o600)
    with segment.open("r+b") as file:
        os.pwrite(file.fileno(), struct.pack("=I", 99), 8)


@pytest.mark.parametrize("upgrade", [raise_state_format, raise_segment_format])
def test_a_newer_format_is_refused_and_left_alone(kept, tmpfs, data, upgrade):
    save_many(data, 2)
    fc.warm(data)
    kept.kill()
    upgrade(tmpfs)
    before = contents(tmpfs)
    command = [FEATURECACHED, "--socket", kept.socket, *kept.flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "format 99, from a newer featurecached" in result.stderr
    assert contents(tmpfs) == before


def test_a_damaged_state_means_an_empty_cache(kept, tmpfs, data):
    paths = save_many(data, 2)
    fc.warm(data)
    kept.kill()
    (tmpfs / "featurecache-state").chmod(0o600)
    (tmpfs / "featurecache-state").write_text('{"format": 1, "data')
    kept.start()
    assert reads_right(paths)
    assert "damaged" in kept.log.read_text()


@pytest.fixture
def tiny_tmpfs(scratch):
    path = scratch / "tiny"
    path.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=6m", "tiny", path], check=False
    ).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


@pytest.mark.parametrize("intruder", [0, 4 * MIB])
def test_too_small_an_arena_dir_reads_through(tiny_tmpfs, start_daemon, data, intruder):
    paths = save_many(data, 12)
    daemon = start_daemon("--source", data, "--capacity", "1G", "--arena-dir", tiny_tmpfs)
    (tiny_tmpfs / "other").write_bytes(bytes(intruder))
    assert reads_right(paths)
    daemon.ctl("warm", data, expect=1)
    assert 0 < daemon.status()["files"] < 6


def test_an_arena_dir_must_be_a_tmpfs(start_daemon, data):
    with pytest.raises(RuntimeError, match="not on a tmpfs"):
        start_daemon("--source", data, "--arena-dir", "/proc/self")
