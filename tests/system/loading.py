"""What the tests of the loader share."""

import threading

import numpy as np

import featurecache as fc
from rig.workload import backdate


def loader_threads():
    return {thread for thread in threading.enumerate() if thread.name == "fc-loader"}


def save_clips(directory, lengths, width=3, dtype="float32", seed=0):
    """Returns the Clips, and the arrays that they hold."""
    directory.mkdir(exist_ok=True)
    random = np.random.default_rng(seed)
    arrays = [random.standard_normal((length, width)).astype(dtype) for length in lengths]
    for number, array in enumerate(arrays):
        np.save(directory / f"{number:04}.npy", array)
        backdate(directory / f"{number:04}.npy")
    return fc.Clips(directory), arrays


def window_of(array, first, count, pad=0):
    """The rows and the mask, as a plain Dataset would cut them."""
    rows = np.arange(first, first + count)
    mask = (rows >= 0) & (rows < len(array))
    window = array.take(rows, axis=0, mode="wrap" if pad == "wrap" else "clip")
    if not isinstance(pad, str):
        window[~mask] = pad
    return window, mask


def samples_of(batches):
    return [
        sample
        for batch in batches
        for sample in zip(batch["index"].tolist(), batch["start"].tolist(), strict=True)
    ]


def assert_cut_from(batch, name, arrays):
    """For a Window with no context, that fits."""
    for row, (index, start) in zip(batch[name], samples_of([batch]), strict=True):
        np.testing.assert_array_equal(row, arrays[index][start : start + len(row)])
