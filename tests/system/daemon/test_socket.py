"""Clients that break the protocol, stall or die. The layouts here are those of proto/wire.h."""

import errno
import os
import random
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from seeded_files import MIB, reads_right, save_many

import featurecache as fc
from rig.build import FEATURECACHED
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

HEADER = struct.Struct("=4sHHiIQ")
HELLO, SEGMENTS, OPEN, READ, LIST, CONTROL = range(1, 7)
OPEN_COPY = 8


def message(kind, body=b"", protocol=1, size=None):
    return HEADER.pack(b"FCCH", protocol, kind, 0, 0, len(body) if size is None else size) + body


def connect(daemon):
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(str(daemon.socket))
    return peer


def receive(peer):
    *_, status, _, size = HEADER.unpack(peer.recv(HEADER.size, socket.MSG_WAITALL))
    return status, peer.recv(size, socket.MSG_WAITALL) if size else b""


def read_request(daemon, path, length):
    with connect(daemon) as peer:
        peer.sendall(message(OPEN, struct.pack("=II", OPEN_COPY, 1) + bytes(path) + b"\0"))
        version = receive(peer)[1][16:56]
    body = struct.pack("=Q", 1) + version + struct.pack("=QQQ", 0, length, 0)
    return message(READ, body + bytes(path) + b"\0")


@pytest.mark.parametrize(
    ("sent", "code", "cause"),
    [
        (
            b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
            errno.EPROTO,
            "not the featurecache protocol",
        ),
        (b"x", errno.EPROTO, "not the featurecache protocol"),
        (message(HELLO, protocol=9), errno.EPROTONOSUPPORT, "protocol 9"),
        (message(OPEN, size=1 << 60), errno.EMSGSIZE, "at most"),
        (message(99), errno.EOPNOTSUPP, "type 99"),
        (message(SEGMENTS, bytes(4 * 65)), errno.EPROTO, "at most 64"),
        (message(OPEN, struct.pack("=II", 0, 2) + b"/a\0"), errno.EPROTO, "paths"),
        (message(OPEN, struct.pack("=II", 0, 1) + b"a//b\0"), errno.EPROTO, "normal form"),
        (message(READ, struct.pack("=Q", 1 << 62)), errno.EPROTO, "ranges"),
        (message(LIST, b"relative"), errno.EPROTO, "normal form"),
        (message(CONTROL, b"{"), errno.EPROTO, "not JSON"),
        (message(CONTROL, b"[" * 100_000), errno.EPROTO, "not JSON"),
        (message(CONTROL, b'{"verb": "dance"}'), errno.EOPNOTSUPP, "dance"),
        (message(CONTROL, b'{"verb": "evict"}'), errno.EINVAL, "needs a target"),
        (message(CONTROL, b'{"verb": "warm", "targets": [1]}'), errno.EINVAL, "a target must"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_garbage_is_answered_with_its_cause(daemon, data, sent, code, cause):
    with connect(daemon) as peer:
        peer.sendall(sent)
        status, text = receive(peer)
    assert status == -code
    assert cause in text.decode()
    assert reads_right(save_many(data, 1))


def test_random_bodies_harm_nothing(daemon, data):
    paths = save_many(data, 1)
    noise = random.Random(0)
    valid = read_request(daemon, paths[0], 100)[HEADER.size :]
    with connect(daemon) as peer:
        for _ in range(2000):
            body = bytearray(valid[: noise.choice([len(valid), noise.randrange(1, len(valid))])])
            body[noise.randrange(len(body))] = noise.randrange(256)
            peer.sendall(message(noise.choice([SEGMENTS, OPEN, READ, LIST, CONTROL]), body))
            assert receive(peer)[0] <= 0
    assert reads_right(paths)


def test_clients_that_never_read_delay_nobody(start_daemon, data):
    paths = save_many(data, 1, 64 * MIB)
    daemon = start_daemon("--source", data, "--capacity", "1M")
    request = read_request(daemon, paths[0], 64 * MIB)
    # Between them they ask for more than the daemon will have on its way to clients.
    deaf = [connect(daemon) for _ in range(10)]
    for peer in deaf:
        peer.sendall(request * 3)
    assert reads_right(paths)
    for peer in deaf:
        peer.close()


def test_a_client_stopped_mid_request_delays_nobody(daemon, data):
    with connect(daemon) as peer:
        peer.sendall(message(CONTROL, b'{"verb"', size=18))
        assert reads_right(save_many(data, 2))
        peer.sendall(b': "status"}')
        assert receive(peer)[0] == 0


def test_only_one_reply_with_fds_may_lie_unread(daemon):
    with connect(daemon) as peer:
        peer.sendall(message(HELLO) * 3)
        eventually(lambda: daemon.status()["clients"] == 1)
        assert [receive(peer)[0] for _ in range(3)] == [0, -errno.EPROTO, -errno.EPROTO]


def test_clients_that_die_mid_request_leave_nothing_behind(nfs_daemon, proxy, data):
    paths = save_many(data, 8, 2 * MIB)
    requests = [read_request(nfs_daemon, path, MIB) for path in paths]
    fds = Path(f"/proc/{nfs_daemon.process.pid}/fd")
    fc.warm(paths[0])
    with proxy.stalled():
        for request in requests:
            with connect(nfs_daemon) as peer:
                peer.sendall(message(HELLO) + request)
                peer.recv(1, socket.MSG_PEEK)
        assert reads_right(paths[:1])
        eventually(lambda: nfs_daemon.status()["clients"] == 1)
    assert reads_right(paths)
    eventually(lambda: sum("report" in os.path.realpath(fd) for fd in fds.iterdir()) == 1)


def test_a_second_daemon_leaves_the_first_alone(daemon, data):
    command = [FEATURECACHED, "--socket", daemon.socket, "--source", data]
    second = subprocess.run(command, capture_output=True, text=True, check=False)
    assert second.returncode == 1
    assert "another featurecached is running" in second.stderr
    assert reads_right(save_many(data, 1))
