"""What a batch is made of, and how the C gather is told to fill one."""

from __future__ import annotations

import functools
import math
import operator
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache import _core, _dtypes
from featurecache._arguments import Integers
from featurecache._caller import Caller
from featurecache._dtypes import Element

if TYPE_CHECKING:
    from featurecache._core import _Column, _Job

_PAD_MODES = {"edge": _core.PAD_EDGE, "wrap": _core.PAD_WRAP}
_BOOL = np.dtype(bool)
_arguments_of = operator.attrgetter("arguments")


class Part(NamedTuple):
    """One key's share of a row."""

    element: Element
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Row:
    """One time step of a clip. row_of() reuses equal ones, so each batch hashes only an address."""

    shape: tuple[int, ...]
    dtype: Element
    parts: tuple[Part, ...]
    joined: bool  # its parts are flattened and put side by side
    time_axis: int  # how many of its dimensions come before time in a window

    def window_shape(self, length: int) -> tuple[int, ...]:
        if not self.time_axis:
            return (length, *self.shape)
        return (*self.shape[: self.time_axis], length, *self.shape[self.time_axis :])


@functools.lru_cache(maxsize=256)
def row_of(parts: tuple[Part, ...], joined: bool, time_axis: int) -> Row:
    if not joined:
        element, shape = parts[0]
        return Row(shape, element, parts, False, time_axis % (len(shape) + 1))
    elements = {part.element for part in parts}
    if len(elements) > 1:
        widest = np.result_type(*(np.float32 if e.foreign else e.numpy for e in elements))
        elements = {_dtypes.element(widest)}
    width = sum(math.prod(part.shape) for part in parts)
    return Row((width,), elements.pop(), parts, True, int(time_axis != 0))


@dataclass(frozen=True)
class Output:
    """The kernels write a batch directly if they can. If not, NumPy converts what they staged."""

    row: Row
    element: Element
    columns: tuple[_Column, ...]
    pad_mode: int
    pad: bytes
    staged: tuple[Element, ...]  # for each part, or empty

    def take_stages(
        self, pool: _core.BufferPool, rows: tuple[int, ...]
    ) -> tuple[NDArray[Any], ...]:
        return tuple(
            pool.take((*rows, *part.shape), element.numpy)
            for part, element in zip(self.row.parts, self.staged, strict=True)
        )

    def convert(self, stages: tuple[NDArray[Any], ...], batch: NDArray[Any], mask: Any) -> None:
        time_first = np.moveaxis(batch, 1 + self.row.time_axis, 1)
        at = 0
        for stage, element, part in zip(stages, self.staged, self.row.parts, strict=True):
            width = math.prod(part.shape)
            target = time_first[..., at : at + width] if self.row.joined else time_first
            source = stage.reshape(target.shape)
            if element.foreign or self.element.foreign:
                _dtypes.to_torch(target, self.element).copy_(_dtypes.to_torch(source, element))
            else:
                np.copyto(target, source, casting="unsafe")
            at += width
        if self.pad_mode == _core.PAD_VALUE:
            time_first[~mask] = np.frombuffer(self.pad, batch.dtype)[0]


class GatherOptions(NamedTuple):
    """What a caller asks of a batch, beside its windows."""

    length: int
    dtype: Any
    pad: Any
    for_torch: bool
    threads: int
    caller: Caller

    def output_for(self, row: Row) -> Output:
        length, dtype, pad, for_torch, _, _ = self
        if type(pad) is not int:
            _check_pad(pad)
        if isinstance(dtype, list):
            dtype = np.dtype(dtype)
        # Where time is last, each part of a joined row begins a whole window further on.
        spacing = length if row.joined and row.time_axis else 1
        # 0.0 and -0.0 are equal, but they are different padding.
        return _output(row, dtype, pad, repr(pad), for_torch, spacing)


@dataclass(slots=True)
class GatherJob:
    """A batch that is allocated, and the arguments with which C fills it."""

    output: Output
    batch: NDArray[Any]
    mask: NDArray[np.bool_]
    stages: tuple[NDArray[Any], ...]
    arguments: _Job


def job(
    clips: _core.ClipSet,
    pool: _core.BufferPool,
    options: GatherOptions,
    row: Row,
    index: Integers,
    start: Integers,
    out: Any,
    held: dict[int, _core.File] | None,
) -> GatherJob:
    output = options.output_for(row)
    count, length = len(index), options.length
    shape = (count, *row.window_shape(length))
    if out is None:
        batch = pool.take(shape, output.element.numpy)
    else:
        batch = _checked_out(out, shape, output.element)
    mask = np.empty((count, length), _BOOL)
    stages = output.take_stages(pool, mask.shape) if output.staged else ()
    targets = stages or (batch,) * len(row.parts)
    arguments = (clips, index, start, length, output.columns, targets, output.pad_mode, mask, held)
    return GatherJob(output, batch, mask, stages, arguments)


