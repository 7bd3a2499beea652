"""The cluster, as its operator and its users see it. tools/kubernetes-test starts it."""

import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

from volumes import DAEMON_PATH, SUITE

from rig.build import PROJECT

CHART = PROJECT / "packaging/helm/featurecache"
EXPORTED = Path(os.environ["NODE_FILES"], "export")  # a copy of what the node exports
NODE = "10.0.2.15"
NFS = {"nfs": {"server": NODE, "path": f"{SUITE}/export"}}  # which the kubelet mounts as NFSv4
SOCKET = {"hostPath": {"path": "/run/featurecache", "type": "Directory"}}
MIB = 1 << 20
MEMORY = 256 * MIB
VALUES = {
    "image": "featurecache:1",
    "memory": f"{MEMORY // MIB}Mi",
    "cpu": "100m",
    "sources": [
        {"path": DAEMON_PATH, "volume": {"persistentVolumeClaim": {"claimName": "export"}}}
    ],
}
HANG_SECONDS = 1200


def run(*command, input=None):
    result = subprocess.run(list(map(str, command)), input=input, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{result.stdout}{result.stderr}")
    return result.stdout


def kubectl(*arguments, input=None):
    return run("kubectl", *arguments, input=input)


def get(*arguments):
    return json.loads(kubectl("get", "-o", "json", *arguments))


def apply(*objects, options=()):
    kubectl("apply", *options, "-f", "-", input="\n".join(map(json.dumps, objects)))


def claim(name, namespace="default", **volume):
    """Makes a PersistentVolume, and a claim that is bound to it."""
    volume_name, size = f"{namespace}-{name}", {"storage": "1Gi"}
    both = {"accessModes": ["ReadOnlyMany"]}
    apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": volume_name},
            "spec": {**both, **volume, "capacity": size},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {**both, "volumeName": volume_name, "resources": {"requests": size}},
        },
    )


def nfs3(folder=""):
    path = f"{SUITE}/export/{folder}"
    return {"nfs": {"server": NODE, "path": path}, "mountOptions": ["nfsvers=3", "nolock"]}


def parse(manifest):
    """The objects in a YAML text."""
    options = ["--dry-run=client", "--validate=false", "-o", 'jsonpath={@}{"\\n"}']
    return list(map(json.loads, kubectl("create", *options, "-f-", input=manifest).splitlines()))


def helm(*verb, **values):
    return run("helm", *verb, "featurecache", CHART, "-f-", input=json.dumps(VALUES | values))


def install(**values):
    helm("upgrade", "--install", **values)
    kubectl("rollout", "status", "daemonset/featurecache", f"--timeout={HANG_SECONDS}s")


def eventually(condition):
    """Asks seldom, because the node is slow."""
    deadline = time.monotonic() + HANG_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, kubectl("describe", "pods", "--all-namespaces")
        time.sleep(2)
    return result


class Pod:
    def __init__(self, name):
        self.name = name

    @classmethod
    def create(cls, name, volumes, mounts, security, **spec):
        """A pod that waits for commands."""
        container = {"name": "main", "image": "featurecache:1", "command": ["sleep", "infinity"]}
        container |= {"volumeMounts": mounts, "securityContext": security}
        spec |= {"containers": [container], "terminationGracePeriodSeconds": 1}
        spec["volumes"] = [{"name": name, **volume} for name, volume in volumes.items()]
        apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        eventually(lambda: get("pod", name)["status"]["phase"] == "Running")
        return cls(name)

    def run(self, *command):
        return kubectl("exec", self.name, "--", *command)

    def python_command(self, script, *arguments):
        prelude = "import hashlib, json, sys, numpy as np, featurecache as fc\n"
        python = ["python3", "-u", "-c", prelude + script, *arguments]
        return ["kubectl", "exec", "-i", self.name, "--", *python]

    def python(self, script, *arguments):
        """The script prints its answer as JSON."""
        return json.loads(run(*self.python_command(script, *arguments), input=""))


def daemon_pod():
    (pod,) = get("pods", "-l", "app.kubernetes.io/name=featurecache")["items"]
    return pod


def featurectl(*arguments):
    return kubectl("exec", "daemonset/featurecache", "--", "featurectl", *arguments)


def metrics():
    url = f"http://{daemon_pod()['status']['podIP']}:9477/metrics"
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(url, timeout=HANG_SECONDS) as page:
        samples = [line.split() for line in page.read().decode().splitlines() if line[0] != "#"]
    return {name.removeprefix("featurecache_"): float(value) for name, value in samples}


def on_node(script):
    return Pod("node").run("nsenter", "--target", "1", "--mount", "--cgroup", "sh", "-ec", script)


def arena_bytes():
    return int(on_node("du -sB1 /dev/shm/featurecache").split()[0])


def server_read_bytes():
    return int(on_node("grep ^io /proc/net/rpc/nfsd").split()[1])


def size_of(folder):
    return sum(path.stat().st_size for path in (EXPORTED / folder).rglob("*.*"))
