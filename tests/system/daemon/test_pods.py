"""A pod reads a source under its own paths, and learns nothing of what it has not mounted."""

import contextlib
import json
import os
import random
import signal
import socket
import struct
import sys
from pathlib import Path

import decoded
import numpy as np
import pytest

import featurecache as fc
from featurecache import _core
from rig.build import FEATURECACHED
from rig.client import assert_same, noise, save
from rig.ctl import cached, ctl, ctl_json
from rig.daemon import Daemon, eventually
from rig.pods import Pod, can_mount, enter_mount_namespace, mount, mount_tmpfs, unmount
from rig.users import Session, User

pytestmark = pytest.mark.skipif(not can_mount(), reason="a mount namespace takes CAP_SYS_ADMIN")

ROOT, ALICE, BOB = User(0), User(61001), User(61002)
NAMES = [f"clip{number}.npy" for number in range(3)]
SECRET = "theirs"


@pytest.fixture
def ours(data):
    return write_clips(data / "ours", 0)


@pytest.fixture
def theirs(data):
    """A sibling subPath, with the same names and one more."""
    directory = write_clips(data / SECRET, 100)
    save(directory / f"{SECRET}.npy", noise(99, (40, 8)))
    return directory


def write_clips(directory, seed):
    directory.mkdir(parents=True)
    for number, name in enumerate(NAMES):
        save(directory / name, noise(seed + number, (40, 8)))
    return directory


def read(path):
    return np.array(fc.open(path)[:])


def is_mapped(path):
    return _core.File(path).mapped


def assert_reads(pod, path, source):
    assert_same(pod.run(read, path), np.load(source))


def assert_refused(pod, path, match=None):
    with pytest.raises(fc.NotServed, match=match):
        pod.run(read, path)


def ask(kind, body=b""):
    """A request by a client that does only what it is told. Returns status, body and fds."""
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(os.environ["FEATURECACHE_SOCKET"])
        link.sendall(struct.pack("IHHiIQ", 0x48434346, 1, kind, 0, 0, len(body)) + body)
        header, fds, _, _ = socket.recv_fds(link, 24, 64)
        _, _, _, status, _, size = struct.unpack("IHHiIQ", header)
        return status, link.recv(size, socket.MSG_WAITALL) if size else b"", fds


def every_mappable_byte():
    """The contents of each segment that the daemon hands over."""
    _, segments, fds = ask(2, struct.pack("64I", *range(64)))
    used = [fields[-1] for fields in struct.iter_unpack("IIQQ", segments)]
    contents = b"".join(os.pread(fd, size, 0) for fd, size in zip(fds, used, strict=True))
    for fd in fds:
        os.close(fd)
    return contents


def assert_cannot_map(pod, directory):
    contents = pod.run(every_mappable_byte)
    assert directory.name.encode() not in contents
    for path in directory.glob("*.npy"):
        assert np.load(path).tobytes() not in contents


def test_pods_of_one_uid_have_their_own_files_at_one_path(any_cache, ours, theirs):
    with Pod({"/data": ours}) as one, Pod({"/data": theirs}) as other:
        for name in NAMES * 2:
            assert_reads(one, f"/data/{name}", ours / name)
            assert_reads(other, f"/data/{name}", theirs / name)
        with pytest.raises(FileNotFoundError):
            one.run(read, f"/data/{SECRET}.npy")
        assert_cannot_map(one, theirs)


def test_pods_and_the_host_share_one_copy(daemon, data, ours):
    with Pod({"/a": ours}, ALICE) as alice, Pod({"/mnt/b": data}, BOB) as bob:
        alice.run(fc.warm, "/a")
        for name in NAMES:
            assert_reads(bob, f"/mnt/b/ours/{name}", ours / name)
            assert alice.run(is_mapped, f"/a/{name}")
            assert bob.run(is_mapped, f"/mnt/b/ours/{name}")
            assert is_mapped(ours / name)
    assert daemon.status()["source_bytes"] == sum(path.stat().st_size for path in ours.iterdir())


def test_a_hot_read_needs_no_daemon(daemon, ours):
    with Pod({"/data": ours}) as pod:
        pod.run(read, f"/data/{NAMES[0]}")
        pod.run(fc.warm, "/data")
        pod.run(read, f"/data/{NAMES[0]}")
        daemon.process.send_signal(signal.SIGSTOP)
        for name in NAMES:
            assert_reads(pod, f"/data/{name}", ours / name)


