"""Page-locked memory, which a GPU can copy from while the CPU does other work.

Only making a Ring calls CUDA. After that its buffers are plain memory, which any thread may fill.
"""

from __future__ import annotations

import contextlib
import math
import os
import weakref
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ALIGNMENT = 256
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_BYTE = np.dtype(np.uint8)


class Ring:
    """Buffers of one size. Each is in use for as long as anything refers to its memory."""

    def __init__(self, count: int, size: int, stream: Any) -> None:
        """They are only ever copied from on `stream`."""
        import torch

        self.size = 1 << (size - 1).bit_length()  # PyTorch would round it up anyway
        self._free: deque[memoryview] = deque()
        with _on_cpus_near(stream.device), torch.cuda.stream(stream):
            for _ in range(count):
                buffer = torch.empty(self.size, dtype=torch.uint8, device="cpu", pin_memory=True)
                # PyTorch does not know that arrays over this memory belong to it. This copy tells
                # it of the stream, so that it waits for that before it reuses a freed buffer.
                buffer[:1].to(stream.device, non_blocking=True)
                self._free.append(buffer.numpy().data)

    def take(self) -> NDArray[np.uint8] | None:
        try:
            buffer = self._free.popleft()
        except IndexError:
            return None
        memory = np.frombuffer(buffer, np.uint8)  # the base of every view that is made from it
        weakref.finalize(memory, self._free.append, buffer)
        return memory


class Packing:
    """Lays one batch out in one buffer. What does not fit stays where it is."""

    def __init__(self, ring: Ring | None) -> None:
        self.size = 0  # that the batch needs
        self._ring = ring
        self._memory: NDArray[np.uint8] | None = None
        self._addresses = range(0)
        self._used = 0

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any] | None:
        if self._memory is None and self._ring and (memory := self._ring.take()) is not None:
            address = memory.ctypes.data
            self._memory, self._addresses = memory, range(address, address + len(memory))
        offset, size = self._used, _aligned(math.prod(shape) * dtype.itemsize)
        if self._memory is None or offset + size > len(self._memory):
            return None
        self._used += size
        return np.ndarray(shape, dtype, self._memory, offset)

    def clear(self) -> None:
        """The arrays that it has given will not be used."""
        self._used = 0

    def add(self, tensor: Any) -> Any:
        """Returns the tensor in the buffer, if it is of a plain kind and there is room."""
        import torch

        if not _is_plain(tensor):
            return tensor
        size = tensor.numel() * tensor.element_size()
        self.size += _aligned(size)
        if not size or tensor.data_ptr() in self._addresses:
            return tensor
        if (array := self.array((size,), _BYTE)) is None:
            return tensor
        # The strides that to() would give it, which keep a layout such as channels_last.
        strides = (tensor if tensor.is_contiguous() else torch.empty_like(tensor)).stride()
        elements = torch.frombuffer(array, dtype=tensor.dtype)
        return elements.as_strided(tensor.shape, strides).copy_(tensor)


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _is_plain(tensor: Any) -> bool:
    import torch

    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return type(tensor) is torch.Tensor and tensor.is_cpu and is_dense and not tensor.requires_grad


@contextlib.contextmanager
def _on_cpus_near(device: Any) -> Iterator[None]:
    """New pages come from the node on which the thread runs.

    set_mempolicy() could say so directly, but containers often forbid it.
    """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, allowed & _cpus_near(device) or allowed)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _cpus_near(device: Any) -> set[int]:
    """Empty if an older PyTorch does not tell the GPU's address, or a sandbox hides it."""
    import torch

    gpu: Any = torch.cuda.get_device_properties(device)
    try:
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        mask = int((_PCI_DEVICES / address / "local_cpus").read_text().replace(",", ""), 16)
    except (AttributeError, OSError):
        return set()
    return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
