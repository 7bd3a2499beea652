"""Processes with a root directory and mounts of their own, as in a container. They take root."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rig.build import FEATURECTL, PROJECT
from rig.users import Session, User

_NEW_MOUNTS = 0x20000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_DETACH = 2
_ROOT = User(0)

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, path: object) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def mount(what: Path | str, at: Path | str, kind: str = "", flags: int = _BIND) -> None:
    """A bind mount, unless told otherwise."""
    arguments = os.fsencode(what), os.fsencode(at), kind.encode(), ctypes.c_ulong(flags), None
    _check(_libc.mount(*arguments), at)


def mount_tmpfs(at: Path | str) -> None:
    mount("tmpfs", at, "tmpfs", 0)
    os.chmod(at, 0o755)


def unmount(at: Path | str) -> None:
    _check(_libc.umount2(os.fsencode(at), _DETACH), at)


def enter_mount_namespace() -> None:
    _check(_libc.unshare(_NEW_MOUNTS), "unshare")
    mount("none", "/", flags=_RECURSIVE | _PRIVATE)


def can_mount() -> bool:
    child = os.fork()
    if not child:
        os._exit(_libc.unshare(_NEW_MOUNTS) != 0)
    return os.waitpid(child, 0)[1] == 0


def _image() -> set[str]:
    """What Python and featurectl need."""
    system = ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sys", "/usr"]
    ours = [
        PROJECT,
        FEATURECTL.parents[1],
        sys.prefix,
        os.path.realpath(sys.prefix),
        sys.base_prefix,
    ]
    paths = {str(path) for path in system + ours if os.path.exists(path)}
    return {path for path in paths if not any(path.startswith(top + "/") for top in paths)}


class Pod(Session):
    """Has each of `volumes` at its key, the socket's directory, and no other data.

    Its root is a new tmpfs, or else the directory `root`, which several pods may use in turn.
    """

    def __init__(
        self, volumes: Mapping[str, Path], user: User = _ROOT, root: Path | None = None
    ) -> None:
        sockets = Path(os.environ["FEATURECACHE_SOCKET"]).parent
        self._volumes = {**volumes, str(sockets): sockets}
        self._given_root = root
        self._root = tempfile.mkdtemp(prefix="fc-pod-")
        super().__init__(user)
        self.run(os.getpid)  # waits for its mounts

    def prepare(self) -> None:
        enter_mount_namespace()
        if self._given_root:
            mount(self._given_root, self._root)
        else:
            mount_tmpfs(self._root)
        image = {path: Path(path) for path in sorted(_image())}
        for at, what in {**image, **self._volumes}.items():
            inside = Path(self._root + at)
            (inside if what.is_dir() else inside.parent).mkdir(parents=True, exist_ok=True)
            if not inside.exists():
                inside.touch()
            mount(what, inside, flags=_BIND | (_RECURSIVE if at in image else 0))
        os.chroot(self._root)

    def __exit__(self, *_: Any) -> None:
        super().__exit__()
        os.rmdir(self._root)
