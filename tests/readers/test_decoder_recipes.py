"""The examples in docs/decoders.md, on files that the real libraries wrote."""

import functools
import pickle
import types

import h5py
import joblib
import kaldiio
import numpy as np
import PIL.Image
import pytest
import soundfile
import zarr
from numpy.testing import assert_array_equal

import featurecache as fc
from rig.docs import run_python

pytestmark = pytest.mark.filterwarnings("ignore:.*fit in the cache")

ARRAYS = [np.random.default_rng(n).standard_normal((300 + n, 40), "f4") for n in range(4)]
MODULES = (functools, pickle, h5py, joblib, kaldiio, PIL, soundfile, zarr)


@pytest.fixture
def check(any_cache, data):
    def check(name, expected=ARRAYS, **names):
        names.update({module.__name__: module for module in MODULES})
        made = run_python(name, data=data, **names)
        (batch,) = fc.Loader({"a": made["clips"]}, 99, shuffle=False, workers=2, framework="numpy")
        for rows, mask, array in zip(batch["a"], batch["a_mask"], expected, strict=True):
            assert_array_equal(rows[mask], array, strict=True)
        return made

    return check


def test_hdf5_with_a_file_for_each_clip(check, data):
    (data / "h5").symlink_to(".")
    for n, array in enumerate(ARRAYS):
        with h5py.File(data / f"{n}.h5", "w") as h5:
            h5.create_dataset("features", data=array, chunks=(16, 40), compression="gzip")
            h5["labels"] = [n, n]
    check("docs/decoders.md#decoders")
    assert check("docs/decoders.md#hdf5-a-file-for-each-clip")["labels"][3][:].tolist() == [3, 3]


def test_hdf5_with_one_file_for_all_clips(check, data):
    with h5py.File(data / "all.h5", "w") as h5:
        for n, array in enumerate(ARRAYS):
            h5.create_dataset(f"clip{n}", data=array, chunks=(16, 40), compression="gzip")
    check("docs/decoders.md#hdf5-one-file-for-all-clips")


def test_zarr(check, data):
    for n, array in enumerate(ARRAYS):
        with zarr.storage.ZipStore(data / f"{n}.zip", mode="w") as store:
            zarr.create_array(store, name="features", data=array, chunks=(64, 40))
    check("docs/decoders.md#zarr-in-a-zipstore")


def test_audio(check, data):
    waves = [(1000 * array.ravel()).astype("i2") for array in ARRAYS]
    for n, wave in enumerate(waves):
        soundfile.write(data / f"{n}.flac", wave, 16000)
    check("docs/decoders.md#audio", waves)


def test_audio_through_a_descriptor(any_cache, data, scratch):
    wave = (1000 * ARRAYS[0].ravel()).astype("i2")
    soundfile.write(data / "clip.flac", wave, 16000)
    made = run_python("docs/python.md#arrays", scratch, soundfile=soundfile)
    assert made["rate"] == 16000
    assert_array_equal(made["samples"] * 2**15, wave)


def test_images(check, data):
    images = [PIL.Image.fromarray((50 * abs(array)).astype("u1")) for array in ARRAYS]
    for n, image in enumerate(images):
        image.save(data / f"{n}.png")
    check(
        "docs/decoders.md#images",
        [np.asarray(image.convert("RGB").resize((64, 64))) for image in images],
    )


def test_kaldi(check, data):
    utterances = {f"speaker/{9 - n}": array for n, array in enumerate(ARRAYS)}
    kaldiio.save_ark(str(data / "feats.ark"), utterances)
    assert check("docs/decoders.md#kaldi-archives")["clips"].keys == list(utterances)


def test_joblib(check, data):
    for n, array in enumerate(ARRAYS):
        joblib.dump({"features": array, "name": "a"}, data / f"{n}.joblib", compress=n % 2)
    check("docs/decoders.md#joblib")


def test_a_pickle_with_its_own_classes(check, data):
    for n, array in enumerate(ARRAYS):
        (data / f"{n}.pkl").write_bytes(pickle.dumps(types.SimpleNamespace(features=array)))
    check("docs/decoders.md#a-pickle-with-its-own-classes")


def test_a_projection(check, data):
    matrix = ARRAYS[0][:40, :8]
    for n, array in enumerate(ARRAYS):
        np.save(data / f"{n}.npy", array)
    check(
        "docs/decoders.md#a-projection",
        [(array @ matrix).astype("f2") for array in ARRAYS],
        matrix=matrix,
    )