@pytest.mark.parametrize("filler", ["host", "pod"])
def test_a_segment_is_granted_only_without_the_files_of_a_sibling(
    daemon, data, ours, theirs, filler
):
    with Session(ROOT) if filler == "host" else Pod({str(data): data}) as wide:
        wide.run(fc.warm, data)
        assert SECRET.encode() in wide.run(every_mappable_byte)
    with Pod({"/data": ours}) as pod:
        assert_reads(pod, f"/data/{NAMES[0]}", ours / NAMES[0])
        assert_cannot_map(pod, theirs)
        eventually(lambda: pod.run(is_mapped, f"/data/{NAMES[1]}"))
        assert np.load(ours / NAMES[1]).tobytes() in pod.run(every_mappable_byte)
        assert_cannot_map(pod, theirs)


def test_a_later_pod_with_the_same_mount_ids_inherits_nothing(
    start_daemon, scratch, data, tmpfs, ours, theirs
):
    """The kernel gives it the first free ids, and here even its root directory is the same."""
    keep = "--arena-dir", tmpfs, "--disk", scratch / "disk", "--disk-reserve", 0
    daemon = start_daemon("--source", data, "--result-scope", "namespace", *keep)
    (root := scratch / "root").mkdir()
    with Pod({"/data": theirs, "/both": ours}, root=root) as first:
        first.run(fc.warm, "/data")
        first.run(decoded.store, f"/both/{NAMES[0]}", decoded.rows(1))
        daemon.stop()
        daemon.start()
        assert_same(first.run(decoded.read, f"/both/{NAMES[0]}"), decoded.rows(1))
    eventually(lambda: not daemon.status()["clients"])
    for _ in range(2):
        with Pod({"/data": ours, "/both": ours}, root=root) as later:
            assert not later.run(decoded.exists, f"/both/{NAMES[0]}")
            assert decoded.rows(1).tobytes() not in later.run(every_mappable_byte)
            assert_cannot_map(later, theirs)
        daemon.kill()
        daemon.flags = [flag for flag in daemon.flags if flag not in ("--arena-dir", str(tmpfs))]
        daemon.start()


def test_no_path_leads_out_of_a_sub_path(daemon, data, ours, theirs):
    fc.warm(data)
    (ours / "up").symlink_to(f"../{SECRET}")
    (ours / "absolute").symlink_to(theirs)
    (ours / "file.npy").symlink_to(theirs / NAMES[0])
    with Pod({"/data": ours}) as pod:
        for directory in f"/data/../{SECRET}", "/data/up", "/data/absolute", theirs, ours:
            # The answer is the same whether or not the file exists.
            assert_refused(pod, f"{directory}/{NAMES[0]}", "mounts differ")
            assert_refused(pod, f"{directory}/missing.npy", "mounts differ")
            with pytest.raises(fc.NotServed):
                pod.run(fc.Clips, str(directory))
        assert_refused(pod, "/data/file.npy")
        assert pod.run(cached, Path("/data")) == set(NAMES)


def test_links_and_dot_dot_mean_what_they_do_in_the_pod(daemon, data, ours, theirs):
    (ours / "absolute").symlink_to("/other")
    (ours / "relative").symlink_to("../../other")
    with Pod({"/mnt/data": ours, "/other": theirs}) as pod:
        for directory in "absolute", "relative", "../../other", "../../../other":
            assert_reads(pod, f"/mnt/data/{directory}/{NAMES[0]}", theirs / NAMES[0])
        assert_reads(pod, f"/mnt/data/absolute/../mnt/data/{NAMES[0]}", ours / NAMES[0])


def outcome(reader, path):
    try:
        return reader(path).tobytes()
    except (OSError, fc.NotServed):
        return None


@pytest.mark.parametrize("seed", range(3))
def test_random_paths_give_what_the_kernel_gives(daemon, data, seed):
    choice = random.Random(seed).choice
    words = ["a", "b", "a", "b", "..", "..", "link"]
    directories = [data / one / two for one in "ab" for two in ("", "a", "b")]
    for number, directory in enumerate(directories):
        directory.mkdir()
        save(directory / "x.npy", noise(number, (4, 4)))
        (directory / "link").symlink_to(choice(["/a", "/b/a", "..", "../b", "../../a", data / "a"]))
    volumes = {at: choice(directories) for at in ("/a", "/b")}
    volumes["/b"] = data / choice("ab")
    volumes["/b/a"] = choice(directories)
    served = 0
    with Pod(volumes) as pod:
        for _ in range(300):
            steps = [choice(words) for _ in range(choice(range(5)))]
            path = "/".join(["", choice("ab"), *steps, "x.npy"])
            expected = pod.run(outcome, np.load, path)
            assert pod.run(outcome, read, path) == expected, path
            served += expected is not None
    assert served > 50


