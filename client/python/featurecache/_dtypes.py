"""Element types, under the names that a table, NumPy and PyTorch each give them."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from featurecache._core import FormatError

if TYPE_CHECKING:
    import torch

_FOREIGN_SIZES = {"bfloat16": 2, "complex32": 4}


@dataclass(frozen=True)
class Element:
    text: str  # as a table spells it
    numpy: np.dtype[Any]  # for a foreign type, integers that carry its bits
    foreign: bool = False  # only PyTorch has it

    @property
    def torch(self) -> torch.dtype:
        return _torch_dtype(self.text if self.foreign else self.numpy.name)

    @property
    def native(self) -> Element:
        """The same in the host's byte order."""
        return self if self.numpy.isnative else element(self.numpy.newbyteorder("="))

    def __str__(self) -> str:
        return self.text if self.foreign else str(self.numpy)


@functools.cache
def _torch_dtype(name: str) -> torch.dtype:
    import torch

    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"PyTorch {torch.__version__} has no dtype {name}")
    return dtype


def from_descr(text: str) -> np.dtype[Any]:
    """As an .npy header spells it, or as a dict if its fields overlap or are out of order."""
    return _from_literal(ast.literal_eval(text) if text.startswith(("[", "(", "{")) else text)


def _from_literal(literal: Any) -> np.dtype[Any]:
    make: Callable[[Any], np.dtype[Any]] = np.dtype
    if isinstance(literal, dict):
        formats = [_from_literal(one) for one in literal["formats"]]
        return make({**literal, "formats": formats})
    if isinstance(literal, tuple):
        return make((_from_literal(literal[0]), literal[1]))
    convert: Callable[[Any], np.dtype[Any]] = descr_to_dtype  # which older NumPys leave untyped
    return convert(literal)


def numpy_dtype(text: str) -> np.dtype[Any] | None:
    """The dtype that a table names, or None for a foreign one."""
    if text[:1].isalpha():
        return None
    try:
        dtype = from_descr(text)
    except (TypeError, ValueError, SyntaxError) as error:
        raise FormatError(f"NumPy does not know the dtype {text}: {error}") from None
    if dtype.hasobject:
        raise FormatError(f"the dtype {text} holds Python objects")
    return dtype


@functools.lru_cache(maxsize=256)
def stored(text: str, item_size: int) -> Element:
    dtype = numpy_dtype(text)
    if dtype is None:
        return Element(text, np.dtype(f"i{item_size}"), foreign=True)
    if dtype.itemsize != item_size:
        raise FormatError(f"the dtype {text} has {dtype.itemsize} bytes, not {item_size}")
    return Element(text, dtype)


def element(dtype: Any) -> Element:
    """From whatever a user may write for dtype=."""
    if isinstance(dtype, Element):
        return dtype
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and (dtype in _FOREIGN_SIZES or dtype.startswith("float8_")):
        return stored(dtype, _FOREIGN_SIZES.get(dtype, 1))
    parsed = np.dtype(dtype)
    if parsed.hasobject or parsed.shape or not parsed.itemsize:
        raise TypeError(f"{parsed} is not a type of fixed-size elements")
    return Element(parsed.str, parsed)


def wants_torch(framework: str) -> bool:
    if framework not in ("numpy", "torch"):
        raise ValueError(f"framework must be 'numpy' or 'torch', not {framework!r}")
    return framework == "torch"


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_torch(array: NDArray[Any], kind: Element) -> torch.Tensor:
    """Shares the memory of `array`, which is writable, unless its bytes have to be swapped."""
    import torch

    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    tensor = torch.from_numpy(array)
    return tensor.view(kind.torch) if kind.foreign else tensor


def from_torch(tensor: torch.Tensor) -> NDArray[Any]:
    """The same memory, as the NumPy type that carries its elements."""
    kind = element(tensor.dtype)
    return (tensor.view(_torch_dtype(kind.numpy.name)) if kind.foreign else tensor).numpy()
