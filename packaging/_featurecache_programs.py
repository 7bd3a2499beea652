"""The commands that pip installs. Each becomes the real program, which lies in the package's bin/.

This stands outside the package so that a command does not wait for NumPy to be imported.
"""

import importlib.util
import os
import signal
import sys


def _become(name: str) -> None:
    package = importlib.util.find_spec("featurecache")
    if not package or not package.origin:
        sys.exit(f"{name}: the featurecache package is missing; install it again")
    program = os.path.join(os.path.dirname(package.origin), "bin", name)
    # Python ignores these two, and exec() would pass that on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


def featurecached() -> None:
    _become("featurecached")


def featurectl() -> None:
    _become("featurectl")
