"""Arrays and batches from the host's one shared RAM copy of files on NFS."""

from featurecache._array import Array, open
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
from featurecache._files import keys, read_bytes

__all__ = [
    "Array",
    "Clips",
    "FormatError",
    "NotServed",
    "Unavailable",
    "__version__",
    "cancel",
    "clients",
    "evict",
    "keys",
    "open",
    "pin",
    "read_bytes",
    "refresh",
    "status",
    "unpin",
    "verify",
    "warm",
]
