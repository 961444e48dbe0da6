"""The contractions of a CP model, and the products that it asks of its data.

Each axis has a matrix `(size, columns)`. A contraction pairs column q of one with column q of the others.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.data.products import Product
from bayestensor.dense.noise.model import summed_to
from bayestensor.dense.train.shapes import reduced_sizes
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


def outer_columns(matrices: Sequence[Array]) -> Array:
    """The Khatri-Rao product, as `(columns, *sizes)`."""
    product = np.ascontiguousarray(matrices[0].T)
    for matrix in matrices[1:]:
        product = product.reshape(len(product), -1, 1) * np.ascontiguousarray(matrix.T)[:, None]
    return product.reshape(len(product), *map(len, matrices))


def even_cut(shape: Sequence[int]) -> int:
    """The number of leading axes that makes the array the squarest matrix."""
    return min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))


def full_array(matrices: Sequence[Array], out: Array | None = None) -> Array:
    """The sum over columns of their outer products. `out` is a flat buffer of its size."""
    shape = [len(matrix) for matrix in matrices]
    if not matrices[0].size:
        return np.zeros(shape)
    cut = even_cut(shape)
    left, right = (
        outer_columns(half).reshape(half[0].shape[1], -1) for half in (matrices[:cut], matrices[cut:])
    )
    return np.matmul(left.T, right, out=out if out is None else out.reshape(left.shape[1], -1)).reshape(shape)


def variance_terms(means: Sequence[Array], covariances: Sequence[Array]) -> list[Array]:
    """Matrices that contract to the variance of a model with independent rows, whose covariances are packed.

    The sum telescopes, and so is free of the cancellation in ⟨M²⟩ − ⟨M⟩².
    """
    outers, multiplicity = list(map(packed.outer, means)), packed.multiplicity(means[0].shape[1])
    return [
        np.hstack(
            [*[outer + covariance] * axis, covariance * multiplicity, *[outer] * (len(means) - axis - 1)]
        )
        for axis, (outer, covariance) in enumerate(zip(outers, covariances, strict=True))
    ]


def onto_axis(array: Array, matrices: Sequence[Array], axis: int) -> Array:
    """An array `(columns, *sizes)` summed against the matrices of all its axes but one: `(size, columns)`."""
    count, *sizes = array.shape
    for size, matrix in zip(sizes[:axis], matrices, strict=False):
        array = _summed_to(size, matrix).T[:, None] @ array.reshape(count, size, -1)
    for size, matrix in zip(sizes[:axis:-1], matrices[::-1], strict=False):
        array = array.reshape(count, -1, size) @ _summed_to(size, matrix).T[:, :, None]
    return np.ascontiguousarray(array.reshape(count, -1).T)


def summed_over(array: Array, matrices: Mapping[int, Array]) -> Array:
    """An array in memory summed against `matrices` over their axes: `(columns, *other sizes)`."""
    half = outer_columns([_summed_to(array.shape[axis], matrices[axis]) for axis in sorted(matrices)])
    kept = [axis for axis in range(array.ndim) if axis not in matrices]
    half = half.reshape(len(half), -1)
    first, shape = min(matrices), [array.shape[axis] for axis in kept]
    if 0 < first < max(kept, default=0) and max(matrices) - first == len(matrices) - 1:
        # Summed axes in the middle need no copy: each slice before them is a matrix.
        slices = array.reshape(math.prod(shape[:first]), half.shape[1], -1)
        return (half @ slices).swapaxes(0, 1).reshape(len(half), *shape)
    matrix = array.transpose(*sorted(matrices), *kept).reshape(half.shape[1], -1)
    return (half @ matrix).reshape(len(half), *shape)


def _summed_to(size: int, matrix: Array) -> Array:
    """An axis of length one stands for equal slices, against which a matrix's rows may be added first."""
    return matrix if size == len(matrix) else matrix.sum(axis=0, keepdims=True)


def part_of(array: Array, where: Where) -> Array:
    """The block at `where` of an array that may have length one along any axis."""
    return array[
        tuple(part if size > 1 else slice(None) for part, size in zip(where, array.shape, strict=True))
    ]


@dataclass(frozen=True)
class Marginal(Product):
    """The data, times any `weights`, summed against `matrices` over their axes: `(columns, *other sizes)`."""

    matrices: Mapping[int, Array]
    weights: Array | None = None

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        count = next(iter(self.matrices.values())).shape[1]
        return (count, *(size for axis, size in enumerate(data_shape) if axis not in self.matrices))

    def place(self, where: Where) -> tuple[Any, ...]:
        return (slice(None), *(part for axis, part in enumerate(where) if axis not in self.matrices))

    def share(self, block: Any, where: Where) -> Array:
        if self.weights is not None:
            block = blocks.floating(block)
            block = block * blocks.beside(part_of(self.weights, where), block)
        order = blocks.memory_order(block)
        rows = [axis for axis in order if axis in self.matrices]
        columns = [axis for axis in order if axis not in self.matrices]
        half = outer_columns([self.matrices[axis][where[axis]] for axis in rows])
        total = np.zeros((len(half), *(block.shape[axis] for axis in columns)))
        for row_part, column_part, matrix in blocks.unfoldings(block, rows, columns):
            target = total[:, *column_part]
            part = blocks.beside(half[:, *row_part].reshape(len(half), -1), matrix)
            target += blocks.to_host(part @ matrix).reshape(target.shape)
        return total.transpose(0, *(1 + columns.index(axis) for axis in sorted(columns)))


