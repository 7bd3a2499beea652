"""decode= on open, keys and Clips. The files are text, which the daemon cannot parse."""

import collections
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback

import numpy as np
import pytest
import torch
from loading import assert_cut_from
from numpy.testing import assert_array_equal
from torch.utils.data import DataLoader

import featurecache as fc
from rig.daemon import eventually
from rig.terminal import Terminal
from rig.workload import backdate

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def read(file):
    """Logs each call beside the data, where every process can count it."""
    with open(os.path.dirname(file.name) + ".calls", "a") as log:
        print(os.path.basename(file.name), os.getpid(), file=log)
    return np.loadtxt(file, "f4", ndmin=2)


UNCHECKED = fc.Decoder(read, check=False)


@pytest.fixture
def arrays(data):
    arrays = [np.arange(3 * (n + 6), dtype="f4").reshape(-1, 3) + 100 * n for n in range(12)]
    for n, array in enumerate(arrays):
        np.savetxt(data / f"{n:02}.txt", array)
        backdate(data / f"{n:02}.txt")
    data.with_suffix(".calls").touch()
    return arrays


def calls(data):
    return [line.split() for line in data.with_suffix(".calls").read_text().splitlines()]


def in_processes(count, work):
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=work) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("workers", [1, 3])
def test_every_way_of_reading_gives_the_decoders_arrays(any_cache, data, arrays, workers):
    clips = fc.Clips(data, decode=read)
    for batch in fc.Loader({"a": fc.Window(clips, 4)}, 5, workers=workers, start="end"):
        assert_cut_from(batch, "a", arrays)
    for one in (
        clips,
        pickle.loads(pickle.dumps(clips)),
        fc.Clips(list(clips)),
        clips[:5] + clips[5:],
    ):
        assert one.lengths.tolist() == [len(array) for array in arrays]
        assert_array_equal(one.gather([7, 2, 7], 1, 5)[0], [arrays[n][1:6] for n in (7, 2, 7)])
        assert_array_equal(pickle.loads(pickle.dumps(one[3]))[2:], arrays[3][2:])
    packed = fc.Clips.packed(fc.open(data / "11.txt", decode=read), [7, 10])
    assert_array_equal(packed[1], arrays[11][7:])


def test_results_have_keys_as_a_pickle_has(any_cache, data, arrays):
    def nested(file):
        rows = torch.from_numpy(read(file))
        frames = [collections.OrderedDict(x=row) for row in rows]
        return {
            "frames": frames,
            "pair": (rows.T, 16000),
            "narrow": rows.bfloat16()[1:],
            "n": "text",
        }

    path, rows = data / "00.txt", arrays[0]
    assert fc.keys(path, decode=nested) == ["frames/x", "pair/0", "pair/1", "narrow"]
    assert_array_equal(fc.open(path, "frames/x", decode=nested), rows)
    assert_array_equal(fc.Clips.members(path, "*/0", axis=1, decode=nested)[0], rows)
    narrow = fc.open(path, "narrow", framework="torch", decode=nested)[:]
    assert torch.equal(narrow, torch.from_numpy(rows).bfloat16()[1:])


def test_processes_divide_the_work_and_decode_each_file_once(daemon, data, arrays):
    together = multiprocessing.get_context("fork").Barrier(3, timeout=60)
    has_met = []

    def meet_then_read(file):
        """Each process's first call returns only if the two others are decoding other files."""
        if not has_met:
            has_met.append(together.wait())
        return read(file)

    clips = fc.Clips(data, decode=fc.Decoder(meet_then_read, version=1))
    assert in_processes(3, lambda: clips.warm(workers=1)) == [0, 0, 0]
    assert sorted(name for name, _ in calls(data)) == sorted(os.listdir(data))
    assert len({pid for _, pid in calls(data)}) == 3
    has_met.append("this process has nobody to meet")
    for _ in range(2):
        assert_array_equal(clips.gather(range(12), 0, 6)[0], [array[:6] for array in arrays])
    assert len(calls(data)) == 12 + 1  # and the check


def test_dataloader_workers_decode_once_and_never_check(daemon, data, arrays):
    dataset = fc.Dataset({"a": fc.Window(fc.Clips(data, decode=read), 4)})
    for _ in range(2):
        for batch in DataLoader(dataset, 3, num_workers=2, collate_fn=fc.collate):
            assert_cut_from(batch, "a", arrays)
    assert len(calls(data)) == 12
    fc.Clips(data, decode=read)
    assert [pid for _, pid in calls(data)[12:]] == [str(os.getpid())]


def test_a_loader_decodes_on_as_many_threads_as_it_has_workers(daemon, data, arrays):
    together, running, most = threading.Barrier(3, timeout=60), [], []

    def meet_then_read(file):
        running.append(file)
        most.append(len(running))
        if len(most) <= 3:
            together.wait()
        running.remove(file)
        return read(file)

    clips = fc.Clips(data, decode=fc.Decoder(meet_then_read, version=1, check=False))
    assert len(list(fc.Loader({"a": fc.Window(clips, 4)}, 4, workers=3))) == 3
    assert (max(most), len(calls(data))) == (3, 12)


@pytest.mark.parametrize("how", ["dies", "raises"])
def test_a_waiter_takes_over_from_a_process_that_fails(daemon, data, arrays, how):
    parent = os.getpid()

    def fails_in_a_child(file):
        result = read(file)
        if os.getpid() != parent:
            signal.sigtimedwait([], 0.5)  # the parent begins to wait meanwhile
            os.kill(os.getpid(), signal.SIGKILL) if how == "dies" else sys.exit(1 / 0)
        return result

    decoder = fc.Decoder(fails_in_a_child, version=1, check=False)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: fc.open(data / "00.txt", decode=decoder)
    )
    child.start()
    eventually(lambda: calls(data))
    assert_array_equal(fc.open(data / "00.txt", decode=decoder), arrays[0])
    child.join()
    assert (child.exitcode != 0, len(calls(data))) == (True, 2)


