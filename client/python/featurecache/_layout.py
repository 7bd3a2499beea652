"""Where an array's elements are in a file, and how to get those that an index picks."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from featurecache import _dtypes
from featurecache._core import File, FormatError

if TYPE_CHECKING:
    from featurecache._core import _RawLayout

# What a file with no header holds: its element, its shape and its offset. One dimension may be -1,
# for as many as the file holds.
RawLayout = tuple[_dtypes.Element, tuple[int, ...], int]


def raw_for_c(raw: RawLayout) -> _RawLayout:
    element, shape, offset = raw
    lengths, open_axis = tuple(max(n, 0) for n in shape), shape.index(-1) if -1 in shape else -1
    return element.text, element.numpy.itemsize, lengths, open_axis, offset


class Layout(NamedTuple):
    element: _dtypes.Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    in_table: bool

    @classmethod
    def of_array(cls, file: File, key: str | None, raw: RawLayout | None) -> Layout:
        return cls.of_bytes(file, raw) if raw else cls.of_key(file, key)

    @classmethod
    def of_key(cls, file: File, key: str | None) -> Layout:
        text, item_size, *place = file.layout(key)
        try:
            return cls._make((_dtypes.stored(text, item_size), *place))
        except FormatError as error:
            raise FormatError(f"{file.path}: {error}") from None

    @classmethod
    def of_bytes(cls, file: File, raw: RawLayout) -> Layout:
        """As np.memmap reads a file."""
        return cls._make((raw[0], *file.raw_layout(raw_for_c(raw))[2:]))

    def time_first(self, file: File, axis: int) -> Layout:
        ndim = len(self.shape)
        if not -ndim <= axis < ndim:
            raise FormatError(f"{file.path}: an array of shape {self.shape} has no axis {axis}")
        if axis == 0:
            return self
        order = sorted(range(ndim), key=lambda i: i != axis % ndim)
        return self._replace(
            shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order)
        )

    def rows(self, file: File, first: int, count: int) -> Layout:
        if first + count > self.shape[0]:
            raise FormatError(
                f"{file.path}: it has {self.shape[0]} rows, and a clip ends at {first + count}"
            )
        return self._replace(
            shape=(count, *self.shape[1:]), offset=self.offset + first * self.strides[0]
        )

    def over(self, buffer: NDArray[np.uint8]) -> NDArray[Any]:
        offset = 0 if 0 in self.shape else self.offset
        return np.ndarray(self.shape, self.element.numpy, buffer.data, offset, self.strides)


class Selection:
    """The part of an array that an index touches, and the index that picks from that part."""

    def __init__(self, layout: Layout, index: Any) -> None:
        self._layout = layout
        self._spans = [range(length) for length in layout.shape]
        self._scattered: tuple[int, NDArray[np.intp]] | None = None  # an axis, and places on it
        self.rest = index
        if not _names_fields(index):
            # NumPy judges the index, on an array with no memory.
            np.broadcast_to(False, layout.shape)[index]
            self.rest = self._narrow(_components(index))

    @property
    def nbytes(self) -> int:
        boxes = len(self._scattered[1]) if self._scattered else 1
        return boxes * math.prod(map(len, self._spans)) * self._layout.element.numpy.itemsize

    def _narrow(self, components: list[Any]) -> tuple[Any, ...]:
        consuming = sum(not _is_marker(component) for component in components)
        axis = 0
        for at, component in enumerate(components):
            if component is Ellipsis:
                axis += len(self._spans) - consuming
            elif not _is_marker(component):
                components[at] = self._narrow_axis(axis, component)
                axis += 1
        return tuple(components)

    def _narrow_axis(self, axis: int, component: Any) -> Any:
        whole = self._spans[axis]
        if isinstance(component, slice):
            span = whole[component]
            self._spans[axis] = span if span.step > 0 else span[::-1]
            return slice(None, None, 1 if span.step > 0 else -1)
        if isinstance(component, int):
            self._spans[axis] = range(whole[component], whole[component] + 1)
            return 0
        if component.size == 0 or not whole:
            self._spans[axis] = range(0)
            return component

        places = component % len(whole)
        strides = self._layout.strides
        if self._scattered is None and strides[axis] == max(strides):
            distinct, inverse = np.unique(places, return_inverse=True)
            self._scattered = axis, distinct
            self._spans[axis] = range(1)
            return inverse.reshape(places.shape)
        self._spans[axis] = range(places.min(), places.max() + 1)
        return places - places.min()

    def fetch(self, file: File) -> NDArray[Any]:
        """Copies the part from a file that is not mapped."""
        layout = self._layout
        along = list(zip(self._spans, layout.strides, strict=True))
        shape = [len(span) for span in self._spans]
        corner = layout.offset + sum(span.start * stride for span, stride in along if span)
        offsets = np.array([corner], np.int64)
        if self._scattered:
            axis, places = self._scattered
            offsets = corner + places * layout.strides[axis]

        steps = tuple(span.step * stride if len(span) > 1 else stride for span, stride in along)
        item_size = layout.element.numpy.itemsize
        buffer, new_steps = file.fetch(offsets.tobytes(), tuple(shape), steps, item_size)
        strides = list(new_steps)
        if self._scattered:
            shape[axis], strides[axis] = len(offsets), len(buffer) // len(offsets)
        if not len(buffer):
            return np.empty(shape, layout.element.numpy)
        return Layout(layout.element, tuple(shape), tuple(strides), 0, False).over(buffer)


def _names_fields(index: Any) -> bool:
    return isinstance(index, str) or (
        isinstance(index, list) and bool(index) and isinstance(index[0], str)
    )


def _is_marker(component: Any) -> bool:
    """Whether it is part of an index that stands for no one axis."""
    return component is None or component is Ellipsis or isinstance(component, bool)


def _components(index: Any) -> list[Any]:
    """A valid index as markers, and one slice, int or array of ints for each axis that it names."""
    components: list[Any] = []
    for component in index if isinstance(index, tuple) else (index,):
        if _is_marker(component) or isinstance(component, slice):
            components.append(component)
            continue
        array = np.asarray(component)
        if array.dtype == bool:
            components.extend(array.nonzero() if array.ndim else [bool(array)])
        else:
            components.append(array.astype(np.intp) if array.ndim else operator.index(component))
    return components
