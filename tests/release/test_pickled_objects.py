"""An Array, Clips or Window that the release pickled loads, and reads what it read."""

import pickle
from fractions import Fraction

from builds import TODAY
from corpus import CLIPS, TRUNCATED
from replay import assert_same_records, record_array, record_batch, record_clips

import featurecache as fc

WINDOW_ATTRIBUTES = "length", "before", "after", "rate", "dtype", "pad", "independent"


def pickle_objects(top):
    single, motion = top / "single", top / "motion/clip09.pkl"
    objects = {
        "array": fc.open(single / "packed.npy"),
        "array by key": fc.open(motion, "motion/exp"),
        "array by key parts": fc.open(motion, ("motion", "scale")),
        "writable array": fc.open(single / "packed.npz", "a", writable=True),
        "tensor": fc.open(single / "model.pt", framework="torch"),
        "raw array": fc.open(single / "tokens.bin", dtype="u2", shape=(-1, 4), offset=8),
        "raw tensor": fc.open(single / "tokens.bin", dtype="bfloat16", framework="torch"),
    }
    for name, make in CLIPS.items():
        clips = objects[f"{name} clips"] = make(top)
        objects[f"one of {name} clips"] = clips[TRUNCATED]
        objects[f"window of {name} clips"] = fc.Window(clips, 4, dtype="float32")
    audio = objects["audio clips"]
    objects["window with context"] = fc.Window(audio, 5, before=2, after=1, rate=1.5, pad="edge")
    objects["independent window"] = fc.Window(audio, 3, rate=Fraction(2, 3), independent=True)
    return {name: pickle.dumps(value) for name, value in objects.items()}


def record(value):
    if isinstance(value, fc.Array):
        return record_array(value)
    if isinstance(value, fc.Clips):
        return record_clips(value)
    loader = fc.Loader({"window": value}, 8, framework="numpy")
    attributes = [getattr(value, name) for name in WINDOW_ATTRIBUTES]
    return [attributes, *record_clips(value.clips), *map(record_batch, loader)]


def load_objects(top, pickles):
    """Each is pickled again once it has loaded, as it would be for a DataLoader's worker."""
    loaded = map(pickle.loads, pickles.values())
    return [[*record(value), *record(pickle.loads(pickle.dumps(value)))] for value in loaded]


def test_what_the_release_pickled_reads_the_same(call, release):
    pickles = call(release, pickle_objects)
    released = call(release, load_objects, pickles)
    assert_same_records(list(pickles), call(TODAY, load_objects, pickles), released)
