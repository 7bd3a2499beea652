"""The examples in the README and the reference pages, on real files and a real daemon."""

import json
import pickle
import random
import re
import subprocess

import numpy as np
import pytest
import torch
from loading import assert_cut_from, samples_of, window_of
from numpy.testing import assert_array_equal

import featurecache as fc
from rig.build import BUILD, FEATURECACHED, PROJECT
from rig.client import noise, save
from rig.ctl import cached, ctl_json, write_files
from rig.docs import code_of, run_python, run_shell
from rig.workload import motion_of

NAMES = ["clip", "other", "third"]


@pytest.fixture
def audio(daemon, data):
    """The arrays in /data/w2v."""
    (data / "w2v").mkdir()
    arrays = [noise(n, (120 + n, 8)) for n in range(len(NAMES))]
    for name, array in zip(NAMES, arrays, strict=True):
        save(data / "w2v" / f"{name}.npy", array)
    return arrays


@pytest.fixture
def motion(audio, data):
    """The lists of frames in /data/motion."""
    (data / "motion").mkdir()
    clips = [motion_of(len(rows), np.random.default_rng(n)) for n, rows in enumerate(audio)]
    for name, clip in zip(NAMES, clips, strict=True):
        (data / "motion" / f"{name}.pkl").write_bytes(pickle.dumps(clip))
    return [clip["motion"] for clip in clips]


@pytest.fixture
def exp(motion):
    return [np.stack([frame["exp"] for frame in frames]) for frames in motion]


@pytest.fixture
def paths(motion, data):
    return {
        "audio_paths": sorted(data.glob("w2v/*")),
        "motion_paths": sorted(data.glob("motion/*")),
    }


@pytest.fixture
def train_py(audio, data, scratch):
    """Writes a train.py that reads a clip with `expression`. Returns what it should print."""

    def write(expression):
        script = f"import io, numpy as np\npath = '{data}/w2v/clip.npy'\nprint({expression}[7])"
        (scratch / "train.py").write_text(script)
        return f"{audio[0][7]}\n"

    return write


def assert_has_context(batch, name, arrays):
    """For a Window of 10 rows, with 5 before them."""
    for at, (index, start) in enumerate(samples_of([batch])):
        rows, mask = window_of(arrays[index], start - 5, 15)
        assert_array_equal(batch[name][at].cpu(), rows)
        assert_array_equal(batch[f"{name}_mask"][at].cpu(), mask)


def test_the_readme(audio, scratch):
    made = run_python("README.md#featurecache/2", scratch)
    assert_array_equal(made["rows"], audio[0][100:115])
    assert not made["rows"].flags.writeable
    assert sorted(made["batch"]["index"].tolist()) == [0, 1, 2]
    assert_has_context(made["batch"], "audio", audio)


def test_the_python_package(audio, scratch):
    made = run_python("docs/python.md#the-python-package", scratch, index=[2, 0], start=[3, 110])
    assert_array_equal(made["a"], audio[0])
    assert made["batch"].dtype == np.float32
    assert_array_equal(made["batch"], [audio[2][3:18], window_of(audio[0], 110, 15)[0]])
    assert made["mask"].sum(axis=1).tolist() == [15, 10]


def test_the_loader(audio, motion, scratch):
    steps = []
    names = {"speaker_ids": [7, 8, 9], "step": lambda *entries: steps.append(entries)}
    batch = run_python("docs/loader.md#the-loader", scratch, **names)["batch"]
    rows = [np.array([[*f["exp"].flat, *f["scale"].flat, *f["t"].flat] for f in m]) for m in motion]

    assert len(steps) == 100
    assert_has_context(batch, "audio", audio)
    assert_has_context(batch, "motion", rows)
    assert torch.equal(batch["speaker"], batch["index"] + 7)
    for (reference,), index in zip(batch["ref"].tolist(), batch["index"], strict=True):
        assert reference in rows[index].tolist()


def test_a_checkpoint(audio, data, scratch):
    def make():
        return fc.Loader({"audio": fc.Window(fc.Clips(data / "w2v"), 10)}, 1)

    whole, loader = samples_of(make()), make()
    next(iter(loader))
    names = {"torch": torch, "model": torch.nn.Linear(1, 1), "path": scratch / "checkpoint.pt"}
    run_python("docs/loader.md#checkpoints", loader=loader, **names)
    assert samples_of(loader) == whole[1:]


def test_a_dataset(audio, data):
    made = run_python("docs/loader.md#dataset", torch=torch, audio=fc.Clips(data / "w2v"))
    (batch,) = made["loader"]
    assert batch["audio"].shape == (3, 10, 8)
    assert_cut_from(batch, "audio", audio)


