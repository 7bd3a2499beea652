"""How a gathered batch reaches the training loop: as it is, as tensors, or on a device."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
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


class Sent(NamedTuple):
    batch: Any
    copied: Any = None  # a CUDA event


@dataclass
class Delivery:
    """As NumPy arrays. receive() runs on the caller's thread, and the rest in the background."""

    for_torch = False

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        """Whether to gather a field as it is stored, and convert it on the device."""
        return False

    def buffer(self, count: int, options: GatherOptions, row: Row) -> Any:
        """What to gather into, or None for any memory."""
        return None

    def on_host(self, items: dict[str, Item]) -> dict[str, Any]:
        return {name: item.values for name, item in items.items()}

    def send(self, batch: Any, widen: list[str]) -> Sent:
        return Sent(batch)

    def receive(self, sent: Sent) -> Any:
        return sent.batch


class AsTensors(Delivery):
    for_torch = True

    def on_host(self, items: dict[str, Item]) -> dict[str, Any]:
        return {name: _tensor_of(item) for name, item in items.items()}


def _tensor_of(item: Item) -> Any:
    values = item.values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufc":
        return _dtypes.to_torch(values, item.element or _element_of(values.dtype))
    return values


@dataclass
class _ToDevice(AsTensors):
    device: Any
    may_widen: bool

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        if stored.text not in _NARROW_TYPES or dtype is None or _dtypes.element(dtype) != _FLOAT32:
            return False
        # Any other padding might be rounded on the way.
        return self.may_widen and pad in (0, 1, -1, "edge", "wrap")

    def send(self, batch: Any, widen: list[str]) -> Sent:
        moved = _map_tensors(self._move, batch)
        for name in widen:
            moved[name] = moved[name].float()
        return Sent(moved)

    def _move(self, tensor: Any) -> Any:
        return tensor.to(self.device)


class _ToCuda(_ToDevice):
    """PyTorch's allocators guard both ends of the copy.

    The pinned one records an event behind each copy from a block, and does not reuse the block
    before it has passed. The device's does the same for the streams named in record_stream().
    """

    _stream: Any = None

    def buffer(self, count: int, options: GatherOptions, row: Row) -> Any:
        import torch

        shape = (count, *row.window_shape(options.length))
        dtype = options.output_for(row).element.torch
        # Otherwise pinning would make a context on the first GPU, in every rank.
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)

    def send(self, batch: Any, widen: list[str]) -> Sent:
        import torch

        stream = self._stream = self._stream or torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            return Sent(super().send(batch, widen).batch, stream.record_event())

    def receive(self, sent: Sent) -> Any:
        import torch

        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(sent.copied)
        _map_tensors(lambda tensor: tensor.record_stream(stream) or tensor, sent.batch)
        return sent.batch

    def _move(self, tensor: Any) -> Any:
        pinned = tensor.pin_memory() if tensor.device.type == "cpu" else tensor
        return pinned.to(self.device, non_blocking=True)


def _map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """Looks inside dicts, lists and tuples."""
    if _dtypes.is_tensor(value):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: _map_tensors(change, item) for key, item in value.items()})
        return changed
    if isinstance(value, (list, tuple)):
        items = [_map_tensors(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


class DeliveryOptions:
    """A Loader's arguments. CUDA is not initialised, and no GPU is chosen, before find()."""

    def __init__(self, framework: str, device: Any, may_widen: bool) -> None:
        self._may_widen = may_widen
        self._device = None
        if not _dtypes.wants_torch(framework):
            if device is not None:
                raise ValueError("device= needs framework='torch'")
            return
        try:
            import torch
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"a Loader makes PyTorch tensors unless framework='numpy': {error}", name=error.name
            ) from None
        self._device = torch.device("cpu" if device is None else device)
        if self._device.type == "cuda" and not torch.cuda.device_count():
            raise RuntimeError(f"device is {self._device}, but PyTorch finds no CUDA device")

    def find(self) -> Delivery:
        device = self._device
        if device is None:
            return Delivery()
        if device.type == "cpu":
            return AsTensors()
        if device.type != "cuda":
            return _ToDevice(device, self._may_widen)
        import torch

        # The current device is the calling thread's, and the background threads have their own.
        index = torch.cuda.current_device() if device.index is None else device.index
        return _ToCuda(torch.device("cuda", index), self._may_widen)
