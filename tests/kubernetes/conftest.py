import pytest
from kube import Pod, claim, featurectl, install, nfs3


@pytest.fixture(scope="session")
def node():
    """The pod through which on_node() runs commands."""
    Pod.create("node", {}, [], {"privileged": True}, hostPID=True, hostNetwork=True)


@pytest.fixture(scope="session")
def _release(node):
    claim("export", **nfs3())
    install()


@pytest.fixture
def chart(_release):
    """The chart with the values in kube.py, and an empty cache."""
    install()
    featurectl("evict", "--all", "--force")