@dataclass(frozen=True)
class Weights:
    """The precision of each cell, up to a common factor: `cells` times a vector for each axis in `slices`.

    `cells` may have length one along any axis. It is zero where a cell is missing.
    """

    slices: Mapping[int, Array] = field(default_factory=dict)
    cells: Array | None = None

    def at(self, where: Where) -> Array:
        """The weights of a block, with length one along the axes on which they do not depend."""
        weights = np.ones((1,) * len(where)) if self.cells is None else part_of(self.cells, where)
        for axis, vector in self.slices.items():
            weights = weights * vector[where[axis]].reshape(-1, *(1,) * (len(where) - axis - 1))
        return weights

    def on_rows(self, axis: int, matrix: Array) -> Array:
        return matrix * self.slices[axis][:, None] if axis in self.slices else matrix

    def summed(self, matrices: Mapping[int, Array], n_axes: int) -> Array:
        """`cells` summed against `matrices`, with length one along the axes on which they do not depend."""
        if self.cells is not None:
            return summed_over(self.cells, matrices)
        total = math.prod(matrix.sum(axis=0) for matrix in matrices.values())
        return np.reshape(total, (-1, *(1,) * (n_axes - len(matrices))))


@dataclass(frozen=True)
class ResidualProduct(Product):
    """A product of the data less a model, in units of `unit`."""

    matrices: Sequence[Array]
    unit: float
    weights: Weights

    def tiles(self, block: Any, where: Where) -> Iterator[tuple[Where, Array]]:
        """The residuals in pieces that stay in the cache, each after its place in the whole array.

        One buffer serves them all, since a Dask worker's allocator would return each to the system.
        """
        buffers = np.empty((2, min(math.prod(block.shape), blocks.tile_cells(block))))
        # In a cube the sums over any one axis are small.
        for tile in blocks.grid(block.shape, reduced_sizes(block.shape, blocks.tile_cells(block))):
            place = tuple(
                slice(at.start + t.start, at.start + t.stop) for at, t in zip(where, tile, strict=True)
            )
            values = (
                block[tile] if isinstance(block, np.ndarray) else blocks.to_host(blocks.floating(block[tile]))
            )
            residuals, model = buffers[:, : values.size]
            residuals = np.divide(values, self.unit, out=residuals.reshape(values.shape), dtype=np.float64)
            if self.matrices:
                parts = [matrix[part] for matrix, part in zip(self.matrices, place, strict=True)]
                residuals -= full_array(parts, out=model)
            yield place, residuals

    def weighted_squares(self, block: Any, where: Where) -> Iterator[tuple[Where, Array]]:
        for place, errors in self.tiles(block, where):
            errors *= errors
            errors *= self.weights.at(place)
            yield place, errors


class SquaredResidual(ResidualProduct):
    """The weighted sum of squared residuals, free of the cancellation in ‖X‖² − 2⟨X, M⟩ + ‖M‖²."""

    def share(self, block: Any, where: Where) -> Array:
        return np.array(sum(squares.sum() for _, squares in self.weighted_squares(block, where)))


@dataclass(frozen=True)
class GroupGradients(ResidualProduct):
    """What each group of slices of each axis adds to the gradient of the loadings of the other axes.

    `groups` numbers the slices of each axis, and no number serves two axes. The result is `(rows of all axes,
    rank, groups)`.
    """

    groups: Sequence[Array]

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return sum(data_shape), self.matrices[0].shape[1], int(self.groups[-1].max()) + 1

    def share(self, block: Any, where: Where) -> Array:
        sizes = [len(matrix) for matrix in self.matrices]
        total = np.zeros(self.shape(sizes))
        by_axis = np.split(total, np.cumsum(sizes)[:-1])
        for place, errors in self.tiles(block, where):
            errors *= self.weights.at(place)
            parts = [matrix[part] for matrix, part in zip(self.matrices, place, strict=True)]
            for pair in itertools.combinations(range(len(sizes)), 2):
                sums = summed_over(
                    errors, {axis: part for axis, part in enumerate(parts) if axis not in pair}
                )
                for (axis, grouped), oriented in ((pair, sums), (pair[::-1], sums.mT)):
                    numbers, starts = np.unique(self.groups[grouped][place[grouped]], return_index=True)
                    shares = np.add.reduceat(oriented * parts[grouped].T[:, None], starts, axis=2)
                    by_axis[axis][place[axis], :, numbers[0] : numbers[-1] + 1] += shares.transpose(1, 0, 2)
        return total


@dataclass(frozen=True)
class SummedSquares(ResidualProduct):
    """The weighted squared residuals, summed over the axes on which `table` is 1."""

    table: tuple[int, ...]

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return self.table

    def share(self, block: Any, where: Where) -> Array:
        total = np.zeros(self.table)
        for place, squares in self.weighted_squares(block, where):
            part_of(total, place)[...] += summed_to(squares, self.table)
        return total
