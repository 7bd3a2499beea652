"""Many processes and threads, one copy, and what becomes of its memory."""

import contextlib
import errno
import multiprocessing
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import featurecache as fc
from rig.client import Script, assert_same, noise, save
from rig.daemon import eventually


def save_clips(data, count=8, shape=(300, 1024)):
    arrays = [noise(n, shape) for n in range(count)]
    for n, array in enumerate(arrays):
        save(data / f"{n}.npy", array)
    return arrays


def memory(key):
    return fc.status()["memory"][key]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_read_the_same_bytes(nfs_daemon, data, scratch, method):
    save_clips(data)
    (scratch / "main.py").write_text(
        f"""
import multiprocessing, numpy as np, featurecache as fc
def check(clips, array, n):
    source = np.load(clips.paths[n])
    assert np.array_equal(clips.gather([n], [7], 15)[0][0], source[7:22])
    assert np.array_equal(array[:], source)
if __name__ == "__main__":
    clips = fc.Clips("{data}")
    clips[0][:]
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        pool.starmap(check, [(clips, clips[n], n) for n in range(8)])
"""
    )
    subprocess.run([sys.executable, scratch / "main.py"], check=True)


def test_a_dataloader_reads_the_same_bytes(nfs_daemon, data):
    arrays = save_clips(data)
    clips = fc.Clips(data)

    class Windows(torch.utils.data.Dataset):
        def __len__(self):
            return len(clips)

        def __getitem__(self, n):
            return fc.open(clips.paths[n], framework="torch")[n : n + 15], clips.gather([n], n, 15)[
                0
            ]

    want = np.stack([array[n : n + 15] for n, array in enumerate(arrays)])
    for _ in range(2):
        batches = list(torch.utils.data.DataLoader(Windows(), batch_size=2, num_workers=2))
        assert_same(torch.cat([sliced for sliced, _ in batches]).numpy(), want)
        assert_same(torch.cat([gathered[:, 0] for _, gathered in batches]).numpy(), want)


def test_threads_and_forks_read_right_through_evictions(daemon, data):
    arrays = save_clips(data)
    clips = fc.Clips(data)
    done = threading.Event()

    def read(n):
        assert_same(clips[n][n:99], arrays[n][n:99])
        assert_same(clips.gather([n, 0], [3, 0], 9)[0][0], arrays[n][3:12])

    def keep_reading(n):
        while not done.wait(0.0005):
            read(n := (n + 1) % 8)

    with ThreadPoolExecutor(4) as threads:
        readers = [threads.submit(keep_reading, n) for n in range(4)]
        try:
            for n in range(16):
                fc.evict(all=True)
                child = multiprocessing.get_context("fork").Process(target=read, args=[n % 8])
                child.start()
                child.join()
                assert child.exitcode == 0
        finally:
            done.set()
    for reader in readers:
        reader.result()


def test_each_result_is_one_version_while_a_writer_replaces_the_file(any_cache, data):
    path = save(data / "a.npy", np.zeros((600, 1024), "i4"))
    array, clips = fc.open(path), fc.Clips([path])

    def rewrite():
        for version in range(1, 30):
            save(path, np.full((600 + version, 1024), version, "i4"))
            fc.refresh(path)

    with ThreadPoolExecutor(1) as threads:
        writer = threads.submit(rewrite)
        while not writer.done():
            try:
                results = array[::50], array[:], clips.gather([0], [-5], 20, pad="wrap")[0]
            except OSError as error:
                assert error.errno == errno.EBUSY  # it was replaced during each of three tries
                continue
            assert all(result.min() == result.max() for result in results)
        writer.result()
    assert array[0, 0] == 29


def shared_pss(pid):
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    return 1024 * sum(map(int, re.findall(r"r--s .*/memfd:.*\n(?:.*\n)*?Pss: +(\d+)", smaps)))


