"""The batches of the shapes group, and the ways to make them without featurecache.

NumPy and PyTorch read one big array for each key, on huge pages, and write to buffers that they
reuse where they can. Each way also makes the mask, by looking up its rows in a table.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from numpy.typing import NDArray

import featurecache as fc
from benchmarks.harness import Skipped
from rig.build import BUILD

Integers = NDArray[np.int64]
Method = Callable[[Integers, Integers], tuple[Any, Any]]  # from index and start to batch and mask
Picker = Callable[[Integers, Any], Any]  # from first rows and the mask to one key's stored windows


class Files(NamedTuple):
    dtype: str
    widths: tuple[int, ...]  # of a row, for each key
    rows: int
    time_last: bool = False
    shortest: int | None = None  # clips then differ in length, and batches are padded

    @property
    def keys(self) -> list[str]:
        return [f"key{number}" for number in range(len(self.widths))]


class Shape(NamedTuple):
    name: str
    files: Files
    count: int
    length: int
    dtype: str | None = None
    keep_axis: bool = False

    @property
    def transposes(self) -> bool:
        return self.files.time_last and not self.keep_axis

    @property
    def is_plain(self) -> bool:
        return not (self.dtype or self.transposes or len(self.files.widths) > 1)

    def __str__(self) -> str:
        files = self.files
        window = [str(self.length), "+".join(map(str, files.widths))][
            :: -1 if files.time_last else 1
        ]
        sizes = "x".join(size for size in (str(self.count), *window) if size != "1")
        notes = {
            f" to {self.dtype}": self.dtype,
            ", transposed": self.transposes,
            ", kept": self.keep_axis,
            ", padded": files.shortest,
        }
        return f"{self.name} {sizes} {files.dtype}" + "".join(filter(notes.get, notes))

    def new_batch(self) -> torch.Tensor:
        """In NumPy's memory, which is on huge pages where PyTorch's is not."""
        window = (self.length, sum(self.files.widths))[:: -1 if self.keep_axis else 1]
        dtype = getattr(torch, self.dtype or self.files.dtype)
        size = self.count * window[0] * window[1] * dtype.itemsize
        memory = np.zeros(size + 64, np.uint8)
        aligned = memory[-memory.ctypes.data % 64 :][:size]
        return torch.from_numpy(aligned).view(dtype).view(self.count, *window)


@dataclass
class Corpus:
    """Clips end to end, and then zeros. Each of `bigs` has one key's elements."""

    files: Files
    lengths: Integers
    bigs: list[NDArray[Any]]
    paths: list[Path] = field(default_factory=list)

    @classmethod
    def generate(cls, files: Files, size: int) -> Corpus:
        random, shortest = np.random.default_rng(0), files.shortest or files.rows
        row_size = sum(files.widths) * np.dtype(files.dtype).itemsize
        count = 2 * size // (row_size * (shortest + files.rows))
        lengths = random.integers(shortest, files.rows + 1, count)
        noise = (random.random(1_000_003) * 250).astype(files.dtype)
        bigs = [
            np.zeros((lengths.sum() + files.rows) * width, noise.dtype) for width in files.widths
        ]
        for big, width in zip(bigs, files.widths, strict=True):
            big[: -files.rows * width] = np.resize(noise[width:], lengths.sum() * width)
        return cls(files, lengths, bigs)

    @property
    def firsts(self) -> Integers:
        return self.lengths.cumsum() - self.lengths

    def arrays_of(self, clip: int) -> list[NDArray[Any]]:
        first, rows = int(self.lengths[:clip].sum()), int(self.lengths[clip])
        arrays = []
        for big, width in zip(self.bigs, self.files.widths, strict=True):
            array = big[first * width : (first + rows) * width]
            arrays.append(array.reshape((width, rows) if self.files.time_last else (rows, width)))
        return arrays


def _pickers(shape: Shape, big: NDArray[Any], width: int) -> dict[str, Picker]:
    files, length, size = shape.files, shape.length, big.itemsize
    if files.time_last:
        window, strides = (width, length), (size, files.rows * size, size)
    else:
        window, strides = (length, width), (width * size, width * size, size)
    places = (big.size - files.rows * width) * size // strides[0]
    strided = as_strided(big, (places, *window), strides)
    stage = np.zeros((shape.count, *window), big.dtype)
    strided_tensor, stage_tensor = torch.from_numpy(strided), torch.from_numpy(stage)

    def index_select(first: Integers, mask: Any) -> Any:
        torch.index_select(strided_tensor, 0, torch.from_numpy(first), out=stage_tensor)
        return stage

    # Each contiguous run as one opaque element, which NumPy moves with one memcpy.
    runs = 1 + files.time_last
    run = f"V{length * size * (1 if files.time_last else width)}"
    opaque = np.ndarray((places, width)[:runs], run, big, strides=strides[:runs])
    pickers: dict[str, Picker] = {
        "strided view": lambda first, mask: strided[first],
        "opaque view": lambda first, mask: opaque[first].view(big.dtype).reshape(stage.shape),
        "index_select(out=)": index_select,
    }
    if files.shortest:
        pickers = {name: _padding(pick) for name, pick in pickers.items()}
    if not files.time_last:
        rows, steps = big.reshape(-1, width), np.arange(length)

        def take(first: Integers, mask: Any) -> Any:
            which = first[:, None] + steps
            if files.shortest:
                which = np.where(mask, which, len(rows) - 1)
            return np.take(rows, which, 0, stage, "clip")

        pickers["take(out=)"] = take
    return pickers


