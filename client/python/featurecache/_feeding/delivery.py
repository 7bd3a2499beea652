"""How a gathered batch reaches the training loop: as it is, as tensors, or on a device."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from featurecache import _dtypes
from featurecache._dtypes import Element
from featurecache._feeding.pinned import Packing

_FLOAT32 = _dtypes.element("float32")
_NARROW_TYPES = ("<f2", "bfloat16")


class Delivery:
    """As NumPy arrays. Any thread may call it."""

    device: Any = None
    for_torch = False
    is_prepared = False  # the user's function gets each batch before send() does

    def is_as_on_any_thread(self) -> bool:
        """Whether the calling thread would make the same batch as a background one."""
        return True

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        """Whether to gather a field as it is stored, and convert it on the device."""
        return False

    def begin_packing(self) -> Packing | None:
        """The memory from which the next batch is sent, or None if any will do."""
        return None

    def wrap(self, values: Any, element: Element | None = None) -> Any:
        """One entry of a batch. `element` is for an array that only carries its bits."""
        return values

    def send(self, batch: Any, narrow: list[str], packing: Packing | None) -> Any:
        return batch


class AsTensors(Delivery):
    for_torch = True

    def __init__(self, device: Any = None) -> None:
        import torch

        self.device = device
        self._torch: Any = torch

    def is_as_on_any_thread(self) -> bool:
        return not self._torch.is_inference_mode_enabled()

    def wrap(self, values: Any, element: Element | None = None) -> Any:
        if not isinstance(values, np.ndarray) or (dtype := values.dtype).kind not in "biufc":
            return values
        if dtype.isnative and not (element and element.foreign):
            return self._torch.from_numpy(values)
        return _dtypes.to_torch(values, element or _dtypes.element(dtype))


class ToDevice(AsTensors):
    def __init__(self, device: Any, is_prepared: bool) -> None:
        super().__init__(device)
        self.is_prepared = is_prepared

    def widens(self, stored: Element, dtype: Any, pad: Any) -> bool:
        if stored.text not in _NARROW_TYPES or dtype is None or _dtypes.element(dtype) != _FLOAT32:
            return False
        # Any other padding might be rounded on the way.
        return not self.is_prepared and pad in (0, 1, -1, "edge", "wrap")

    def send(self, batch: Any, narrow: list[str], packing: Packing | None) -> Any:
        return self._move(batch, narrow, non_blocking=False)

    def _move(self, batch: Any, narrow: list[str], non_blocking: bool) -> Any:
        moved = map_tensors(lambda one: one.to(self.device, non_blocking=non_blocking), batch)
        for name in narrow:
            moved[name] = moved[name].float()
        return moved


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """Looks inside dicts, lists and tuples."""
    if _dtypes.is_tensor(value):
        return change(value)
    if isinstance(value, dict):
        changed = copy.copy(value)
        changed.update({key: map_tensors(change, item) for key, item in value.items()})
        return changed
    if isinstance(value, (list, tuple)):
        items = [map_tensors(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
