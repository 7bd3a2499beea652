"""Variants of DLIO's reader of .npz files. DLIO imports them, for the `dlio` group."""

from __future__ import annotations

import io
import os
import subprocess
from typing import Any
from urllib.parse import quote, urlsplit

import numpy as np
from dlio_benchmark.reader.npz_reader import NPZReader


class NoReader(NPZReader):
    def open(self, filename: str) -> Any:
        return np.empty((1, 1, 1), np.uint8)


class NfsReader(NPZReader):
    """Reads from the server in $NFS_URL, whose export has the same path as the local files."""

    def open(self, filename: str) -> Any:
        url = urlsplit(os.environ["NFS_URL"])._replace(path=quote(filename)).geturl()
        return np.load(io.BytesIO(subprocess.check_output(["nfs-cat", url])))["x"]
