"""From a Loader's `framework` and `device` to a delivery."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from featurecache import _dtypes
from featurecache._feeding.cuda import ToCuda
from featurecache._feeding.delivery import AsTensors, Delivery, ToDevice


class Destination:
    """Nothing calls CUDA before find(), so a process may still fork after it has made a Loader."""

    def __init__(self, framework: str, device: Any, is_prepared: bool, depth: int) -> None:
        self._is_prepared, self._depth = is_prepared, depth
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
        # Not device_count(), which initialises the driver wherever NVML cannot answer.
        is_built: Callable[[], bool] = torch.backends.cuda.is_built
        if self._device.type == "cuda" and not is_built():
            raise RuntimeError(f"device is {self._device}, but this PyTorch is built without CUDA")

    def find(self, last: Delivery | None) -> Delivery:
        """The last one again, with its buffers, unless another GPU has become current."""
        device = self._device
        if device is not None and device.type == "cuda" and device.index is None:
            import torch

            device = torch.device("cuda", torch.cuda.current_device())
        if last and last.device == device:
            return last
        if device is None:
            return Delivery()
        if device.type == "cpu":
            return AsTensors(device)
        if device.type == "cuda":
            return ToCuda(device, self._is_prepared, self._depth)
        return ToDevice(device, self._is_prepared)
