"""Writes the node's files: what its NFS server exports, and PyTorch for the trainers."""

import importlib.metadata
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

from rig.workload import backdate, generate

SUITE = "/opt/suite"  # where these files are on the node
DAEMON_PATH = '/mnt/the "team\'s" $(POD_IP) données'  # where the daemon's pod mounts the export
CLIPS = 12
LARGE_FILES = 40
LARGE_BYTES = 8 << 20


def save(path, seed, size=4096):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, np.random.default_rng(seed).integers(256, size=(size // 64, 64), dtype="uint8"))
    backdate(path)


def write_export(export):
    generate(export / "features", [40] * CLIPS, width=64)
    for number in range(CLIPS):
        save(export / f"clips/{number:02}.npy", number, 1 << 20)
    for number in range(LARGE_FILES):
        save(export / f"large/{number:02}.npy", 100 + number, LARGE_BYTES)

    # Everyone may read these, so only the mounts keep one team from another's files.
    for seed, name in enumerate(["a/own", "a/sub/own", "ab/secret", "b/secret"], 200):
        save(export / f"teams/{name}.npy", seed)
    save(export / "teams/a/large.npy", 210, 2 << 20)
    for name, target in {
        "relative": "sub/own.npy",
        "absolute": "/data/sub/own.npy",
        "up": "../b/secret.npy",
        "as-the-daemon": f"{DAEMON_PATH}/teams/b/secret.npy",
        "as-the-server": f"{SUITE}/export/teams/b/secret.npy",
    }.items():
        (export / f"teams/a/{name}.npy").symlink_to(target)


def copy_package(name, target):
    """Copies an installed package and what it requires. Its .pyc files stay valid."""
    package = importlib.metadata.distribution(name)
    for file in package.files:
        source = package.locate_file(file)
        if file.parts[0] != ".." and "include" not in file.parts and source.exists():
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target / file)
    for requirement in map(Requirement, package.requires or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            copy_package(requirement.name, target)


if __name__ == "__main__":
    os.umask(0o022)
    write_export(Path(sys.argv[1], "export"))
    copy_package("torch", Path(sys.argv[1], "torch"))
