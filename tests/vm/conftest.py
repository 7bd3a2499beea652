import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from guest import CLIPS, CONFIG, EXPORT, MOUNT, install, run


@pytest.fixture(scope="session", autouse=True)
def _machine():
    """Two users, and a kernel mount of an export with the defaults: secure, and root squashed.

    With `service`, it takes the steps of docs/operations.md#installing-the-service.
    """
    for name in ("alice", "bob"):
        run("useradd", "--create-home", name)
    (EXPORT / "clips").mkdir(parents=True)
    for number in range(CLIPS):
        clip = EXPORT / "clips" / f"{number}.npy"
        np.save(clip, np.random.default_rng(number).random((300, 2048)).astype("float16"))
        # The cache fetches once more a file that was written just before it was read.
        os.utime(clip, (time.time() - 3600,) * 2)
    np.save(EXPORT / "bob.npy", np.arange(5))
    shutil.chown(EXPORT / "bob.npy", "bob")
    (EXPORT / "bob.npy").chmod(0o600)

    Path("/etc/exports").write_text(f"{EXPORT} 127.0.0.1(ro,no_subtree_check)\n")
    run("systemctl", "restart", "nfs-server")
    MOUNT.mkdir()
    run("mount", "-t", "nfs", "-o", "vers=3", f"127.0.0.1:{EXPORT}", MOUNT)
    install()
    run("systemctl", "enable", "featurecache")


@pytest.fixture
def stopped_service():
    """For a test that starts the service itself."""
    config = CONFIG.read_text()
    yield
    run("systemctl", "stop", "featurecache.socket", "featurecache.service")
    run("systemctl", "reset-failed")
    CONFIG.write_text(config)


@pytest.fixture
def service(stopped_service):
    """The service as it was installed, with an empty cache."""
    run("systemctl", "start", "featurecache")


@pytest.fixture
def mount():
    """mount(path, *arguments) lasts for one test."""
    paths = []

    def add(path, *arguments):
        Path(path).mkdir(exist_ok=True)
        run("mount", *arguments, path)
        paths.append(path)

    yield add
    for path in paths:
        run("umount", "--lazy", path)
