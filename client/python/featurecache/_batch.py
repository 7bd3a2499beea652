"""What a batch is made of, and how the C gather is told to fill one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from featurecache import _core, _dtypes
from featurecache._dtypes import Element

if TYPE_CHECKING:
    from featurecache._core import _Column, _Job

Cancelled: TypeAlias = "Callable[[], bool] | None"

_KERNEL_TYPES = ("<f2", "<f4", "bfloat16")
_PAD_MODES = {"edge": _core.PAD_EDGE, "wrap": _core.PAD_WRAP}


class Part(NamedTuple):
    """One key's share of a row."""

    key: str | None
    element: Element
    shape: tuple[int, ...]


class Row(NamedTuple):
    shape: tuple[int, ...]
    dtype: Element
    parts: tuple[Part, ...]


@functools.lru_cache(maxsize=256)
def row_of(parts: tuple[Part, ...], joined: bool) -> Row:
    if not joined:
        return Row(parts[0].shape, parts[0].element, parts)
    elements = {part.element for part in parts}
    if len(elements) > 1:
        widest = np.result_type(*(np.float32 if e.foreign else e.numpy for e in elements))
        elements = {_dtypes.element(widest)}
    return Row((sum(math.prod(part.shape) for part in parts),), elements.pop(), parts)


@dataclass(frozen=True)
class Recipe:
    """The kernels write a batch directly if they can. If not, NumPy converts what they staged."""

    row: Row
    element: Element
    columns: tuple[_Column, ...]
    pad_mode: int
    pad: bytes
    staged: tuple[Element, ...]  # for each part, or empty

    def stages(self, pool: _core.BufferPool, windows: tuple[int, ...]) -> tuple[NDArray[Any], ...]:
        parts = zip(self.row.parts, self.staged, strict=True)
        return tuple(pool.take((*windows, *part.shape), element.numpy) for part, element in parts)

    def convert(self, stages: tuple[NDArray[Any], ...], batch: NDArray[Any], mask: Any) -> None:
        rows = batch.reshape(mask.size, math.prod(self.row.shape))
        at = 0
        for stage, element, part in zip(stages, self.staged, self.row.parts, strict=True):
            width = math.prod(part.shape)
            source, target = stage.reshape(mask.size, width), rows[:, at : at + width]
            if element.foreign or self.element.foreign:
                _dtypes.to_torch(target, self.element).copy_(_dtypes.to_torch(source, element))
            else:
                np.copyto(target, source, casting="unsafe")
            at += width
        if self.pad_mode == _core.PAD_VALUE:
            batch[~mask] = np.frombuffer(self.pad, batch.dtype)[0]


class Blank(NamedTuple):
    """A batch that is allocated, and the job that fills it."""

    recipe: Recipe
    batch: NDArray[Any]
    mask: NDArray[np.bool_]
    stages: tuple[NDArray[Any], ...]
    job: _Job


def fill(blanks: Sequence[Blank], threads: int, cancelled: Cancelled) -> int:
    """Returns how many windows were hits."""
    hits = _core.ClipSet.gather(tuple(blank.job for blank in blanks), threads, cancelled)
    for blank in blanks:
        if blank.stages:
            blank.recipe.convert(blank.stages, blank.batch, blank.mask)
    return hits


class Order(NamedTuple):
    """What a caller asks of a batch, beside its windows."""

    length: int
    dtype: Any
    pad: Any
    for_torch: bool
    threads: int
    cancelled: Cancelled

    def recipe_for(self, row: Row) -> Recipe:
        pad = self.pad
        if not (pad in _PAD_MODES if isinstance(pad, str) else np.isscalar(pad)):
            raise ValueError(f"pad must be a number, 'edge' or 'wrap', not {pad!r}")
        dtype = np.dtype(self.dtype) if isinstance(self.dtype, list) else self.dtype
        # 0.0 and -0.0 are equal, but they are different padding.
        return _recipe(row, dtype, pad, repr(pad), self.for_torch)


@functools.lru_cache(maxsize=256, typed=True)
def _recipe(row: Row, dtype: Any, pad: Any, _spelling: str, for_torch: bool) -> Recipe:
    element = row.dtype if dtype is None else _dtypes.element(dtype)
    if for_torch:
        element = element.native
    elif element.foreign:
        raise TypeError(f"NumPy has no {element}; use framework='torch', or dtype='float32'")
    pad_mode = _PAD_MODES.get(pad, _core.PAD_VALUE)
    padding = _padding(pad if pad_mode == _core.PAD_VALUE else 0, element)
    direct = all(_kernels_make(element, part.element) for part in row.parts)
    staged = () if direct else tuple(_stage_for(part.element) for part in row.parts)

    columns = []
    offset = 0
    for at, part in enumerate(row.parts):
        made = element if direct else staged[at]
        size = made.numpy.itemsize
        same = _is_same(made, part.element)
        columns.append(
            (
                key_bytes(part.key),
                part.element.text if same else made.text,
                not same or (direct and dtype is not None),
                part.shape,
                offset if direct else 0,
                size * math.prod(row.shape if direct else part.shape),
                padding if direct else bytes(size),
            )
        )
        offset += size * math.prod(part.shape)
    return Recipe(row, element, tuple(columns), pad_mode, padding, staged)


def key_bytes(key: str | None) -> bytes | None:
    return None if key is None else key.encode(errors="surrogateescape")


def _is_same(a: Element, b: Element) -> bool:
    return a == b if a.foreign or b.foreign else a.numpy == b.numpy


def _kernels_make(made: Element, source: Element) -> bool:
    return _is_same(made, source) or (made.text in _KERNEL_TYPES and source.text in _KERNEL_TYPES)


def _stage_for(source: Element) -> Element:
    """The kernels widen bfloat16 exactly, so that NumPy can go on from there without PyTorch."""
    return _dtypes.element("float32") if source.text == "bfloat16" else source


def _padding(pad: Any, element: Element) -> bytes:
    if pad == 0 and (element.numpy.kind not in "fc" and not element.foreign):
        return bytes(element.numpy.itemsize)
    if element.foreign:
        import torch

        return _dtypes.from_torch(torch.tensor([pad]).to(element.torch)).tobytes()
    with np.errstate(all="ignore"):
        value = np.array([pad]).astype(element.numpy)
    if element.numpy.kind in "iub" and value.item() != pad:
        raise ValueError(f"{element} cannot hold a pad of {pad!r}")
    return value.tobytes()


def integers(values: Any, name: str) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.ndim > 1:
        raise ValueError(f"{name} must have one dimension, and has shape {array.shape}")
    if array.dtype == np.uint64 and array.size and int(array.max()) >> 63:
        raise IndexError(f"{name} {array.max()} is out of range")
    array = np.ascontiguousarray(array, np.int64)
    return array if array.flags.aligned else array.copy()


def checked_out(out: Any, shape: tuple[int, ...], element: Element) -> NDArray[Any]:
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
