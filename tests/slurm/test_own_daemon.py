"""What Slurm does to a user's own daemon, and to the other jobs that use it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import reader
from cluster import LIMITS_MEMORY, PATIENCE, Job, run
from reader import CLIPS, SIZE

from rig.daemon import eventually
from rig.workload import backdate

DAEMON = "fc.status()['pid']"
CAPACITY = "fc.status()['memory']['capacity']"
HOLD_ALL = "hold(*range(CLIPS))"


@pytest.fixture(autouse=True)
def _clips(data):
    for number in range(CLIPS):
        path = data / Path(reader.path(number)).name
        np.save(path, reader.clip(number))
        backdate(path)


def start_daemon_in(job):
    assert job("hold(0)")
    return job(DAEMON)


def wait_for_end(pid):
    eventually(lambda: not Path(f"/proc/{pid}").exists(), PATIENCE)


@pytest.mark.parametrize("end", [Job.finish, Job.cancel])
def test_a_job_goes_on_when_the_job_that_started_the_daemon_ends(cluster, proxy, end):
    first, second = cluster.job(), cluster.job()
    daemon = start_daemon_in(first)
    assert second("hold(1, 2)")
    seen = second("train(4)")
    assert second(DAEMON) == daemon

    # The daemon ends in the middle of the second job's fetches.
    with proxy.stalled():
        calls = proxy.calls.total()
        second.ask("train(CLIPS - 4)")
        eventually(lambda: proxy.calls.total() > calls, PATIENCE)
        end(first)
        wait_for_end(daemon)
    assert sorted(seen + second.answer()) == list(range(CLIPS))
    assert second("hold()")
    assert second(HOLD_ALL)
    assert f"/job_{second.id}/" in Path(f"/proc/{second(DAEMON)}/cgroup").read_text()
    second.finish()


def test_a_job_that_has_mapped_everything_fetches_nothing_again(cluster, proxy):
    first, second = cluster.job(), cluster.job()
    daemon = start_daemon_in(first)
    assert second("warm()") == 0
    assert second(HOLD_ALL)
    first.finish()
    wait_for_end(daemon)
    reads = proxy.calls["READ"]
    assert second(HOLD_ALL)
    assert proxy.calls["READ"] == reads


def test_a_warm_fails_when_its_daemon_ends_and_works_when_run_again(cluster, proxy):
    first, second = cluster.job(), cluster.job()
    start_daemon_in(first)
    with proxy.stalled():
        second.ask("warm()")
        eventually(lambda: first("fc.status()['jobs']"), PATIENCE)
        first.finish()
        assert second.answer() == 3
    assert second("warm()") == 0


def test_any_reader_is_served_again_after_its_daemon_ends(cluster, data, shared, monkeypatch):
    copy = shutil.copytree(data, shared / "data")
    monkeypatch.setenv("DATA", str(copy))
    monkeypatch.delenv("FEATURECACHE_SOURCE")
    first = cluster.job()
    daemon = start_daemon_in(first)
    second = cluster.job(launcher=["featurectl", "run", "--any-reader", "--data", copy, "--"])
    assert second("is_served(1)")
    first.finish()
    wait_for_end(daemon)
    eventually(lambda: second("is_served(2)"), PATIENCE)
    second.finish()


def test_a_warm_in_a_step_of_its_own_is_lost(cluster, proxy):
    warm = "srun featurectl warm /data"
    run("salloc", "--nodes=1", "sh", "-ec", f"{warm}; {warm}")
    assert proxy.bytes >= 2 * SIZE


@pytest.mark.skipif(not LIMITS_MEMORY, reason="it needs the memory controller of cgroup v1")
def test_the_cache_counts_against_the_memory_of_the_job_that_started_the_daemon(cluster):
    first, second = cluster.job("--mem=400M"), cluster.job("--mem=2000M")
    daemon = start_daemon_in(first)
    assert second("warm()") == 0
    assert second(HOLD_ALL)
    assert cluster.shared_memory_of(first) >= SIZE
    assert cluster.shared_memory_of(second) < SIZE / 10
    assert 100 << 20 < second(CAPACITY) <= 200 << 20

    first.finish()
    wait_for_end(daemon)
    assert second("warm()") == 0
    assert cluster.shared_memory_of(second) >= SIZE
    assert 800 << 20 < second(CAPACITY) <= 1000 << 20


@pytest.mark.parametrize("private", ["/tmp", "TMPDIR"])
def test_jobs_have_separate_daemons_with_a_private(start_cluster, private):
    if private == "/tmp":
        cluster = start_cluster("JobContainerType=job_container/tmpfs", "PrologFlags=Contain")
        first, second = cluster.job(), cluster.job()
    else:
        cluster = start_cluster()
        first, second = (cluster.job(TMPDIR=f"/tmp/{name}") for name in ("first", "second"))
    daemons = start_daemon_in(first), start_daemon_in(second)
    first.finish()
    wait_for_end(daemons[0])
    assert second(DAEMON) == daemons[1]


def test_a_login_to_the_node_does_not_start_a_second_daemon(cluster):
    """The variable comes from the login node. On this node, its directory lasts for a login."""
    runtime = "/run/user/0"
    first = cluster.job(XDG_RUNTIME_DIR=runtime)
    daemon = start_daemon_in(first)
    first(f"os.makedirs({runtime!r})")
    assert start_daemon_in(cluster.job(XDG_RUNTIME_DIR=runtime)) == daemon


def test_a_further_step_sees_the_jobs_daemon(cluster):
    job = cluster.job()
    daemon = start_daemon_in(job)
    assert f"pid {daemon}," in run("srun", "--overlap", "--jobid", job.id, "featurectl", "status")
