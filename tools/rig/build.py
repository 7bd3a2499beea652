"""Where the programs under test are."""

import os
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FEATURECACHE_BUILD", PROJECT / "build")).resolve()
FEATURECACHED = Path(os.environ.get("FEATURECACHE_DAEMON", BUILD / "bin" / "featurecached"))
FEATURECTL = BUILD / "bin" / "featurectl"
PYTHON_PATH = BUILD / "python"
