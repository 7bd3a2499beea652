"""How a gathered batch reaches the training loop: as it is, as tensors, or on a device."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from featurecache import _dtypes
from featurecache._batch import GatherOptions, Row
from featurecache._dtypes import Element

_FLOAT32 = _dtypes.element("float32")
_element_of = functools.cache(_dtypes.element)
_NARROW_TYPES = ("<f2", "bfloat16")


class Item(NamedTuple):
    """One entry of a batch."""

    values: Any  # an ndarray, or a tensor
    element: Element | None = None  # of an ndarray that only carries its bits
    widen: bool = False  # to float32, once it is on the device


class Parcel(NamedTuple):
    batch: dict[str, Any]
    copied: Any = None  # a CUDA event


class Delivery:
    """As NumPy arrays. receive() runs on the caller's thread, and the rest in the background."""

    for_torch = False

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        """Whether to gather a field as it is stored, and convert it on the device."""
        return False

    def buffer(self, count: int, order: GatherOptions, row: Row) -> Any:
        """What to gather into, or None for any memory."""
        return None

    def send(self, items: dict[str, Item]) -> Parcel:
        return Parcel({name: self._convert(item) for name, item in items.items()})

    def receive(self, parcel: Parcel) -> dict[str, Any]:
        return parcel.batch

    def _convert(self, item: Item) -> Any:
        return item.values


class _AsTensors(Delivery):
    for_torch = True

    def _convert(self, item: Item) -> Any:
        values = item.values
        if isinstance(values, np.ndarray) and values.dtype.kind in "biufc":
            return _dtypes.to_torch(values, item.element or _element_of(values.dtype))
        return values


class _ToDevice(_AsTensors):
    def __init__(self, device: Any) -> None:
        self._device = device

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        if stored.text not in _NARROW_TYPES or dtype is None or _dtypes.element(dtype) != _FLOAT32:
            return False
        # Any other padding might be rounded on the way.
        return pad in (0, 1, -1, "edge", "wrap")

    def _convert(self, item: Item) -> Any:
        values = super()._convert(item)
        if not _dtypes.is_tensor(values):
            return values
        moved = self._move(values)
        return moved.float() if item.widen else moved

    def _move(self, tensor: Any) -> Any:
        return tensor.to(self._device)


class _ToCuda(_ToDevice):
    """PyTorch's allocators guard both ends of the copy.

    The pinned one records an event behind each copy from a block, and does not reuse the block
    before it has passed. The device's does the same for the streams named in record_stream().
    """

    _stream: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_device": self._device}

    def buffer(self, count: int, order: GatherOptions, row: Row) -> Any:
        import torch

        shape, dtype = (count, *row.window_shape(order.length)), order.output_for(row).element.torch
        # Otherwise pinning would make a context on the first GPU, in every rank.
        with torch.cuda.device(self._device):
            return torch.empty(shape, dtype=dtype, pin_memory=True)

    def send(self, items: dict[str, Item]) -> Parcel:
        import torch

        stream = self._stream = self._stream or torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        with torch.cuda.device(self._device), torch.cuda.stream(stream):
            return Parcel(super().send(items).batch, stream.record_event())

    def receive(self, parcel: Parcel) -> dict[str, Any]:
        import torch

        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(parcel.copied)
        for values in filter(_dtypes.is_tensor, parcel.batch.values()):
            values.record_stream(stream)
        return parcel.batch

    def _move(self, tensor: Any) -> Any:
        return tensor.pin_memory().to(self._device, non_blocking=True)


def delivery_for(framework: str, device: Any) -> Delivery:
    if not _dtypes.wants_torch(framework):
        if device is not None:
            raise ValueError("device= needs framework='torch'")
        return Delivery()
    try:
        import torch
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"a Loader makes PyTorch tensors unless framework='numpy': {error}", name=error.name
        ) from None

    device = torch.device("cpu" if device is None else device)
    if device.type == "cpu":
        return _AsTensors()
    if device.type != "cuda":
        return _ToDevice(device)
    if not torch.cuda.is_available():
        raise RuntimeError(f"device is {device}, but PyTorch finds no CUDA device")
    # The current device is the calling thread's, and the background threads have their own.
    index = torch.cuda.current_device() if device.index is None else device.index
    return _ToCuda(torch.device("cuda", index))