def test_an_exception_has_its_traceback_and_the_path_and_is_not_cached(daemon, data, arrays):
    (data / "05.txt").write_text("not numbers")
    clips = fc.Clips(data, decode=UNCHECKED)
    for use in (
        lambda: fc.open(data / "05.txt", decode=UNCHECKED),
        lambda: clips.gather([4, 5], 0, 1),
        lambda: clips.warm(2),
        lambda: list(fc.Loader({"a": clips}, 3, workers=2)),
    ):
        with pytest.raises(ValueError, match=r"05\.txt: decoder 'read'") as caught:
            use()
        assert "read" in [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert fc.Clips(data, decode=UNCHECKED, on_error="skip").skipped == [str(data / "05.txt")]
    with pytest.raises(TypeError, match=r"00\.txt.*not NoneType"):
        fc.open(data / "00.txt", decode=lambda file: None)
    with pytest.raises(FileNotFoundError):
        fc.open(data / "none.txt", decode=UNCHECKED)


def test_a_changed_source_and_a_lost_result_are_decoded_again(daemon, data, arrays):
    array = fc.open(data / "00.txt", decode=UNCHECKED)
    old = array[:]
    np.savetxt(data / "00.txt", arrays[4])
    backdate(data / "00.txt")
    fc.refresh()
    assert_array_equal(array, arrays[4])
    fc.evict(all=True)
    assert_array_equal(array, arrays[4])
    assert_array_equal(old, arrays[0])
    assert len(calls(data)) == 3


@pytest.mark.parametrize("hides_errors", [False, True])
def test_a_source_that_changes_while_it_is_decoded_is_decoded_again(daemon, data, hides_errors):
    path, versions = data / "a.bin", [b"\2" * (8 << 20), b"\1" * (8 << 20)]
    path.write_bytes(versions.pop())

    def ends(file):
        first = file.read(1)
        if versions:
            path.write_bytes(versions.pop())
            fc.refresh()
        file.seek(-1, os.SEEK_END)
        try:
            return np.array([*first, *file.read(1)])
        except OSError:
            if not hides_errors:
                raise
            return np.array([*first])

    assert fc.open(path, decode=fc.Decoder(ends, version=1, check=False))[:].tolist() == [2, 2]


def test_the_check_catches_a_random_or_an_outdated_decoder(daemon, data, arrays):
    with pytest.raises(ValueError, match="random"):
        fc.Clips(data, decode=lambda file: np.random.rand(5)).gather([0], 0, 1)

    def with_error(error):
        return fc.Decoder(lambda file: {"x": [read(file) + error]}, version=1)

    fc.Clips(data, decode=with_error(0)).warm()
    fc.Clips(data, decode=with_error(1e-4))
    outdated = with_error(1)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"\.txt.*'x/0' differs.*version="):
            fc.Clips(data, decode=outdated)


def test_a_bare_function_is_checked_once_however_often_it_is_passed(daemon, data, arrays):
    def rows(file, first):
        return read(file)[first:]

    for _ in range(2):
        for first in range(3):
            array = fc.open(data / "00.txt", decode=functools.partial(rows, first=first))
            assert_array_equal(array, arrays[0][first:])
    parts = [functools.partial(rows, first=first) for first in (2, 0)]
    assert fc.Clips([data / "00.txt"] * 2, decode=parts).lengths.tolist() == [4, 6]
    assert len(calls(data)) == 3 + 1


def test_results_are_served_unchecked_while_the_source_is_down(nfs_daemon, nfs, data, arrays):
    paths = sorted(data.iterdir())
    fc.Clips(paths, decode=UNCHECKED).warm()
    nfs.kill()
    clips = fc.Clips(paths, decode=read)
    assert_array_equal(clips.gather(range(12), 0, 6)[0], [array[:6] for array in arrays])
    assert len(calls(data)) == 12


def test_results_that_fit_are_all_cached_though_their_sources_do_not(start_daemon, data):
    start_daemon("--source", data, "--capacity", "8M")
    for n in range(20):
        np.save(data / f"{n:02}.npy", np.full((64, 8192), n, "f4"))
        backdate(data / f"{n:02}.npy")
    clips = fc.Clips(data, decode=lambda file: np.load(file)[:, :512])
    clips.warm()
    fetched, loader = fc.status()["source_bytes"], fc.Loader({"a": fc.Window(clips, 8)}, 4)
    assert all((batch["a"][:, 0, 0] == batch["index"]).all() for batch in loader)
    assert (loader.stats()["hit_rate"], fc.status()["source_bytes"]) == (1, fetched)


def test_warm_fetches_plain_clips_and_says_what_does_not_fit(start_daemon, data):
    start_daemon("--source", data, "--capacity", "12M")
    for n in range(8):
        np.save(data / f"{n}.npy", np.zeros(2 << 20, "u1"))
    fc.Clips(data)[:2].warm()
    assert fc.status()["files"] == 2
    with pytest.warns(UserWarning, match="of 8 files fit"):
        fc.Clips(data).warm()


def test_warm_draws_a_progress_bar_only_on_a_terminal(daemon, data, arrays, capfd):
    script = (
        f"import featurecache as fc, numpy; fc.Clips({str(data)!r}, decode=numpy.loadtxt).warm()"
    )
    with Terminal(sys.executable, "-c", script) as terminal:
        assert terminal.wait() == 0
    assert f"[{'#' * 24}] 12 of 12 files" in terminal.lines
    fc.Clips(data, decode=read).warm()
    assert capfd.readouterr().err == ""