def test_run(train_py, scratch):
    printed = train_py("np.load(path)")
    output = run_shell("docs/porting.md#without-changing-code", scratch)
    assert output == printed + "featurectl: served 1 load from the cache\n"


def test_run_for_any_reader(train_py, scratch):
    printed = train_py("np.load(io.BytesIO(open(path, 'rb').read()))")
    output = run_shell("docs/porting.md#any-reader", scratch)
    assert output == printed + "featurectl: served 0 loads and 1 open from the cache\n"


def test_patch(audio, data, scratch):
    try:
        run_python("docs/porting.md#without-changing-code/2", scratch)
        assert_array_equal(np.load(data / "w2v/other.npy"), audio[1])
    finally:
        fc.unpatch()
    assert cached(data) == {"w2v/other.npy"}


@pytest.mark.parametrize(
    "example", ["docs/porting.md#reading-windows", "docs/porting.md#reading-windows/2"]
)
def test_a_dataset_before_and_after_porting(example, audio, exp, paths):
    dataset = run_python(example, torch=torch, pickle=pickle, random=random.Random(0))["Windows"]()
    vars(dataset).update(paths)
    start = random.Random(0).randrange(len(audio[1]) - 14)
    for got, whole in zip(dataset[1], (audio[1], exp[1]), strict=True):
        assert_array_equal(got, whole[start : start + 15])


def test_replacing_the_dataloader(audio, exp, paths):
    made = run_python("docs/porting.md#replacing-the-dataloader", step=lambda *_: None, **paths)
    assert made["batch"]["exp"].shape == (3, 15, 1, 21, 3)
    assert_cut_from(made["batch"], "audio", audio)
    assert_cut_from(made["batch"], "exp", exp)


def test_featurectl(train_py, scratch):
    printed = train_py("np.load(path)")
    output = run_shell("docs/featurectl.md#featurectl", scratch)
    assert "It fits" in output
    assert printed + "featurectl: served 1 load from the cache\n" in output
    assert re.search(r"^audio +3 .* 100% pinned$", output, re.M)


def test_info(daemon, data, scratch):
    (data / "mel").mkdir()
    for n, shape in enumerate([*((200 + 5 * n, 80) for n in range(40)), (100, 128)]):
        save(data / f"mel/clip{n:03}.npy", np.zeros(shape, "f2"))
    assert "unlike the rest" in run_shell("docs/featurectl.md#info", scratch)


def test_the_config_file(scratch):
    config = scratch / "new.json"
    config.write_text(text := code_of("docs/configuration.md#the-config-file"))
    subprocess.run([FEATURECACHED, "--config", config, "--check-config"], check=True)

    config.write_text(text.replace("capacity", "capactiy"))
    assert "unknown setting" in run_shell("docs/configuration.md#the-config-file/2", scratch)


def test_the_disk_tier(start_daemon, scratch):
    write_files(scratch / "mnt/data/w2v", 3)
    start_daemon("--source", scratch / "mnt", "--disk", scratch / "disk", "--disk-reserve", "0")
    warmed, *evicted = run_shell("docs/operations.md#the-disk-tier", scratch).splitlines()
    assert warmed.startswith("Warmed 3 files (2.9 KiB) to disk")
    assert evicted[-1].endswith("from the disk tier.")
    assert not cached(scratch / "mnt", "disk")


def keys_of(value):
    """The keys at every depth. A list stands for its first item."""
    if isinstance(value, dict):
        return {key: keys_of(item) for key, item in value.items()}
    return [keys_of(item) for item in value[:1]] if isinstance(value, list) else None


def test_the_status_has_the_keys_of_a_real_one(start_daemon, data, scratch):
    write_files(data, 1)
    start_daemon("--source", data, "--disk", scratch / "disk")
    fc.warm(data)
    assert keys_of(json.loads(code_of("docs/protocol.md#status"))) == keys_of(ctl_json("status"))


C_PROGRAM = """
#include <featurecache.h>
#include <stdio.h>

static void use(const void *data, const int64_t *shape, const int64_t *strides)
{
    fwrite(data, strides[0], shape[0], stdout);
}

int main(void)
{
%s
}
"""


def test_the_c_library(audio, data, scratch):
    source, program, libraries = scratch / "main.c", scratch / "main", BUILD / "lib"
    source.write_text(C_PROGRAM % code_of("docs/c-api.md#the-c-library", scratch))
    flags = [f"-I{PROJECT}/client/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    subprocess.run(
        ["cc", "-Wall", "-Werror", source, *flags, "-lfeaturecache", "-o", program], check=True
    )

    assert subprocess.check_output(program) == audio[0][100:115].tobytes()
    (data / "w2v/clip.npy").unlink()
    fc.refresh()
    assert b"clip.npy: No such file" in subprocess.check_output(program, stderr=subprocess.STDOUT)
