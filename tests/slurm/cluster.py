"""A real Slurm cluster on one host.

This process is the head node, with the controller and the file server. Each slurmd has its own
network, host name, cgroups, /tmp, /run and /dev/shm. The other directories are shared, as a home
directory would be. Jobs are tracked with version 1 cgroups, because their freezer can be mounted on
a host that uses either version.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rig.daemon import eventually

HEAD = "10.0.0.254"
NODES = {"node1": "10.0.0.1", "node2": "10.0.0.2"}
PATIENCE = 180  # seconds; only to end a hang

_OWN_CGROUPS = dict(
    line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split()
)
LIMITS_MEMORY = "memory" in _OWN_CGROUPS
_CONTROLLERS = ["freezer", "memory"] if LIMITS_MEMORY else ["freezer"]

_SLURM_CONF = """
ClusterName=test
SlurmctldHost=head
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdSpoolDir=/run/slurmd
SlurmdPidFile=/run/slurmd.pid
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
MessageTimeout=60
ProctrackType=proctrack/cgroup
TaskPlugin=task/{task_plugin}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
NodeName=node[1-2] CPUs=4 RealMemory=4000
PartitionName=all Nodes=ALL Default=yes
"""

_BOOT = """
hostname "$0"
for path in /tmp /run /dev/shm /sys/fs/cgroup; do mount -t tmpfs tmpfs $path; done
for name in "$@"; do mount --mkdir -t cgroup -o $name none /sys/fs/cgroup/$name; done
mkdir -p /run/slurmd "/run/jobs/$0"
exec slurmd -D
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command}:\n{result.stdout}{result.stderr}"
    return result.stdout


def set_up_head():
    """Connects the nodes' networks to this one. It changes only this process's namespaces."""
    assert os.getenv("IN_SLURM_TEST"), "run these tests with tools/slurm-test"
    assert not Path(__file__).is_relative_to("/tmp"), "the nodes cannot see a checkout in /tmp"
    run("hostname", "head")
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    hosts = {"localhost": "127.0.0.1", "head": HEAD, **NODES}
    Path("/run/hosts").write_text("".join(f"{hosts[name]} {name}\n" for name in hosts))
    run("mount", "--bind", "/run/hosts", "/etc/hosts")
    for name in _CONTROLLERS:
        run("mount", "--mkdir", "-t", "cgroup", "-o", name, "none", f"/run/cgroup/{name}")

    def bring_up(device, address, *where):
        commands = f"link set lo up\naddress add {address}/24 dev {device}\nlink set {device} up\n"
        run("ip", *where, "-batch", "-", input=commands)

    run("ip", "link", "add", "switch", "type", "bridge")
    bring_up("switch", HEAD)
    for node, address in NODES.items():
        run("ip", "netns", "add", node)
        run(*f"ip link add {node} up master switch type veth peer eth0 netns {node}".split())
        bring_up("eth0", address, "-netns", node)


def _remove_cgroup(top):
    """Kills what is still in it."""

    def is_gone():
        for path, _, _ in os.walk(top, topdown=False):
            with contextlib.suppress(OSError):
                for pid in Path(path, "cgroup.procs").read_text().split():
                    os.kill(int(pid), 9)
                os.rmdir(path)
        return not top.exists()

    eventually(is_gone, PATIENCE)


class Cluster(contextlib.ExitStack):
    """Keeps its config and logs in `directory`. $SLURM_CONF must be slurm.conf there."""

    def start(self, directory, *settings):
        self.directory = directory
        self._cgroups = {}
        self._servers = {}
        plugin = "cgroup" if LIMITS_MEMORY else "none"
        files = {
            "slurm": [_SLURM_CONF.format(directory=directory, task_plugin=plugin), *settings],
            "cgroup": ["CgroupPlugin=cgroup/v1", "ConstrainRAMSpace=yes"],
            "job_container": ["BasePath=/run/jobs"],
        }
        for name, lines in files.items():
            (directory / f"{name}.conf").write_text("\n".join(lines) + "\n")

        run("mungekey", f"--keyfile={directory}/munge.key-file")
        paths = ("socket", "key-file", "pid-file", "seed-file")
        self._spawn("munged", ["munged", "-F", *(f"--{p}={directory}/munge.{p}" for p in paths)])
        self._wait_for((directory / "munge.socket").exists)
        self._spawn("slurmctld", ["slurmctld", "-D"])
        for node in NODES:
            self._boot(node)
        self._wait_for(lambda: run("sinfo", "-Nho", "%t").split() == ["idle"] * len(NODES))

    def _wait_for(self, condition):
        def check():
            for log, process in self._servers.items():
                assert process.poll() is None, log.read_text()
            return condition()

        eventually(check, PATIENCE)

    def _spawn(self, name, command, **popen):
        log = self.directory / f"{name}.log"
        with log.open("w") as file:
            process = self._servers[log] = subprocess.Popen(
                command, stdout=file, stderr=file, **popen
            )
        self.enter_context(process)
        self.callback(process.kill)

    def _boot(self, node):
        groups = self._cgroups[node] = {}
        for name in _CONTROLLERS:
            parent = f"/run/cgroup/{name}{_OWN_CGROUPS.get(name, '')}"
            groups[name] = Path(tempfile.mkdtemp(prefix=f"fc-{node}-", dir=parent))
            self.callback(_remove_cgroup, groups[name])

        def enter():
            for group in groups.values():
                (group / "cgroup.procs").write_text(str(os.getpid()))

        namespaces = ["ip", "netns", "exec", node, "unshare", "--uts", "--cgroup"]
        self._spawn(node, [*namespaces, "sh", "-ec", _BOOT, node, *groups], preexec_fn=enter)

    def job(self, *options, launcher=(), **variables):
        """Starts a job on node1."""
        return self.enter_context(Job(options, launcher, variables))

    def shared_memory_of(self, job):
        """What counts against the job's memory limit."""
        (statistics,) = self._cgroups["node1"]["memory"].glob(f"slurm*/*/job_{job.id}/memory.stat")
        return int(statistics.read_text().split("total_shmem ")[1].split()[0])


class Job(subprocess.Popen):
    """A job that runs reader.py. job(expression) evaluates that there."""

    def __init__(self, options, launcher, variables):
        reader = sys.executable, Path(__file__).with_name("reader.py")
        super().__init__(
            ["srun", "--nodelist=node1", *options, *launcher, *reader],
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.id = self("os.environ['SLURM_JOB_ID']")

    def ask(self, expression):
        print(expression, file=self.stdin, flush=True)

    def answer(self):
        return json.loads(self.stdout.readline())

    def __call__(self, expression):
        self.ask(expression)
        return self.answer()

    def finish(self):
        self.stdin.close()
        assert self.wait(PATIENCE) == 0

    def cancel(self):
        run("scancel", self.id)
        self.wait(PATIENCE)
