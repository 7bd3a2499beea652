"""Arrays and batches from the host's one shared RAM copy of files on NFS."""

from featurecache._array import Array, keys, open
from featurecache._clips import Clips
from featurecache._control import (
    cancel,
    clients,
    evict,
    pin,
    refresh,
    status,
    unpin,
    verify,
    warm,
)
from featurecache._core import VERSION as __version__
from featurecache._core import FormatError, NotServed, Unavailable
from featurecache._dataset import Dataset, collate
from featurecache._decoding.decoder import Decoder
from featurecache._feeding.per_sample import PerSample
from featurecache._file_object import file
from featurecache._files import open_fd, read_bytes
from featurecache._load import load
from featurecache._loader import Loader
from featurecache._patch import patch, unpatch
from featurecache._window import Window

__all__ = [
    "Array",
    "Clips",
    "Dataset",
    "Decoder",
    "FormatError",
    "Loader",
    "NotServed",
    "PerSample",
    "Unavailable",
    "Window",
    "__version__",
    "cancel",
    "clients",
    "collate",
    "evict",
    "file",
    "keys",
    "load",
    "open",
    "open_fd",
    "patch",
    "pin",
    "read_bytes",
    "refresh",
    "status",
    "unpatch",
    "unpin",
    "verify",
    "warm",
]
