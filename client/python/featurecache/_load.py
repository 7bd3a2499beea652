"""load(): the whole object that a file holds. C builds the common types, and Makers the rest."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from featurecache import _core, _dtypes, _files

if TYPE_CHECKING:
    import torch

_SMALL_STORAGE = 1 << 20


def load(path: _files.Path, *, framework: str | None = None) -> Any:
    """Returns the whole object in a file, as the format's own loader would.

    That is np.load (but a dict for an .npz), pickle.load, torch.load(map_location="cpu") or
    safetensors.numpy.load_file. With framework="numpy" tensors come as arrays, and with "torch"
    arrays come as tensors. Each is writable and private to the caller. No code is ever run: a
    pickle that needs any raises FormatError.
    """
    if framework not in _MAKERS:
        raise ValueError(f"framework must be None, 'numpy' or 'torch', not {framework!r}")

    def build(file: _core.File) -> Any:
        try:
            return _core.build(file, _MAKERS[framework], False)
        except _core.FormatError:
            raise
        except (TypeError, ValueError, RuntimeError, AttributeError, SystemError) as error:
            raise _core.FormatError(f"{file.path}: it cannot be built: {error}") from error

    return _files.with_file(path, _core.WHOLE, build)


def _not_in_numpy(name: str) -> TypeError:
    return TypeError(f"NumPy has no {name}; use framework='torch'")


def _aligned(storage: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A storage comes as bytes, but its tensors may have any dtype."""
    return storage.copy() if storage.ctypes.data % 16 else storage


class Makers:
    """Each method builds one kind of node of proto/tree.h from the objects of its children."""

    # If set, it is called with each array and its dtype's text, and its result replaces the array.
    convert: Callable[[NDArray[Any], str], Any] | None = None

    def array_dtype(self, text: str, item_size: int) -> np.dtype[Any]:
        """The dtype that an array is first built with."""
        element = _dtypes.stored(text, item_size)
        if element.foreign:
            raise _not_in_numpy(text)
        return element.numpy

    def native(self, array: NDArray[Any]) -> NDArray[Any]:
        return array.byteswap(inplace=True).view(array.dtype.newbyteorder("="))

    def ordered_dict(self, *parts: Any) -> collections.OrderedDict[Any, Any]:
        result = collections.OrderedDict(zip(parts[::2], parts[1::2], strict=False))
        if len(parts) % 2:
            vars(result).update(parts[-1])
        return result

    def set(self, *items: Any) -> Any:
        return set(items)

    def frozenset(self, *items: Any) -> Any:
        return frozenset(items)

    def big_int(self, digits: bytes) -> int:
        return int.from_bytes(digits, "little", signed=True)

    def complex(self, real: float, imaginary: float) -> Any:
        return complex(real, imaginary)

    def dtype(self, text: str) -> Any:
        return _dtypes.from_descr(text)

    def object_array(self, shape: tuple[int, ...], fortran: bool, *items: Any) -> NDArray[Any]:
        flat = np.fromiter(items, object, len(items))
        return np.array(flat.reshape(shape), order="F" if fortran else "C")

    def storage(self, data: NDArray[np.uint8], device: str) -> Any:
        import torch

        tensor = torch.from_numpy(_aligned(data))
        # PyTorch cannot resize a storage that uses NumPy's memory, so small ones are copied.
        return (tensor.clone() if len(data) <= _SMALL_STORAGE else tensor).untyped_storage()

    def tensor(
        self, storage: Any, dtype: str, offset: int, size: Any, stride: Any, requires_grad: bool
    ) -> Any:
        import torch

        tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
        return tensor.set_(storage, offset, size, stride).requires_grad_(requires_grad)

    def parameter(self, tensor: Any, requires_grad: bool) -> Any:
        import torch

        return torch.nn.Parameter(tensor, requires_grad)

    def torch_size(self, *lengths: int) -> Any:
        import torch

        return torch.Size(lengths)

    def torch_dtype(self, name: str) -> Any:
        import torch

        return getattr(torch, name)

    def torch_device(self, *parts: Any) -> Any:
        import torch

        return torch.device(*parts)


class NumpyMakers(Makers):
    """Needs no PyTorch."""

    def storage(self, data: NDArray[np.uint8], device: str) -> Any:
        return _aligned(data)

    def tensor(
        self, storage: Any, dtype: str, offset: int, size: Any, stride: Any, requires_grad: bool
    ) -> Any:
        if _dtypes.element(dtype).foreign:
            raise _not_in_numpy(dtype)
        item = np.dtype(dtype).itemsize
        start = offset * item if all(size) else 0
        return np.ndarray(size, dtype, storage, start, [step * item for step in stride])

    def parameter(self, tensor: Any, requires_grad: bool) -> Any:
        return tensor

    def torch_size(self, *lengths: int) -> Any:
        return lengths

    def torch_dtype(self, name: str) -> Any:
        return name

    def torch_device(self, *parts: Any) -> Any:
        return ":".join(map(str, parts))


class TorchMakers(Makers):
    def array_dtype(self, text: str, item_size: int) -> np.dtype[Any]:
        return _dtypes.stored(text, item_size).numpy

    def convert(self, array: NDArray[Any], text: str) -> torch.Tensor | NDArray[Any]:
        """An array of a type that PyTorch lacks, such as strings, stays an array."""
        element = _dtypes.stored(text, array.itemsize)
        if not element.foreign and (array.dtype.kind not in "biufc" or array.dtype.char in "gG"):
            return array
        return _dtypes.to_torch(array, element)


_MAKERS = {None: Makers(), "numpy": NumpyMakers(), "torch": TorchMakers()}
