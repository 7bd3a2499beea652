"""A real NFSv3 server on loopback, and a proxy that counts, delays and breaks its traffic."""

from __future__ import annotations

import contextlib
import os
import random
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from rig.build import BUILD
from rig.daemon import eventually

PROXY = BUILD / "bin" / "nfs-proxy"
NO_RPCBIND = BUILD / "lib" / "libno-rpcbind.so"

# In the order of their numbers in RFC 1813.
PROCEDURES = (
    *("NULL", "GETATTR", "SETATTR", "LOOKUP", "ACCESS", "READLINK", "READ", "WRITE", "CREATE"),
    *("MKDIR", "SYMLINK", "MKNOD", "REMOVE", "RMDIR", "RENAME", "LINK", "READDIR", "READDIRPLUS"),
    *("FSSTAT", "FSINFO", "PATHCONF", "COMMIT"),
)

_CAP_DAC_READ_SEARCH = 2

_CONFIG = """
NFS_CORE_PARAM {{
    Bind_addr = {address}; NFS_Port = {nfs_port}; MNT_Port = {mount_port}; Protocols = 3;
    Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false;
    # Version 6 otherwise needs CAP_SYS_RESOURCE. Version 4 only warns of a key that it lacks.
    Allow_Set_Io_Flusher_Fail = true;
}}
NFSV4 {{ Graceless = true; RecoveryRoot = "{state}"; }}
NFS_KRB5 {{ Active_krb5 = false; }}
MDCACHE {{ Dir_Chunk = 0; }}
EXPORT {{
    Export_Id = 1; Path = "{export}"; Pseudo = /export; Protocols = 3; Transports = TCP;
    Access_Type = RO; SecType = sys; Squash = {squash}; PrivilegedPort = {secure};
    MaxRead = {max_read}; PrefRead = {max_read}; Attr_Expiration_Time = 0;
    FSAL {{ Name = VFS; }}
}}
"""


class NfsUnavailable(RuntimeError):
    """No NFS server can run here. The message says why."""


def free_port() -> int:
    """Below the ephemeral range, so that no connection takes it while the server is down."""
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


def _find_ganesha() -> str:
    program = shutil.which("ganesha.nfsd")
    if not program:
        raise NfsUnavailable("nfs-ganesha and nfs-ganesha-vfs are not installed")
    status = Path("/proc/self/status").read_text()
    if not int(status.split("CapEff:")[1].split()[0], 16) >> _CAP_DAC_READ_SEARCH & 1:
        raise NfsUnavailable("nfs-ganesha needs root, with CAP_DAC_READ_SEARCH")
    if not NO_RPCBIND.exists():
        raise FileNotFoundError(f"{NO_RPCBIND} is missing: build with -DFEATURECACHE_TESTS=ON")
    return program