def _padding(pick: Picker) -> Picker:
    def padded(first: Integers, mask: Any) -> Any:
        windows = pick(first, mask)
        windows[~mask] = 0
        return windows

    return padded


def by_hand(shape: Shape, corpus: Corpus) -> dict[str, Method]:
    files, length, lengths = shape.files, shape.length, corpus.lengths
    firsts = corpus.firsts * (files.widths[0] if files.time_last else 1)
    masks = sliding_window_view(np.arange(2 * length) < length, length)[::-1]
    pickers = list(map(_pickers, itertools.repeat(shape), corpus.bigs, files.widths))
    arrays = [corpus.arrays_of(clip) for clip in range(len(lengths))]

    def mask_of(index: Integers, start: Integers) -> Any:
        return masks[np.minimum(lengths[index] - start, length)]

    def parts_of(out: Any) -> list[Any]:
        """Each key's share of the batch, with its axes in the order of the files."""
        if files.time_last:
            return [out.swapaxes(1, 2) if shape.transposes else out]
        edges = itertools.pairwise([0, *itertools.accumulate(files.widths)])
        return [out[..., left:right] for left, right in edges]

    def picked(pick: Picker) -> Method:
        def method(index: Integers, start: Integers) -> tuple[Any, Any]:
            mask = mask_of(index, start)
            return pick(firsts[index] + start, mask), mask

        return method

    def picked_and_copied(picks: list[Picker], out: Any, wrap: Callable[[Any], Any]) -> Method:
        parts = list(zip(parts_of(out), picks, strict=True))

        def method(index: Integers, start: Integers) -> tuple[Any, Any]:
            mask, first = mask_of(index, start), firsts[index] + start
            for part, pick in parts:
                part[...] = wrap(pick(first, mask))
            return out, mask

        return method

    def sliced(out: Any, wrap: Callable[[Any], Any]) -> Method:
        slots = list(zip(*parts_of(out), strict=True))
        clips = [list(map(wrap, clip)) for clip in arrays]

        def method(index: Integers, start: Integers) -> tuple[Any, Any]:
            for parts, clip, first in zip(slots, index.tolist(), start.tolist(), strict=True):
                for part, array in zip(parts, clips[clip], strict=True):
                    if files.time_last:
                        part[...] = array[:, first : first + length]
                    elif files.shortest:
                        part[: len(array)], part[len(array) :] = array, 0
                    else:
                        part[...] = array[first : first + length]
            return out, mask_of(index, start)

        return method

    libraries = {"PyTorch": (shape.new_batch(), torch.from_numpy)}
    if shape.dtype != "bfloat16":
        libraries["NumPy"] = (shape.new_batch().numpy(), np.asarray)
    methods = {f"{library} slices": sliced(*tools) for library, tools in libraries.items()}
    for name, pick in pickers[0].items():
        if shape.is_plain:
            methods[name] = picked(pick)
            continue
        for library, tools in libraries.items():
            picks = [one[name] for one in pickers]
            methods[f"{name} and a {library} copy"] = picked_and_copied(picks, *tools)
    return methods


def bare_library() -> ctypes.CDLL:
    path = BUILD / "lib" / "libbench_bare.so"
    if not path.exists():
        raise Skipped("the bare loops are built only for x86-64")
    return ctypes.CDLL(str(path))


def bare_loops(shape: Shape, corpus: Corpus) -> dict[str, Method]:
    """bare.c reads the shared copy, at addresses that it is given beforehand."""
    files, function = shape.files, bare_library().bare_batch
    function.argtypes = [ctypes.c_void_p] * 3
    keys = files.keys if len(files.keys) > 1 else [None]
    views = [[fc.open(path, key)[:] for key in keys] for path in corpus.paths]
    addresses = np.array([[view.ctypes.data for view in clip] for clip in views])
    out, mask = shape.new_batch(), np.zeros((shape.count, shape.length), bool)
    widths = np.array(files.widths)
    name = f"{files.dtype}_to_{shape.dtype}" if shape.dtype else "copy"
    span = ctypes.cast(getattr(bare_library(), f"bare_{name}"), ctypes.c_void_p).value
    address_of, first_byte = ctypes.addressof, ctypes.c_char.from_buffer

    def loop(stream: bool) -> Method:
        pointers = (array.ctypes.data for array in (mask, addresses, corpus.lengths, widths))
        sizes = (shape.count, shape.length, len(keys), corpus.bigs[0].itemsize, out.element_size())
        flags = (files.time_last, shape.transposes, stream)
        batch = (ctypes.c_int64 * 14)(span, out.data_ptr(), *pointers, *sizes, *flags)

        def method(
            index: Integers, start: Integers, _alive: Any = (views, addresses, widths)
        ) -> Any:
            function(batch, address_of(first_byte(index)), address_of(first_byte(start)))
            return out, mask

        return method

    return {"bare loop": loop(False), "bare streaming loop": loop(True)}
