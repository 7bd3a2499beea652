import pytest
from builds import RELEASES, TODAY
from corpus import write_corpus

from rig.daemon import Daemon
from rig.scratch import scratch_directory


@pytest.fixture(scope="session", params=RELEASES, ids=lambda build: build.name)
def release(request):
    if not request.param.featurecached.exists():
        pytest.fail(f"release {request.param.name} is not built: run tools/release-check")
    return request.param


@pytest.fixture(scope="session")
def corpus():
    """Shared by every test, so none may change it."""
    with scratch_directory("fc-corpus-") as directory:
        write_corpus(directory)
        yield directory


@pytest.fixture(scope="session")
def call(release, corpus):
    """call(build, function, ...) runs function(corpus, ...) on that build's package and daemon."""
    flags = "--source", corpus, "--capacity", "256M"
    with (
        scratch_directory("fc-") as top,
        Daemon(top / "release", *flags, program=release.featurecached) as released,
        Daemon(top / "today", *flags) as current,
    ):
        daemons = {release: released, TODAY: current}
        yield lambda build, function, *arguments: build.call(
            function, corpus, *arguments, daemon=daemons[build]
        )