def test_eight_processes_cause_one_fetch_and_one_copy(nfs_daemon, proxy, data):
    total = sum(array.nbytes for array in save_clips(data, shape=(2048, 1024)))
    code = """
        say(); wait()
        held = [np.asarray(clip) for clip in fc.Clips(sys.argv[1])]
        say(sum(int(array.view("u2").sum()) for array in held)); wait()
    """
    with contextlib.ExitStack() as stack:
        scripts = [stack.enter_context(Script(code, data)) for _ in range(8)]
        for step in (Script.hear, Script.go):
            for script in scripts:
                step(script)
        want = sum(int(np.load(path).view("u2").sum()) for path in data.iterdir())
        assert {script.hear() for script in scripts} == {str(want)}
        assert total <= proxy.bytes < 1.05 * total
        assert 0.8 * total < sum(shared_pss(s.process.pid) for s in scripts) < 1.05 * total


def test_hot_reads_make_no_nfs_call_and_no_system_call(nfs_daemon, proxy, data, scratch):
    save_clips(data)
    fc.warm(data)
    paths = fc.Clips(data).paths
    code = f"""
import os, featurecache as fc
clips = fc.Clips({paths})
def read():
    for n, path in enumerate(clips.paths * 50):
        fc.open(path)[n % 100 : n % 100 + 15]
        fc.read_bytes(path)
        clips.gather([0, n % 8], [-3, 9], 15, dtype="float32", threads=1)
read(); read()
os.access("BEGIN", 0); read(); os.access("END", 0)
"""
    before = proxy.calls
    subprocess.run(["strace", "-o", scratch / "trace", sys.executable, "-c", code], check=True)
    trace = (scratch / "trace").read_text()
    assert trace.split("BEGIN")[1].split('"END"')[0].splitlines()[1:-1] == []
    assert proxy.calls == before
    eventually(lambda: fc.status()["hits"] == 3 * 400 * 4)


def test_a_held_slice_outlives_everything(daemon, data):
    source = noise(0, (2000, 1024))
    path = save(data / "a.npy", source)
    fc.warm(path)
    held = [fc.open(path)[:], fc.open(path, writable=True)[:]]
    for seed in (1, 2):
        fc.evict(all=True)
        save(path, newer := noise(seed, source.shape))
        fc.refresh()
        assert_same(fc.open(path)[:], newer)
    daemon.kill()
    for array in held:
        assert_same(array, source)


def test_memory_returns_when_the_last_view_goes(daemon, data):
    save_clips(data, 1)
    fc.warm(data)
    array, clips = fc.open(data / "0.npy"), fc.Clips(data)
    clips.gather([0], [0], 5)
    view = array[:5]
    fc.evict(all=True)
    assert memory("held") >= array.nbytes
    del view
    eventually(lambda: memory("used") == 0)


def test_memory_returns_from_an_idle_process_and_its_forked_child(daemon, data):
    save_clips(data)
    fc.warm(data)
    code = """
        clips = fc.Clips(sys.argv[1])
        if os.fork() == 0:
            say()
        wait()
    """
    with Script(code, data) as script:
        script.hear()
        eventually(lambda: any(client["mapped_bytes"] for client in fc.clients()))
        fc.evict(all=True)
        eventually(lambda: memory("used") == 0)


def test_an_idle_process_lets_go_of_a_dead_daemons_memory(daemon, data):
    save_clips(data)
    fc.warm(data)
    with Script("np.asarray(fc.Clips(sys.argv[1])[0]).sum(); say(); wait()", data) as script:
        script.hear()
        assert shared_pss(script.process.pid) > 300_000
        daemon.kill()
        daemon.start()
        eventually(lambda: shared_pss(script.process.pid) < 300_000)


def test_segments_cost_no_file_descriptors(daemon, data):
    for n in range(100):
        (data / str(n)).mkdir()
        save(data / str(n) / "a.npy", noise(n, (4,)))
    before = len(os.listdir("/proc/self/fd"))
    batch, _ = fc.Clips(data / "*" / "a.npy").gather(range(100), 0, 4)
    assert_same(batch, np.stack([noise(int(n), (4,)) for n in sorted(map(str, range(100)))]))
    assert len(os.listdir("/proc/self/fd")) <= before + 2


def test_importing_the_package_does_not_import_torch():
    with Script("say('torch' in sys.modules)") as script:
        assert script.hear() == "False"
