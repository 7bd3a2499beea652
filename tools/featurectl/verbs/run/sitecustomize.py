"""Switches featurecache.patch() on in each Python process under `featurectl run`.

Any Python 3 may run this, with or without the package, so it uses no recent syntax. It adds to the
start of every process, so it avoids `json` and `importlib.util`, which take milliseconds to import.
"""

import os
import sys


class _JsonOptions:
    """What the scanner behind json.loads needs to know."""

    strict = True
    object_hook = object_pairs_hook = parse_constant = None
    parse_float, parse_int = float, int


def _find_spec(name):
    specs = (each.find_spec(name, None) for each in sys.meta_path if hasattr(each, "find_spec"))
    return next(filter(None, specs), None)


def _import_patch() -> None:
    """Imports featurecache._patch but not the package itself, which would bring in NumPy."""
    if "featurecache" in sys.modules:
        return
    spec = _find_spec("featurecache")
    if spec is None or spec.origin is None:
        raise ImportError("it is not installed")
    package = sys.modules["featurecache"] = type(sys)("featurecache")
    package.__path__ = spec.submodule_search_locations
    try:
        __import__("featurecache._patch")
    finally:
        del sys.modules["featurecache"]


def _patch(run: str) -> None:
    try:
        from _json import make_scanner

        settings, _ = make_scanner(_JsonOptions)(run, 0)
        _import_patch()
        sys.modules["featurecache._patch"].patch_for_run(settings)
    except Exception as error:
        import json

        settings = json.loads(run)
        problem = "this Python cannot import featurecache: " + sys.executable + ": " + str(error)
        if os.path.exists(settings["report"]):  # a process may outlive the run
            with open(settings["report"], "a") as report:
                report.write(json.dumps({"problem": problem}) + "\n")


def _run_hidden_sitecustomize() -> None:
    """Imports the sitecustomize that this one hides, which then replaces it in sys.modules."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop(__name__)
    try:
        if _find_spec(__name__):
            __import__(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


try:
    _run_hidden_sitecustomize()  # first, since it may be what puts the package on the path
finally:
    # Patch only once. If one `run` starts another, two copies of this file are on the path.
    if "FEATURECACHE_RUN" in os.environ and "featurecache._patch" not in sys.modules:
        _patch(os.environ["FEATURECACHE_RUN"])