def run(jobs: Sequence[GatherJob], threads: int, caller: Caller) -> int:
    """Fills the batches in one native call. Returns how many windows were hits."""
    hits = _core.ClipSet.gather(tuple(map(_arguments_of, jobs)), threads, caller.cancelled)
    for one in jobs:
        if one.stages:
            one.output.convert(one.stages, one.batch, one.mask)
    return hits


def _check_pad(pad: Any) -> None:
    if not (pad in _PAD_MODES if isinstance(pad, str) else np.isscalar(pad)):
        raise ValueError(f"pad must be a number, 'edge' or 'wrap', not {reprlib.repr(pad)}")


@functools.lru_cache(maxsize=256, typed=True)
def _output(
    row: Row, dtype: Any, pad: Any, _spelling: str, for_torch: bool, spacing: int
) -> Output:
    element = row.dtype if dtype is None else _dtypes.element(dtype)
    if for_torch:
        element = element.native
    elif element.foreign:
        raise TypeError(f"NumPy has no {element}; use framework='torch', or dtype='float32'")
    pad_mode = _PAD_MODES.get(pad, _core.PAD_VALUE)
    padding = _padding(pad if pad_mode == _core.PAD_VALUE else 0, element)
    if all(_kernels_make(element, part.element) for part in row.parts):
        columns = _direct_columns(row, element, dtype is not None, padding, spacing)
        return Output(row, element, tuple(columns), pad_mode, padding, ())
    staged = tuple(_stage_for(part.element) for part in row.parts)
    return Output(
        row, element, tuple(map(_staged_column, row.parts, staged)), pad_mode, padding, staged
    )


def _direct_columns(
    row: Row, element: Element, converts: bool, padding: bytes, spacing: int
) -> Iterator[_Column]:
    size = element.numpy.itemsize
    row_size = size * math.prod(row.shape)
    time_stride = size * math.prod(row.shape[row.time_axis :])
    offset = 0
    for part in row.parts:
        text = part.element.text if _is_same(element, part.element) else element.text
        time_axis = len(part.shape) * row.time_axis if row.joined else row.time_axis
        place = (offset * spacing, row_size, time_axis, time_stride)
        yield text, None if converts else part.element.text, part.shape, place, padding
        offset += size * math.prod(part.shape)


def _staged_column(part: Part, staged: Element) -> _Column:
    size = staged.numpy.itemsize
    row_size = size * math.prod(part.shape)
    return staged.text, part.element.text, part.shape, (0, row_size, 0, row_size), bytes(size)


def _is_same(a: Element, b: Element) -> bool:
    return a == b if a.foreign or b.foreign else a.numpy == b.numpy


def _kernels_make(made: Element, source: Element) -> bool:
    return _is_same(made, source) or _core.ClipSet.converts(source.text, made.text)


def _stage_for(source: Element) -> Element:
    """The kernels widen bfloat16 exactly, so that NumPy can go on from there without PyTorch."""
    return _dtypes.element("float32") if source.text == "bfloat16" else source


def _padding(pad: Any, element: Element) -> bytes:
    if pad == 0 and (element.numpy.kind not in "fc" and not element.foreign):
        return bytes(element.numpy.itemsize)
    if element.foreign:
        # Through NumPy, because torch.tensor() follows the process's default dtype and device.
        wide = np.array([pad], np.complex64 if element.text == "complex32" else np.float32)
        tensor = _dtypes.to_torch(wide, _dtypes.element(wide.dtype)).to(element.torch)
        return _dtypes.from_torch(tensor).tobytes()
    with np.errstate(all="ignore"):
        value = np.array([pad]).astype(element.numpy)
    if element.numpy.kind in "iub" and value.item() != pad:
        raise ValueError(f"{element} cannot hold a pad of {pad!r}")
    return value.tobytes()


def _checked_out(out: Any, shape: tuple[int, ...], element: Element) -> NDArray[Any]:
    """The memory of a user's out=, once it is known to be just what the batch needs."""
    if _dtypes.is_tensor(out):
        if out.device.type != "cpu" or out.requires_grad:
            raise ValueError("out must be a tensor on the CPU that needs no gradient")
        array = _dtypes.from_torch(out)
    elif isinstance(out, np.ndarray):
        array = out
    else:
        raise TypeError(f"out must be an ndarray or a tensor, not {type(out).__name__}")
    if array.shape != shape:
        raise ValueError(f"out has shape {array.shape}, and the batch has {shape}")
    if not _is_same(_dtypes.element(out.dtype), element):
        raise ValueError(f"out has dtype {out.dtype}, and the batch has {element}; see dtype=")
    if not array.flags.c_contiguous or not array.flags.writeable:
        raise ValueError("out must be C-contiguous and writable")
    return array