class NfsServer:
    """nfs-ganesha, exporting `export` read-only and showing each change to it at once.

    Root is squashed unless told otherwise, so files must be readable by nobody. A `secure` export
    takes only reserved ports, which a Proxy does not use.
    """

    def __init__(
        self,
        export: str | os.PathLike[str],
        *,
        root_squash: bool = True,
        secure: bool = False,
        max_read: int = 1 << 20,
        address: str = "127.0.0.1",
    ) -> None:
        self._program = _find_ganesha()
        self.address = address
        self.export = Path(export).resolve()
        self.nfs_port = self.mount_port = free_port()
        while self.mount_port == self.nfs_port:
            self.mount_port = free_port()
        self._state = Path(tempfile.mkdtemp(prefix="fc-nfs-"))
        self.log = self._state / "log"
        (self._state / "conf").write_text(
            _CONFIG.format(
                address=address,
                nfs_port=self.nfs_port,
                mount_port=self.mount_port,
                state=self._state,
                export=self.export,
                squash="root_squash" if root_squash else "no_root_squash",
                secure=str(secure).lower(),
                max_read=max_read,
            )
        )
        try:
            self.start()
        except BaseException:
            shutil.rmtree(self._state)
            raise

    def url_through(self, nfs_port: int) -> str:
        path = quote(str(self.export))
        return f"nfs://{self.address}{path}?nfsport={nfs_port}&mountport={self.mount_port}"

    @property
    def url(self) -> str:
        return self.url_through(self.nfs_port)

    def start(self) -> None:
        """After kill(), on the same ports and with the same file handles."""
        state = self._state
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self._program, "-F", "-f", state / "conf", "-L", self.log, "-p", state / "pid"],
                env={**os.environ, "LD_PRELOAD": str(NO_RPCBIND)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._exports)
        except BaseException:
            self.kill()
            raise

    def _exports(self) -> bool:
        """Asks for the list of exports (MOUNT version 3, procedure 5)."""
        if self.process.poll() is None:
            try:
                with socket.create_connection((self.address, self.mount_port), 10) as mountd:
                    mountd.sendall(struct.pack(">7I16x", 0x80000028, 1, 0, 2, 100005, 3, 5))
                    reply = mountd.recv(4096)
            except OSError:
                return False
            if not reply or os.fsencode(self.export) in reply:
                return bool(reply)
        lines = self.log.read_text(errors="replace").splitlines()
        causes = [line for line in lines if any(w in line for w in (":CRIT", ":MAJ", ":FATAL"))]
        raise NfsUnavailable(
            f"nfs-ganesha cannot export {self.export}, as on overlayfs or without /etc/mtab:\n"
            + "\n".join((causes or lines)[-5:])
        )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stall(self) -> None:
        """Connections are still accepted, but nothing is answered until resume()."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self._state)

    def __enter__(self) -> NfsServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Proxy:
    """Adds `delay_ms` to each round trip to `server`. MOUNT goes round it."""

    def __init__(self, server: NfsServer, delay_ms: float = 0) -> None:
        self.process = subprocess.Popen(
            [PROXY, server.address, str(server.nfs_port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        self.port = self._answer()[0]
        self.url = server.url_through(self.port)
        self.delay(delay_ms)

    def _answer(self) -> list[int]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"nfs-proxy ended with {self.process.wait()}")
        return [int(word) for word in line.split()]

    def _command(self, *words: object) -> list[int]:
        assert self.process.stdin
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        return self._answer()

    @property
    def bytes(self) -> int:
        """Of replies so far, headers included."""
        return self._command("count")[0]

    @property
    def connections(self) -> int:
        """Accepted so far."""
        return self._command("count")[1]

    @property
    def faults(self) -> int:
        """Replies that cut(), hang() and fail() have struck so far."""
        return self._command("count")[2]

    @property
    def most_in_flight(self) -> int:
        """The most calls that one connection has had unanswered at once."""
        return self._command("count")[3]

    @property
    def calls(self) -> Counter[str]:
        """So far, by procedure: `(proxy.calls - before)["READ"]`, or `.total()`."""
        return +Counter(dict(zip(PROCEDURES, self._command("count")[4:], strict=True)))

    def delay(self, milliseconds: float) -> None:
        self._command("delay", round(milliseconds * 1000))

    def cut(self, at: int, *, times: int = 1, procedure: str = "READ") -> None:
        """Closes the connection after `at` bytes of a reply, or one short of its end."""
        self._command("cut", at, PROCEDURES.index(procedure), times)

    def hang(self, at: int, *, times: int = 1, procedure: str = "READ") -> None:
        """As cut(), but the connection stays open and silent."""
        self._command("hang", at, PROCEDURES.index(procedure), times)

    def fail(self, status: int, *, times: int = 1, procedure: str = "READ") -> None:
        """Replaces a reply with that nfsstat3."""
        self._command("fail", status, PROCEDURES.index(procedure), times)

    def fragment(self, size: int) -> None:
        """Splits replies into RPC fragments of `size` bytes. 0 ends it."""
        self._command("fragment", size)

    def shorten(self, size: int) -> None:
        """Answers no READ with more than `size` bytes. 0 ends it."""
        self._command("shorten", size)

    def strip_attributes(self, strip: bool = True) -> None:
        """Leaves the file's attributes out of READ replies, as the protocol allows."""
        self._command("strip", int(strip))

    def collide(self, collide: bool = True, *, ctimes: bool = False) -> None:
        """Gives all regular files one file id. With `ctimes`, a file's ctime is also its mtime."""
        self._command("collide", collide * (1 + ctimes))

    def zero_fsids(self, zero: bool = True) -> None:
        """nfs-ganesha 4.3 does this to an entry of a listing now and then."""
        self._command("zero-fsids", int(zero))

    def stall(self) -> None:
        """Holds every reply back until resume()."""
        self._command("stall", 1)

    def resume(self) -> None:
        self._command("stall", 0)

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        self.stall()
        try:
            yield
        finally:
            self.resume()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def __enter__(self) -> Proxy:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
