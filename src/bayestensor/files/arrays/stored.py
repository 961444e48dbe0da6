"""An array in a file, known by its shape and attributes before any of its cells is read."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestensor.foundations.typing import Array

STREAM_BYTES = 1 << 30
"""An array larger than this is streamed from its file, and to one, block by block."""
BLOCK_BYTES = 1 << 26


class Coordinate(NamedTuple):
    dims: tuple[str, ...]
    values: Array
    attrs: dict[str, Any]


@dataclass(frozen=True)
class StoredArray:
    """Indexing opens the file anew, so this can be sent to a worker, and keeps nothing in memory."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], Array]
    dims: tuple[str, ...] | None = None
    coords: dict[str, Coordinate] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    fill: Any = None
    """The value that the format gives to cells which were never written."""
    native_chunks: tuple[int, ...] | None = None
    first_axis_fastest: bool = False
    included: list[Array] | None = None
    """The indices along each axis that a PLS Toolbox dataset marks as included."""
    aliases: tuple[str, ...] = ()
    """The names of links to it."""
    is_elsewhere: bool = False
    """Whether other files hold its cells."""
    fault: str | None = None
    """Why it cannot be read. Its shape may then be unknown."""

    @classmethod
    def in_memory(cls, name: str, values: Array, **labels: Any) -> StoredArray:
        return cls(name, values.shape, values.dtype, values.__getitem__, native_chunks=values.shape, **labels)

    @property
    def leaf(self) -> str:
        """Its name within its group."""
        return self.name.rpartition("/")[2]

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

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc"

    def __getitem__(self, key: Any) -> Array:
        return self.read(key)

    def block_shape(self) -> tuple[int, ...]:
        """Blocks of whole native chunks, whose cells lie together in the file."""
        block = list(self.native_chunks or (1,) * self.ndim)
        n_cells = BLOCK_BYTES // self.dtype.itemsize
        for axis in range(self.ndim) if self.first_axis_fastest else reversed(range(self.ndim)):
            block[axis] = min(self.shape[axis], block[axis] * max(1, n_cells // math.prod(block)))
        return tuple(block)


def number_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """HDF5 and NetCDF have no complex type, and hold such numbers as records of two parts."""
    parts = [name.lower()[:1] for name in dtype.names or ()]
    return np.dtype(complex) if parts == ["r", "i"] else dtype


def with_their_stack(name: str, members: list[StoredArray], shape: tuple[int, ...]) -> list[StoredArray]:
    """The arrays in a MATLAB cell of this shape and, if they are matrices alike, all of them as one array."""
    alike = len({member.shape for member in members}) == 1 and len(members) == math.prod(shape) > 1
    if not alike or members[0].n_modes < 2 or not all(member.is_numeric for member in members):
        return members
    whole = (*(size for size in shape if size > 1), *members[0].shape)
    dtype = np.result_type(*(member.dtype for member in members))
    return [
        StoredArray(name, whole, dtype, partial(_read_stack, members, whole), native_chunks=whole),
        *members,
    ]


def _read_stack(members: list[StoredArray], shape: tuple[int, ...], key: Any) -> Array:
    # MATLAB counts a cell's members down its columns.
    return np.stack([member[...] for member in members]).reshape(shape, order="F")[key]
