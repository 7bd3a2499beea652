"""The examples in docs/kubernetes.md, from installing the chart to freeing the node's memory.

tools/kubernetes/images has followed docs/kubernetes.md#the-image, with buildah and a local base.
"""

from kube import MIB, NODE, arena_bytes, claim, eventually, featurectl, get, kubectl, metrics, nfs3
from volumes import CLIPS, SUITE

from rig.build import PROJECT
from rig.docs import code_of, run_shell


def test_install_use_and_uninstall(chart, scratch):
    values = code_of("docs/kubernetes.md#the-chart").replace("400Gi", "256Mi")
    values = values.replace("filer", NODE).replace("/vol/", f"{SUITE}/export/")
    (scratch / "values.yaml").write_text(values)
    (scratch / "packaging").symlink_to(PROJECT / "packaging")
    assert "/features" in run_shell("docs/kubernetes.md#the-chart/2", scratch)

    claim("features", **nfs3("features"))
    kubectl("apply", "-f-", input=code_of("docs/kubernetes.md#a-pod-that-uses-the-cache"))
    eventually(lambda: get("pod", "reader")["status"]["phase"] in ("Succeeded", "Failed"))
    assert metrics()["files"] == CLIPS, kubectl("logs", "reader")

    featurectl("pin", "/features")
    assert arena_bytes() > MIB / 4
    run_shell("docs/kubernetes.md#upgrades-and-memory", scratch)
    assert arena_bytes() < MIB / 64
