"""A decoder's result as the bytes of a file, in a format that the daemon parses anyway."""

from __future__ import annotations

import io
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from featurecache import _core, _dtypes
from featurecache._load import Makers

# Floats may differ by this share of an array's largest magnitude: sums in another order do.
_TOLERANCE_BY_SIZE = {1: 0.25, 2: 1e-2, 4: 1e-4, 8: 1e-9}
_MAX_DEPTH = 64


def plain(result: Any, depth: int = 0) -> Any:
    """The result in built-in containers and ndarrays. Only what NumPy lacks stays a tensor."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"its result is nested more than {_MAX_DEPTH} deep")
    if _dtypes.is_tensor(result):
        tensor = result.detach().cpu().resolve_conj().resolve_neg()
        # A view would be saved with all of its storage.
        return tensor.clone() if _dtypes.element(tensor.dtype).foreign else tensor.numpy()
    if isinstance(result, Mapping):
        return {_scalar(key): plain(item, depth + 1) for key, item in result.items()}
    if isinstance(result, (list, tuple)):
        items = [plain(item, depth + 1) for item in result]
        return items if isinstance(result, list) else tuple(items)
    if isinstance(result, np.generic):
        return result
    if hasattr(result, "__array__") or hasattr(result, "__array_interface__"):
        return np.asarray(result)
    if depth and isinstance(result, (type(None), bool, int, float, complex, str, bytes)):
        return result
    raise TypeError(
        f"a decoder returns arrays or tensors, alone or in dicts and lists, "
        f"not {type(result).__name__}"
    )


def _scalar(key: Any) -> Any:
    return key.item() if isinstance(key, np.generic) else key


def encode(result: Any) -> memoryview:
    """From what plain() returned."""
    stream = io.BytesIO()
    if isinstance(result, np.ndarray) and result.dtype.kind in "biufc":
        # np.save() would copy the array twice.
        header = {"descr": result.dtype.str, "fortran_order": False, "shape": result.shape}
        np.lib.format.write_array_header_1_0(stream, header)
        data = np.empty(stream.tell() + result.nbytes, np.uint8)
        data[: stream.tell()] = stream.getbuffer()
        data[stream.tell() :].view(result.dtype).reshape(result.shape)[...] = result
        return data.data
    if any(map(_dtypes.is_tensor, _leaves(result))):
        import torch

        torch.save(result, stream, pickle_protocol=5)
    else:
        pickle.dump(result, stream, protocol=5)
    return stream.getbuffer()


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, (dict, list, tuple)):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in _leaves(item)]
    return [value]


def decoded(file: _core.File) -> Any:
    """Undoes encode()."""
    return _core.build(file, Makers(), False)


def difference(old: Any, new: Any, key: str = "") -> str | None:
    """Says where two results differ, if they do."""
    place = f"{key!r}" if key else "the result"
    if isinstance(old, (dict, list, tuple)) or isinstance(new, (dict, list, tuple)):
        before, after = _items(old), _items(new)
        if before.keys() != after.keys():
            return f"{place} has other items"
        found = (difference(before[n], after[n], f"{key}/{n}".lstrip("/")) for n in before)
        return next(filter(None, found), None)

    (old, old_type), (new, new_type) = _numbers(old), _numbers(new)
    if (old_type, old.shape) != (new_type, new.shape):
        return f"{place} was {old_type} {old.shape}, and is now {new_type} {new.shape}"
    if old.dtype.hasobject:
        return difference(list(old.flat), list(new.flat), key) if old.ndim else None
    if old.dtype.kind not in "fc":
        return None if old.tobytes() == new.tobytes() else f"{place} has other values"
    size = old_type.numpy.itemsize // (2 if old.dtype.kind == "c" else 1)
    tolerance = _TOLERANCE_BY_SIZE[min(size, 8)] * float(
        np.abs(old[np.isfinite(old)]).max(initial=0)
    )
    is_close = np.allclose(old, new, rtol=0, atol=tolerance, equal_nan=True)
    return None if is_close else f"{place} differs by more than {tolerance:.2g}"


def _items(value: Any) -> dict[Any, Any]:
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {None: value}


def _numbers(leaf: Any) -> tuple[Any, _dtypes.Element]:
    if _dtypes.is_tensor(leaf):
        wide = leaf.cfloat() if leaf.is_complex() else leaf.float()
        return wide.numpy(), _dtypes.element(leaf.dtype)
    array = np.asarray(leaf)
    dtype = array.dtype.newbyteorder("=")
    return array.astype(dtype, copy=False), _dtypes.Element(dtype.str, dtype)
