"""An array in a file, known by its shape and labels before any of its cells is read."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayestensor.foundations.typing import Array

STREAM_BYTES = 1 << 30
"""An array larger than this is streamed from its file, and to one, block by block."""
BLOCK_BYTES = 1 << 26


@dataclass(frozen=True)
class Axis:
    name: str
    values: Array | None = None
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredArray:
    """Indexing opens the file anew, so this can be sent to a worker, and keeps nothing in memory."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], Array]
    axes: list[Axis] | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    native_chunks: tuple[int, ...] | None = None
    first_axis_fastest: bool = False
    included: list[Array] | None = None
    """The indices along each axis that a PLS Toolbox dataset marks as included."""

    @classmethod
    def in_memory(cls, name: str, values: Array, **labels: Any) -> "StoredArray":
        return cls(name, values.shape, values.dtype, values.__getitem__, native_chunks=values.shape, **labels)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def n_modes(self) -> int:
        """MATLAB pads every vector to a matrix, and NetCDF files often have a time axis of length one."""
        return sum(size > 1 for size in self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> Array:
        return self.read(key)

    def block_shape(self) -> tuple[int, ...]:
        """Blocks of whole native chunks, whose cells lie together in the file."""
        block = list(self.native_chunks or (1,) * self.ndim)
        n_cells = BLOCK_BYTES // self.dtype.itemsize
        for axis in range(self.ndim) if self.first_axis_fastest else reversed(range(self.ndim)):
            block[axis] = min(self.shape[axis], block[axis] * max(1, n_cells // math.prod(block)))
        return tuple(block)


def with_neighbours_as_axes(array: StoredArray, neighbours: Sequence[StoredArray]) -> StoredArray:
    """Label each axis by the file's one monotonic vector of its length, if no other axis has that length."""
    rulers: dict[int, list[Axis]] = {}
    for vector in neighbours:
        if vector.n_modes == 1 and array.shape.count(vector.size) == 1 and vector.size > 2:
            values = vector[...].ravel()
            if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
                name = vector.name.rpartition("/")[2]
                rulers.setdefault(vector.size, []).append(Axis(name, values, vector.attrs))
    if array.axes is not None or not any(len(found) == 1 for found in rulers.values()):
        return array
    found = [rulers.get(size, []) for size in array.shape]
    return replace(
        array, axes=[own[0] if len(own) == 1 else Axis(f"dim_{at}") for at, own in enumerate(found)]
    )


def describing(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that say what a quantity is. Those that say how it was stored no longer hold."""
    kept = {key: attrs[key] for key in ("units", "long_name", "standard_name") if key in attrs}
    return {
        key: text.decode(errors="replace") if isinstance(text, bytes) else str(text)
        for key, text in kept.items()
    }
