"""The chart's daemon, and pods that mount its data from NFS at paths of their own."""

import hashlib
import json
import subprocess

import numpy as np
import pytest
from kube import (
    EXPORTED,
    MEMORY,
    NFS,
    NODE,
    SOCKET,
    Pod,
    arena_bytes,
    claim,
    daemon_pod,
    eventually,
    featurectl,
    install,
    kubectl,
    metrics,
    on_node,
    server_read_bytes,
    size_of,
)
from volumes import CLIPS, DAEMON_PATH, SUITE

pytestmark = pytest.mark.usefixtures("chart")

SOCKET_MOUNT = {"name": "socket", "mountPath": "/run/featurecache", "readOnly": True}

# For each path: the array's hash and the shared file that holds it, or the error.
READ = """
def read(path):
    try:
        rows = fc.open(path)[:]
    except OSError as error:
        return type(error).__name__, str(error)
    for span, rights, _, _, inode, *_ in map(str.split, open("/proc/self/maps")):
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= rows.ctypes.data < end:
            return hashlib.sha1(rows).hexdigest(), int(inode) if rights == "r--s" else None

print(json.dumps([read(path) for path in sys.argv[1:]]))
"""


def hash_of(name):
    return hashlib.sha1(np.load(EXPORTED / name)).hexdigest()


def names_in(folder):
    return sorted(f"{folder}/{path.name}" for path in (EXPORTED / folder).iterdir())


def user_pod(name, uid, **data_mount):
    yield Pod.create(
        name,
        {"socket": SOCKET, "data": NFS},
        [SOCKET_MOUNT, {"name": "data", "readOnly": True, **data_mount}],
        {"runAsUser": uid, "runAsGroup": uid},
    )
    kubectl("delete", "pod", name, "--wait=false")


@pytest.fixture(scope="module")
def alice(_release):
    yield from user_pod("alice", 1001, mountPath="/data")


@pytest.fixture(scope="module")
def bob(_release):
    yield from user_pod("bob", 1002, mountPath="/in/clips", subPath="clips")


@pytest.fixture(scope="module")
def team_a(_release):
    """It is root, as many pods are."""
    yield from user_pod("team-a", 0, mountPath="/data", subPath="teams/a")


def daemon_pid():
    return int(on_node("grep -lx featurecached /proc/[0-9]*/comm").split("/")[2])


def test_two_uids_share_one_copy(alice, bob):
    names, before = names_in("clips"), server_read_bytes()
    alice.run("featurectl", "warm", "/data/clips")
    first = alice.python(READ, *(f"/data/{name}" for name in names))
    second = bob.python(READ, *(f"/in/{name}" for name in names))

    assert [digest for digest, _ in first] == [hash_of(name) for name in names]
    assert first == second and all(inode for _, inode in first)
    assert server_read_bytes() - before == size_of("clips")
    assert metrics()["files"] == CLIPS
    assert "libnfs" in featurectl("status")


def test_a_pod_gets_only_what_is_under_its_sub_path(alice, team_a):
    alice.run("featurectl", "warm", *(f"/data/teams/{name}" for name in ["a/sub", "ab", "b"]))
    served = {
        "/data/own.npy": "teams/a/own.npy",
        "/data/sub/../own.npy": "teams/a/own.npy",
        "/data/relative.npy": "teams/a/sub/own.npy",
        "/data/absolute.npy": "teams/a/sub/own.npy",
    }
    outside = [
        "/data/../b/secret.npy",
        "/data/sub/../../ab/secret.npy",
        "/datab/secret.npy",
        "/data/up.npy",
        "/data/as-the-daemon.npy",
        "/data/as-the-server.npy",
        f"{DAEMON_PATH}/teams/b/secret.npy",
    ]
    answers = team_a.python(READ, *served, *outside)
    assert [digest for digest, _ in answers[: len(served)]] == list(map(hash_of, served.values()))
    for path, (error, _) in zip(outside, answers[len(served) :], strict=True):
        assert error in ("FileNotFoundError", "PermissionError", "NotServed"), path
    listing = team_a.run("featurectl", "ls")
    assert "own.npy" in listing and "secret" not in listing


def test_a_sibling_is_not_in_the_memory_that_a_pod_maps(alice, team_a):
    names = ["teams/a/own.npy", "teams/b/secret.npy"]
    alice.run("featurectl", "warm", "--name", "both", *(f"/data/{name}" for name in names))
    script = """
import ctypes
digest = hashlib.sha1(fc.open("/data/own.npy")[:]).hexdigest()
mapped = b""
for line in open("/proc/self/maps"):
    if "featurecache" in line and "r--s" in line:
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        mapped += ctypes.string_at(start, min(end - start, 1 << 20))
print(json.dumps([digest, bytes.fromhex(sys.argv[1]) in mapped or b"secret" in mapped]))
"""
    secret = np.load(EXPORTED / names[1])[0].tobytes()
    assert team_a.python(script, secret.hex()) == [hash_of(names[0]), False]


def test_the_arena_is_closed_to_users_of_the_node_and_to_root_in_a_pod(team_a):
    script = """
import errno, os
try:
    os.open(f"/proc/self/fd/{fc.open_fd('/data/large.npy')}", os.O_RDWR)
except OSError as error:
    print(json.dumps(errno.errorcode[error.errno]))
"""
    assert team_a.python(script) == "EROFS"
    with pytest.raises(RuntimeError, match="Permission denied"):
        on_node("setpriv --reuid 1001 ls /dev/shm/featurecache/segments")


