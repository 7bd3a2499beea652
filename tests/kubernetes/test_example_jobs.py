"""The Jobs in examples/kubernetes, changed only to fit a small node that has no GPU."""

import re

import pytest
from kube import (
    apply,
    claim,
    eventually,
    get,
    kubectl,
    metrics,
    nfs3,
    parse,
    server_read_bytes,
    size_of,
)
from volumes import CLIPS, SUITE

from rig.build import PROJECT


@pytest.fixture
def namespace(request):
    """It has the claims "features" and "torch", and enforces a Pod Security Standard."""
    name = request.param
    labels = {"pod-security.kubernetes.io/enforce": name}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
    claim("features", name, **nfs3("features"))
    claim("torch", name, hostPath={"path": f"{SUITE}/torch"})
    return name


def complete(example, namespace):
    """Runs the example to its end, and returns its pods."""
    text = (PROJECT / "examples/kubernetes" / example).read_text()
    text = text.replace("100Gi", "256Mi").replace("--nproc-per-node=8", "--nproc-per-node=1")
    objects = parse(text)
    job = objects[-1]
    for each in objects:
        each["metadata"]["namespace"] = namespace
    pod = job["spec"]["template"]["spec"]
    pod["volumes"].append({"name": "torch", "persistentVolumeClaim": {"claimName": "torch"}})
    (trainer,) = pod["containers"]
    trainer["volumeMounts"].append({"name": "torch", "mountPath": "/opt/torch"})
    trainer["command"] += ["--epochs=2", "--batch-size=2"]
    del trainer["resources"]["limits"]["nvidia.com/gpu"]
    apply(*objects)

    def outcome():
        status = get("job", job["metadata"]["name"], "-n", namespace)["status"]
        return {each["type"] for each in status.get("conditions", [])} & {"Complete", "Failed"}

    selector = ["-n", namespace, "-l", "job-name"]
    assert eventually(outcome) == {"Complete"}, kubectl(
        "logs", *selector, "--all-containers", "--tail=40"
    )
    return get("pods", *selector)["items"]


def log(pod, container):
    return kubectl("logs", "-n", pod["metadata"]["namespace"], pod["metadata"]["name"], container)


@pytest.mark.parametrize("namespace", ["restricted"], indirect=True)
def test_a_job_with_a_sidecar_completes(node, namespace):
    before = server_read_bytes()
    (pod,) = complete("sidecar-job.yaml", namespace)
    assert f"epoch 1: {CLIPS // 2} steps" in log(pod, "trainer")
    assert server_read_bytes() - before == size_of("features")
    (sidecar,) = pod["status"]["initContainerStatuses"]
    assert sidecar["restartCount"] == 0 and sidecar["state"]["terminated"]["exitCode"] == 0


@pytest.mark.parametrize("namespace", ["privileged"], indirect=True)
def test_an_indexed_job_warms_its_shards_and_completes(chart, namespace):
    before = server_read_bytes()
    pods = complete("indexed-job.yaml", namespace)
    warmed = [int(re.findall(r"(\d+) files", log(pod, "warm"))[-1]) for pod in pods]
    assert len(warmed) == 2 and min(warmed) > 0 and sum(warmed) == 3 * CLIPS
    steps = -(-max(warmed) // 3 // 2)
    assert f"epoch 1: {steps} steps" in log(pods[0], "trainer")
    assert server_read_bytes() - before == size_of("features")
    assert metrics()["files"] == 3 * CLIPS
