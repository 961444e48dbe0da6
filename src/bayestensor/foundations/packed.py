"""Symmetric matrices stored as their upper triangle, row by row, along the last axis."""

from functools import cache
from math import isqrt

import numpy as np

from bayestensor.foundations.typing import Array


def packed_size(side: int) -> int:
    return side * (side + 1) // 2


def side_of(size: int) -> int:
    return isqrt(2 * size)


@cache
def pairs(side: int) -> tuple[Array, Array]:
    """The row and the column of each packed element."""
    rows, columns = np.triu_indices(side)
    return rows, columns


@cache
def positions(side: int) -> Array:
    """Where each element of the matrix is packed, (side, side)."""
    rows, columns = pairs(side)
    table = np.empty((side, side), np.intp)
    table[rows, columns] = table[columns, rows] = np.arange(len(rows))
    return table


@cache
def multiplicity(side: int) -> Array:
    """How often each packed element stands in the matrix."""
    rows, columns = pairs(side)
    return np.where(rows == columns, 1.0, 2.0)


def pack(matrices: Array) -> Array:
    rows, columns = pairs(matrices.shape[-1])
    return np.ascontiguousarray(matrices[..., rows, columns])


def unpack(packed: Array) -> Array:
    return packed.take(positions(side_of(packed.shape[-1])), axis=-1)


def diagonal(packed: Array) -> Array:
    return packed.take(positions(side_of(packed.shape[-1])).diagonal(), axis=-1)


def outer(vectors: Array) -> Array:
    """Each vector's outer product with itself, packed."""
    rows, columns = pairs(vectors.shape[-1])
    return vectors.take(rows, axis=-1) * vectors.take(columns, axis=-1)


def select(packed: Array, keep: Array) -> Array:
    """The submatrices of the rows and columns in `keep`."""
    return packed.take(pack(positions(side_of(packed.shape[-1]))[np.ix_(keep, keep)]), axis=-1)
