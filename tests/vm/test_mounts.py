"""Clients whose kernel NFS mounts are not the daemon's: automounts, other addresses, subPaths."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from guest import CONFIG, EXPORT, MOUNT, python_as, run, server_read_bytes, status

VOLUME = Path("/mnt/volume")

READ = """
def check(directory):
    for clip in sorted((guest.EXPORT / "clips").iterdir()):
        assert np.array_equal(fc.open(f"{directory}/{clip.name}")[:], np.load(clip))
def refusal(path):
    try:
        fc.open(path)
    except fc.NotServed as error:
        return str(error)
    raise AssertionError(f"{path} was served")
"""


def in_container(mounts, script):
    """Runs as alice, in a mount namespace that lacks the host's mount and has run `mounts`."""
    VOLUME.mkdir(exist_ok=True)
    prepare = f'umount --lazy {MOUNT} && {mounts} && exec "$@"'
    return run("unshare", "--mount", "sh", "-c", prepare, "-", *python_as("alice", READ + script))


@pytest.mark.parametrize("at", [MOUNT, VOLUME], ids=["same path", "own path"])
@pytest.mark.parametrize("version", ["3", "4.2"])
def test_a_mount_through_another_address_shares_the_one_copy(service, at, version):
    run("featurectl", "warm", MOUNT / "clips")
    fetched = server_read_bytes()
    in_container(f"mount -t nfs -o vers={version} 127.0.0.2:{EXPORT} {at}", f"check('{at}/clips')")
    assert server_read_bytes() == fetched


@pytest.mark.parametrize("source", [MOUNT, f"/named=nfs://127.0.0.1{EXPORT}"], ids=["mount", "url"])
@pytest.mark.parametrize(
    "mounts",
    [
        f"mount -t nfs -o vers=3 127.0.0.2:{EXPORT}/clips {VOLUME}",
        f"mount -t nfs -o vers=3 127.0.0.1:{EXPORT} {MOUNT} && "
        f"mount --bind {MOUNT}/clips {VOLUME} && umount {MOUNT}",
    ],
    ids=["subdirectory", "subPath"],
)
def test_a_part_of_an_export_is_served_and_nothing_beside_it(service, source, mounts):
    CONFIG.write_text(json.dumps({"source": str(source)}))
    run("systemctl", "restart", "featurecache")
    script = f"""
check("{VOLUME}")
refusal("{VOLUME}/../bob.npy")
refusal("{MOUNT}/clips/0.npy")
[dataset] = fc.status()["datasets"]
assert [root for root in dataset["roots"] if root != "/named/clips"] == ["{VOLUME}"]
"""
    in_container(mounts, script)
    assert status()["source_bytes"] > 0


def test_a_mount_that_is_only_named_like_a_source_is_refused(service):
    """The server has replaced the directory, so one name stands for two."""
    named, old = EXPORT / "named", EXPORT / "old"
    named.mkdir()
    np.save(named / "x.npy", np.arange(3))
    replace = f"mv {named} {old} && mkdir {named} && cp {EXPORT}/clips/0.npy {named}/x.npy"
    try:
        in_container(
            f"mount -t nfs -o vers=3 127.0.0.2:{named} {VOLUME} && {replace}",
            f"assert 'another directory' in refusal('{VOLUME}/x.npy')",
        )
    finally:
        shutil.rmtree(named)
        shutil.rmtree(old)


@pytest.fixture
def automount():
    """It is not mounted yet."""
    path = Path("/mnt/auto")
    options = "--automount=yes", "--type=nfs", "--options=vers=3"
    run("systemd-mount", *options, f"127.0.0.1:{EXPORT}", path)
    assert f"{path} nfs" not in mounted()
    yield path
    run("systemd-mount", "--umount", path, check=False)


def mounted():
    return Path("/proc/mounts").read_text()


def test_an_automount_is_served_to_a_process_that_connected_before_it(service, automount):
    script = f"check('{MOUNT}/clips'); check('{automount}/clips')"
    run(*python_as("alice", READ + script))
    assert f"{automount} nfs" in mounted()


@pytest.mark.parametrize("first", ["", f"fc.warm('{VOLUME}/auto/clips');"], ids=["read", "warm"])
def test_an_automount_is_served_under_a_containers_own_path(service, automount, first):
    CONFIG.write_text(json.dumps({"source": str(automount.parent)}))
    run("systemctl", "restart", "featurecache")
    VOLUME.mkdir(exist_ok=True)
    prepare = f'mount --rbind {automount.parent} {VOLUME} && exec "$@"'
    script = python_as("alice", f"{READ}{first}check('{VOLUME}/auto/clips')")
    run("unshare", "--mount", "--propagation", "slave", "sh", "-c", prepare, "-", *script)
