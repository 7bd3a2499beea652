"""Programs that use the released Python interface, and compare what they read with the source."""

import pickle

import numpy as np
import pytest
import safetensors.numpy
from corpus import CLIPS, LENGTHS, files_of

import featurecache as fc
from rig.client import assert_same, noise


def read_every_byte(top):
    for path in files_of(top):
        assert fc.read_bytes(path) == path.read_bytes(), path


def read_every_file(top):
    """Its bytes, and its arrays through the table that the daemon made of them."""
    read_every_byte(top)
    for path in [*(top / "audio").iterdir(), *(top / "video").glob("*/*")]:
        assert_same(fc.open(path)[1:9], np.load(path)[1:9])
    for path in (top / "spectra").iterdir():
        assert fc.keys(path) == ["mel", "units"]
        assert_same(fc.open(path, "mel")[:], np.load(path)["mel"])
    for path in (top / "latents").iterdir():
        assert_same(fc.open(path)[:], safetensors.numpy.load_file(path)["latent"])
    for path in (top / "motion").iterdir():
        frames = pickle.loads(path.read_bytes())["motion"]
        assert_same(fc.open(path, "motion/exp")[:], np.stack([frame["exp"] for frame in frames]))
        loaded = fc.load(path)
        assert loaded["fps"] == 25
        assert_same(loaded["motion"][-1]["scale"], frames[-1]["scale"])
    assert_same(fc.open(top / "single/model.pt", "weight")[:], noise(6, (20, 3), "f4"))


def read_by_descriptor(top):
    for path in files_of(top):
        with open(fc.open_fd(path), "rb") as file:
            assert file.read() == path.read_bytes(), path


def read_in_every_way(top):
    # These come first, so that they find nothing cached.
    large = top / "single/large.npy"
    assert_same(fc.open(large)[100:115], np.load(large)[100:115])
    audio = CLIPS["audio"](top)
    batch, _ = audio.gather([3, 9], [1, 2], 4, dtype="float32")
    rows = [np.load(audio.paths[3])[1:5], np.load(audio.paths[9])[2:6]]
    assert_same(batch, np.array(rows, "f4"))

    assert CLIPS["glob"](top).lengths.tolist() == LENGTHS
    loader = fc.Loader({"audio": fc.Window(audio, 2)}, len(audio), framework="numpy")
    (batch,) = loader
    for window, clip, start in zip(batch["audio"], batch["index"], batch["start"], strict=True):
        assert_same(window, np.load(audio.paths[clip])[start : start + 2])
    read_every_file(top)

    for error, path, key in [
        (FileNotFoundError, top / "missing.npy", None),
        (IsADirectoryError, top / "audio", None),
        (KeyError, top / "single/packed.npz", "missing"),
        (fc.FormatError, top / "single/tokens.bin", None),
        (fc.NotServed, __file__, None),
    ]:
        with pytest.raises(error):
            fc.open(path, key)


def send_every_control_message(top):
    audio, video, large = top / "audio", top / "video", top / "single/large.npy"
    replies = {
        "dry run": fc.warm(audio, dry_run=True),
        "warm": fc.warm(audio, name="audio", include="*.npy", exclude=["clip0*"], rate="1G"),
        "warm a shard": fc.warm(top / "motion", shard=(1, 3), pin=True, ttl="1h"),
        "warm to disk": fc.warm(top / "mixed", to="disk"),
        "pin": fc.pin(video, ttl=3600),
        "status": fc.status(),
        "verify": fc.verify("audio"),
        "refresh": fc.refresh(),
        "unpin": fc.unpin(video),
        "evict": fc.evict("audio"),
        "evict all": fc.evict(all=True, force=True, disk=True),
        "start a slow warm": fc.warm(large, rate=1, wait=False),
        "running jobs": fc.status()["jobs"],
        "cancel": fc.cancel(large),
    }
    fc.open(top / "single/packed.npy")[:]
    return replies | {"clients": fc.clients()}