def test_a_volume_may_be_one_file_or_lie_above_the_source(daemon, scratch, ours):
    with Pod({"/one.npy": ours / NAMES[0], "/all": scratch}) as pod:
        assert_reads(pod, "/one.npy", ours / NAMES[0])
        assert_reads(pod, f"/all/data/ours/{NAMES[1]}", ours / NAMES[1])
        save(scratch / "outside.npy", noise(1, (4, 4)))
        assert_refused(pod, "/all/outside.npy")


def test_a_mount_inside_a_volume_hides_what_it_covers(daemon, scratch, data, ours, theirs):
    fc.warm(data)
    with Pod({"/data": data, f"/data/{SECRET}": write_clips(scratch / "cover", 7)}) as pod:
        assert_refused(pod, f"/data/{SECRET}/{NAMES[0]}")
        eventually(lambda: pod.run(is_mapped, f"/data/ours/{NAMES[0]}"))
        assert_cannot_map(pod, theirs)


@pytest.mark.parametrize("by", ["directory", "link"])
def test_a_sub_path_that_is_replaced_is_not_followed(daemon, data, ours, theirs, by):
    with Pod({"/data": ours}) as pod:
        assert_reads(pod, f"/data/{NAMES[0]}", ours / NAMES[0])
        old = ours.rename(data / "old")
        if by == "link":
            ours.symlink_to(SECRET)
        else:
            theirs.rename(ours)
        assert pod.run(outcome, read, f"/data/{NAMES[1]}") in (
            None,
            np.load(old / NAMES[1]).tobytes(),
        )
        assert pod.run(ctl_json, "info", f"/data/{NAMES[2]}")  # a new process reads the mounts anew
        assert_reads(pod, f"/data/{NAMES[1]}", old / NAMES[1])


def answer_with(inode):
    with socket.socket(socket.AF_UNIX) as link:  # so that the daemon remembers the answers
        link.connect(os.environ["FEATURECACHE_SOCKET"])
        _, questions, _ = ask(12)
        while questions:
            _, questions, _ = ask(12, struct.pack("Q", inode) + questions[8:])
        return ask(5, b"/data\0")[:2]


def test_a_mount_is_served_only_if_the_clients_stat_agrees(daemon, ours):
    with Pod({"/data": ours}) as pod:
        status, message, _ = pod.run(ask, 5, b"/data\0")
        assert status < 0
        assert b"has not confirmed" in message
        status, message = pod.run(answer_with, ours.stat().st_ino + 1)
        assert status < 0
        assert b"is another directory" in message
        eventually(lambda: pod.run(outcome, read, f"/data/{NAMES[0]}"))


def test_a_user_who_cannot_reach_the_sub_path_is_told(daemon, data):
    inner = write_clips(data / "closed/inner", 0)
    inner.parent.chmod(0o700)
    with Pod({"/data": inner}, ALICE) as pod:
        assert_refused(pod, f"/data/{NAMES[0]}", "may not search")


def load_epoch(source):
    loader = fc.Loader({"x": fc.Clips(source)}, batch_size=1, shuffle=False)
    return np.concatenate([np.array(batch["x"]) for batch in loader])


def decode_twice(file):
    return np.load(file) * 2


def read_decoded(path):
    return np.array(fc.open(path, decode=decode_twice)[:])


def read_descriptor(path):
    with open(fc.open_fd(path), "rb") as file:
        return file.read()


def run_script(*flags):
    script = f"import numpy; print(numpy.load('/data/{NAMES[0]}').sum(dtype='f8'))"
    return ctl("run", *flags, "--", sys.executable, "-c", script).stdout


def test_every_way_to_read_takes_the_pods_paths(daemon, ours):
    everything = np.stack([np.load(ours / name) for name in NAMES])
    large = save((ours / "large").with_suffix(".bin"), noise(5, (1024, 1024)))
    with Pod({"/data": ours}) as pod:
        assert_same(pod.run(load_epoch, "/data/*.npy"), everything)
        assert_same(pod.run(read_decoded, f"/data/{NAMES[1]}"), everything[1] * 2)
        assert pod.run(read_descriptor, "/data/large.bin") == large.read_bytes()
        large.unlink()
        assert_same(pod.run(load_epoch, "/data"), everything)
        pod.run(os.chdir, "/data")
        assert_reads(pod, NAMES[2], ours / NAMES[2])
        pod.run(fc.warm, ".")
        for flags in (), ("--any-reader",):
            hits = daemon.status()["hits"] + daemon.status()["misses"]
            assert float(pod.run(run_script, *flags)) == everything[0].sum(dtype="f8")
            assert daemon.status()["hits"] + daemon.status()["misses"] > hits


