"""Restarts, with this test in the part of systemd's fd store. tools/vm-test has the real one."""

import fcntl
import os
import select
import socket
import threading

import pytest
from seeded_files import MIB, fetched, memory, reads_right, save_many

import featurecache as fc
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized

FIRST_PASSED_FD = 3
ABOVE_PASSED_FDS = 500


class FdStore:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        self.stored = []  # of (name, fd)
        self.lock = threading.Lock()
        self.is_open = True
        self.thread = threading.Thread(target=self._serve)
        self.thread.start()

    def _serve(self):
        while self.is_open:
            select.select([self.socket], [], [], 0.1)
            self.names()

    def _receive(self):
        text, fds, _, _ = socket.recv_fds(self.socket, 4096, 1)
        fields = dict(line.split("=", 1) for line in text.decode().splitlines())
        if "FDSTOREREMOVE" in fields:
            for entry in [entry for entry in self.stored if entry[0] == fields["FDNAME"]]:
                self.stored.remove(entry)
                os.close(entry[1])
        for fd in fds:
            # systemd ignores an fd that it already has.
            if not any(os.path.sameopenfile(fd, other) for _, other in self.stored):
                kept = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, ABOVE_PASSED_FDS)
                self.stored.append((fields["FDNAME"], kept))
            os.close(fd)

    def names(self):
        """After every message that has been sent."""
        with self.lock:
            while select.select([self.socket], [], [], 0)[0]:
                self._receive()
            return [name for name, _ in self.stored]

    def use_real_names(self):
        """As release 0.1.0 did."""
        self.names()
        links = [(os.readlink(f"/proc/self/fd/{fd}"), fd) for _, fd in self.stored]
        self.stored = [(link.split()[0].removeprefix("/memfd:"), fd) for link, fd in links]

    def pass_to_child(self):
        for number, (_, fd) in enumerate(self.stored, FIRST_PASSED_FD):
            os.dup2(fd, number)
        os.environ.update(
            NOTIFY_SOCKET=self.socket.getsockname(),
            LISTEN_PID=str(os.getpid()),
            LISTEN_FDS=str(len(self.stored)),
            LISTEN_FDNAMES=":".join(name for name, _ in self.stored),
        )

    def close(self):
        self.is_open = False
        self.thread.join()
        self.socket.close()
        for _, fd in self.stored:
            os.close(fd)


@pytest.fixture
def store(scratch):
    store = FdStore(scratch / "notify")
    yield store
    store.close()


@pytest.mark.parametrize("from_release", [False, True])
def test_segments_survive_under_short_names_and_leave_when_evicted(
    store, start_daemon, data, from_release
):
    paths = save_many(data / "packed", 8) + save_many(data / "standalone", 2, 2 * MIB)
    daemon = start_daemon("--source", data, preexec_fn=store.pass_to_child, close_fds=False)
    fc.warm(data / "packed")
    for path in paths[8:]:
        os.close(fc.open_fd(path))

    for added in "first", "second":
        used = memory(daemon)["used"]
        daemon.stop()
        count = len(store.names())
        if from_release and added == "first":
            store.use_real_names()
        daemon.start()
        assert memory(daemon)["used"] == used
        assert reads_right(paths)
        assert fetched(daemon) == 0
        eventually(lambda count=count: len(store.names()) == count)
        paths += save_many(data / added, 3)
        fc.warm(data / added)

    names = store.names()
    assert len(set(names)) == len(names)
    assert {len(name) for name in names if "state" not in name} == {3}
    daemon.ctl("evict", "--all")
    eventually(lambda: memory(daemon)["used"] == 0 and len(store.names()) == 1)