def test_results_stay_within_a_pod(alice):
    script = """
import os
decode = fc.Decoder(lambda file: np.frombuffer(os.urandom(16), "uint8"), version=1, check=False)
print(fc.open("/data/clips/00.npy", decode=decode)[:].tolist())
"""
    for twin in user_pod("twin", 1001, mountPath="/data"):
        assert alice.python(script) == alice.python(script) != twin.python(script)


def test_an_upgrade_in_mid_epoch_fetches_nothing(bob):
    script = """
clips = fc.Clips("/in/clips")
loader = fc.Loader({"rows": clips}, batch_size=1, prefetch=0, framework="numpy")
for batch in loader:
    print(json.dumps([int(batch["index"][0]), hashlib.sha1(batch["rows"][0]).hexdigest()]))
    sys.stdin.readline()
"""
    bob.run("featurectl", "pin", "/in/clips")
    old, before = daemon_pod(), server_read_bytes()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(bob.python_command(script), **pipes) as trainer:
        print("\n" * (CLIPS // 2 - 1), end="", file=trainer.stdin, flush=True)
        lines = [trainer.stdout.readline() for _ in range(CLIPS // 2)]
        install(image="trainer:1")
        lines += trainer.communicate()[0].splitlines()

    hashes = list(map(hash_of, names_in("clips")))
    assert trainer.returncode == 0
    assert sorted(map(json.loads, lines)) == [list(each) for each in enumerate(hashes)]
    assert daemon_pod()["metadata"]["uid"] != old["metadata"]["uid"]
    # A new process has nothing mapped, so all that it reads comes from the new daemon.
    again = bob.python(READ, *(f"/in/{name}" for name in names_in("clips")))
    assert [digest for digest, inode in again if inode] == hashes
    assert server_read_bytes() == before
    assert metrics()["memory_pinned_bytes"] >= size_of("clips")


def test_the_memory_limit_is_kept_across_an_upgrade(alice):
    def read_too_much():
        with pytest.raises(RuntimeError, match="fit"):
            alice.run("featurectl", "warm", "/data/large")
        script = "print(json.dumps([fc.open(path)[-1].tolist() for path in sys.argv[1:]]))"
        assert alice.python(script, *(f"/data/{name}" for name in names)) == last_rows

        group = f"/sys/fs/cgroup$(cut -d: -f3 /proc/{daemon_pid()}/cgroup)"
        lines = on_node(f"cd {group}; grep . memory.max; cat memory.events memory.stat").split("\n")
        counts = {name: int(value) for name, value in map(str.split, lines[1:-1])}
        arena = arena_bytes()
        assert int(lines[0]) == MEMORY and counts["oom"] == 0
        assert MEMORY / 2 < arena < MEMORY - counts["anon"]
        assert arena + metrics()["memory_available_bytes"] <= MEMORY
        assert daemon_pod()["status"]["containerStatuses"][0]["restartCount"] == 0
        return counts["shmem"]

    names = names_in("large")
    last_rows = [np.load(EXPORTED / name, mmap_mode="r")[-1].tolist() for name in names]
    assert size_of("large") > MEMORY
    assert read_too_much() > MEMORY / 2
    # The kernel does not charge the new pod for the arena. Only the daemon keeps it to the limit.
    install(settings={"capacity": "1G"})
    assert read_too_much() < MEMORY / 2


def test_a_url_a_host_path_and_the_disk_tier():
    on_the_node = {"hostPath": {"path": f"{SUITE}/export/clips"}}
    url = f"nfs://{NODE}{SUITE}/export/teams"
    sources = [{"path": "/local", "volume": on_the_node}, {"path": "/public", "url": url}]
    install(sources=sources, diskDir="/var/cache/feature cache", hostNetwork=True)
    claim("socket", **SOCKET)
    pod = Pod.create(
        "carol",
        {"socket": {"persistentVolumeClaim": {"claimName": "socket"}}, "data": on_the_node},
        [SOCKET_MOUNT, {"name": "data", "mountPath": "/data"}],
        {"runAsUser": 1003},
    )
    pod.run("featurectl", "warm", "--to", "disk", "/data")
    assert metrics()["disk_files"] == CLIPS
    # It has not mounted the export, and a URL is open to it all the same.
    answers = pod.python(READ, "/data/03.npy", "/public/b/secret.npy")
    expected = [hash_of("clips/03.npy"), hash_of("teams/b/secret.npy")]
    assert [digest for digest, _ in answers] == expected


def test_the_arena_is_spread_over_numa_nodes(alice):
    alice.run("featurectl", "warm", "/data/clips")
    segments = on_node(f"grep /segments/ /proc/{daemon_pid()}/numa_maps").splitlines()
    assert segments and all("interleave:0-1" in line for line in segments)


def test_a_daemon_that_hangs_is_replaced_and_keeps_its_cache(alice):
    alice.run("featurectl", "warm", "/data/clips")
    on_node(f"kill -STOP {daemon_pid()}")

    def has_restarted():
        (status,) = daemon_pod()["status"]["containerStatuses"]
        return status["restartCount"] == 1 and status["ready"]

    eventually(has_restarted)
    assert metrics()["files"] == CLIPS
