"""The program of a job. It evaluates each line of its input, and prints the value as JSON."""

import json
import os
import subprocess
import sys

import numpy as np

import featurecache as fc

DATA = os.getenv("DATA", "/data")
CLIPS = 24
SHAPE = 512, 1024
SIZE = CLIPS * SHAPE[0] * SHAPE[1] * 4

views = {}


def clip(number):
    """Its first value says which clip and row a window came from."""
    size = SHAPE[0] * SHAPE[1]
    return np.arange(number * size, (number + 1) * size, dtype=np.int32).reshape(SHAPE)


def path(number):
    return f"{DATA}/{number:02}.npy"


def hold(*numbers):
    """Keeps views of these clips. Returns whether all that are kept are right."""
    views.update({number: fc.open(path(number))[:] for number in numbers})
    return all(np.array_equal(view, clip(number)) for number, view in views.items())


def epoch():
    """Yields the number of each sample's clip, after checking its bytes."""
    for batch in fc.Loader({"x": fc.Window(fc.Clips(DATA), 8)}, 1, framework="numpy"):
        (window,) = batch["x"]
        number, row = divmod(int(window[0, 0]) // SHAPE[1], SHAPE[0])
        assert np.array_equal(window, clip(number)[row : row + 8])
        yield number


samples = epoch()


def train(steps):
    return [next(samples) for _ in range(steps)]


def warm():
    return subprocess.run(["featurectl", "warm", DATA], stdout=sys.stderr).returncode


def is_served(number):
    """Whether a plain open() gets the cache's copy. Either way, its bytes must be right."""
    with open(path(number), "rb") as file:
        assert file.read().endswith(clip(number).tobytes())
        return "memfd:" in os.readlink(f"/proc/self/fd/{file.fileno()}")


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)