def warm_named(path, name):
    return fc.warm(path, name=name, pin=True)


def evict_all():
    return fc.evict(all=True, force=True)["files"]


def ask_for_job(number):
    return ask(6, json.dumps({"verb": "wait", "job": number}).encode())[:2]


def test_control_covers_only_what_the_pod_has_mounted(daemon, data, ours, theirs):
    with Pod({"/data": ours}) as pod, Pod({"/data": theirs}) as other:
        job = other.run(warm_named, "/data", f"{SECRET}-set")["job"]
        other.run(decoded.store, f"/data/{NAMES[0]}", decoded.rows(1), decoded.tag(SECRET))
        pod.run(fc.pin, "/data")

        status = pod.run(fc.status)
        assert [(each["name"], each["roots"]) for each in status["datasets"]] == [
            ("/data", ["/data"])
        ]
        assert [each["prefix"] for each in status["sources"]] == ["/data"]
        assert SECRET not in json.dumps(status) + pod.run(ctl, "ls").stdout
        assert pod.run(cached, Path("/data")) == set(NAMES)
        assert SECRET.encode() in other.run(ask_for_job, job)[1]
        assert SECRET.encode() not in pod.run(ask_for_job, job)[1]
        for verb in fc.evict, fc.warm, fc.unpin:
            with pytest.raises((OSError, fc.NotServed)):
                pod.run(verb, f"{SECRET}-set")

        assert pod.run(fc.verify, "/data")["done_files"] == len(NAMES)
        assert pod.run(fc.unpin, "/data")["unpinned"] == len(NAMES)
        assert pod.run(evict_all) == len(NAMES)
        assert cached(ours) == set()
        assert len(cached(theirs)) == len(NAMES) + 1
        assert other.run(fc.warm, f"{SECRET}-set")["files"] == len(NAMES) + 1
        assert fc.unpin(theirs)["unpinned"] == len(NAMES) + 1


def test_a_pod_sees_its_part_of_a_larger_dataset(daemon, data, ours, theirs):
    fc.warm(data, name=f"with-{SECRET}")
    with Pod({"/data": ours}, ALICE) as pod:
        [dataset] = pod.run(fc.status)["datasets"]
    assert (dataset["name"], dataset["roots"]) == ("/data", ["/data"])


def test_a_change_is_noticed_under_the_pods_path(start_daemon, data, ours):
    start_daemon("--source", data, "--revalidate", "0.2")
    deep = write_clips(ours / "deep", 50)
    with Pod({"/data": ours}) as pod:
        pod.run(fc.warm, "/data")
        for seed, directory in enumerate([ours, deep]):
            path = Path("/data", directory.relative_to(ours), NAMES[0])
            assert_reads(pod, path, directory / NAMES[0])
            save(directory / NAMES[0], new := noise(200 + seed, (40, 8)))
            eventually(lambda: pod.run(outcome, read, path) == new.tobytes())  # noqa: B023


def test_a_pods_pin_outlasts_it_and_a_restart(start_daemon, data, tmpfs, ours, theirs):
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs)
    with Pod({"/data": ours}) as pod:
        pod.run(fc.pin, "/data")
        daemon.stop()
        daemon.start()
        assert_reads(pod, f"/data/{NAMES[0]}", ours / NAMES[0])
        assert daemon.status()["source_bytes"] == 0
    save(ours / "new.npy", noise(7, (4, 4)))
    (ours / "up").symlink_to(f"../{SECRET}")
    daemon.stop()
    daemon.start()
    eventually(lambda: cached(ours) >= {*NAMES, "new.npy"})
    assert cached(theirs) == set()


def test_a_mount_that_is_made_after_connecting_is_served(daemon, scratch, data, ours, theirs):
    (late := scratch / "late").mkdir()
    with Session(ROOT) as process:
        process.run(enter_mount_namespace)
        assert_reads(process, ours / NAMES[0], ours / NAMES[0])
        process.run(mount, ours, late)
        assert_reads(process, late / NAMES[0], ours / NAMES[0])
        process.run(unmount, late)
        process.run(mount, theirs, late)
        assert_reads(process, late / NAMES[1], theirs / NAMES[1])


def test_a_mount_over_a_cached_file_is_noticed_like_a_change(start_daemon, data, ours, theirs):
    start_daemon("--source", data, "--revalidate", "0.2")
    with Session(ROOT) as process:
        process.run(enter_mount_namespace)
        assert_reads(process, ours / NAMES[0], ours / NAMES[0])
        process.run(mount, theirs, ours)
        expected = np.load(theirs / NAMES[0]).tobytes()
        eventually(lambda: process.run(outcome, read, ours / NAMES[0]) == expected)


def read_as_if_over_nfs(scratch, url, volume, export):
    """This host may have no NFS client, so the daemon is shown a mount table that has one."""
    enter_mount_namespace()
    with Daemon(scratch / "own", "--source", f"/named={url}") as daemon:
        os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
        with Pod({"/data": volume}) as pod:
            (table := scratch / "mountinfo").write_text(
                "1 0 0:1 / / rw - overlay overlay rw\n"
                f"2 1 0:2 / /data rw - nfs another-address:{export} rw,vers=3,addr=192.0.2.2\n"
            )
            mount(table, f"/proc/{pod.run(os.getpid)}/mountinfo")
            own = pod.run(read, f"/data/{NAMES[0]}")
            [dataset] = pod.run(fc.status)["datasets"]
            assert dataset["roots"] == ["/data", "/named/ours"]
            return own, pod.run(read, f"/named/{SECRET}/{NAMES[0]}")


def test_an_nfs_volume_is_served_if_it_is_the_export_and_not_only_named_so(
    scratch, nfs, ours, theirs
):
    own, by_url = ROOT.run(read_as_if_over_nfs, scratch, nfs.url, ours, ours)
    assert_same(own, np.load(ours / NAMES[0]))
    assert_same(by_url, np.load(theirs / NAMES[0]))
    with pytest.raises(fc.NotServed, match="is another directory"):
        ROOT.run(read_as_if_over_nfs, scratch, nfs.url, theirs, ours)


def read_through_a_later_mount(directory):
    enter_mount_namespace()
    (late := directory / "data/late").mkdir()
    with Daemon(directory / "own", "--source", directory / "data") as daemon:
        os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
        read(directory / "data/ours" / NAMES[0])
        mount_tmpfs(late)
        return read(save(late / "x.npy", noise(3, (4, 4))))


def test_a_later_mount_that_the_daemon_has_too_is_served(scratch, ours):
    assert_same(ROOT.run(read_through_a_later_mount, scratch), noise(3, (4, 4)))


@pytest.fixture
def start_blind_daemon(start_daemon, scratch, data):
    """It is in a pid namespace of its own, where no signal but SIGKILL reaches it."""
    wrapper = scratch / "in-pid-namespace"
    wrapper.write_text(
        f'#!/bin/sh\nexec unshare -pf --mount-proc --kill-child {FEATURECACHED} "$@"'
    )
    wrapper.chmod(0o755)
    with contextlib.ExitStack() as kills:
        yield lambda *flags: kills.callback(
            start_daemon("--source", data, *flags, program=wrapper).kill
        )


def test_hidden_mounts_are_served_or_refused(start_blind_daemon, ours):
    start_blind_daemon()
    assert_same(read(ours / NAMES[0]), np.load(ours / NAMES[0]))
    start_blind_daemon("--hidden-mounts", "refuse")
    with pytest.raises(PermissionError, match="cannot see this process's mounts"):
        read(ours / NAMES[1])
    for _ in range(10):  # it may close the connection before or after the request is sent
        assert "hostPID" in ctl("status", expect=1).stderr


def test_a_pod_cannot_stop_a_daemon_that_refuses_hidden_mounts(start_daemon, data, ours):
    start_daemon("--source", data, "--hidden-mounts", "refuse")
    with Pod({"/data": ours}) as pod, pytest.raises(RuntimeError, match="daemon's own mounts"):
        pod.run(ctl, "stop")


def test_the_daemon_forgets_pods_that_have_ended(start_daemon, data, tmpfs, ours):
    daemon = start_daemon("--source", data, "--arena-dir", tmpfs)
    for number in range(5):
        with Pod({f"/volume{number}": ours}) as pod:
            assert pod.run(is_mapped, f"/volume{number}/{NAMES[0]}")
            pod.run(fc.warm, f"/volume{number}")
        eventually(lambda: not daemon.status()["clients"])
    daemon.stop()
    [state] = tmpfs.rglob("*state*")
    assert f"/volume{number}" in state.read_text()
    assert "/volume2" not in state.read_text()
