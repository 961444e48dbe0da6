"""All that the dense engine ever asks of its data. Each product is worked out block by block.

A product holds parameters only, so it is cheap to send to the worker that has the block.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayestensor.dense.data import blocks
from bayestensor.dense.data.blocks import Where
from bayestensor.dense.train.shapes import middle_cut
from bayestensor.foundations.trains.cores import Cores, merge, mirror, times_slices
from bayestensor.foundations.typing import Array


class Product:
    combine: np.ufunc = np.add
    """How the shares of blocks that have the same place in the result are joined."""

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the whole result."""
        return ()

    def place(self, where: Where) -> tuple[Any, ...]:
        """Which part of the result the block at `where` adds to."""
        return (...,)

    def share(self, block: Any, where: Where) -> Array:
        raise NotImplementedError

    def add_to(self, total: Array, share: Array, where: Where) -> None:
        target = total[self.place(where)]
        self.combine(target, share, out=target)


class Norm(Product):
    """The square root of the sum of squares; NaN or infinite if a cell is."""

    combine = np.hypot

    def share(self, block: Any, where: Where) -> Array:
        tiles = blocks.unfoldings(block, [], blocks.memory_order(block))
        return np.array(math.hypot(*(_norm(matrix) for _, _, matrix in tiles)))


class Least(Product):
    """The lowest cell, or zero if none is lower."""

    combine = np.minimum

    def share(self, block: Any, where: Where) -> Array:
        return np.array(min(float(blocks.namespace(block).min(block)), 0.0) if _is_ordered(block) else 0.0)


@dataclass(frozen=True)
class Distance(Product):
    """The norm of the data less a train, cell by cell: free of the cancellation in ‖X‖² − 2⟨X, M⟩ + ‖M‖²."""

    cores: Cores
    order: Sequence[int]
    combine = np.hypot

    def share(self, block: Any, where: Where) -> Array:
        tiles = residual_tiles(block, where, self.cores, self.order)
        return np.array(math.hypot(*(_norm(tile.residuals) for tile in tiles)))


class Tile(NamedTuple):
    rows: dict[int, slice]
    """The part of each axis that the rows run over, within the block, the slowest axis first."""
    columns: dict[int, slice]
    residuals: Any
    """The train less the data, as a matrix that lasts until the next tile."""


def residual_tiles(block: Any, where: Where, cores: Cores, order: Sequence[int]) -> Iterator[Tile]:
    cut = middle_cut([block.shape[axis] for axis in order])
    halves = [_half_on(block, where, cores[at], order[at]) for at in (slice(cut), slice(cut, None))]
    # With the fastest axis among the columns, the model has the layout of the data.
    (rows, left), (columns, right) = halves[:: -1 if blocks.memory_order(block)[-1] in halves[0][0] else 1]
    buffer = np.empty(blocks.tile_cells(block)) if isinstance(block, np.ndarray) else None
    for row_part, column_part, matrix in blocks.unfoldings(block, rows, columns, small=True):
        factors = _part(left, row_part, matrix).T, _part(right, column_part, matrix)
        if buffer is None:
            model = operator.matmul(*factors)
        else:
            model = np.matmul(*factors, out=buffer[: matrix.size].reshape(matrix.shape))
        model -= matrix
        yield Tile(
            dict(zip(rows, row_part, strict=True)), dict(zip(columns, column_part, strict=True)), model
        )


@dataclass(frozen=True)
class Projection(Product):
    """The data summed over `axes` against half a train: `(rank of its open bond, *sizes of kept)`."""

    cores: Cores
    axes: Sequence[int]
    kept: Sequence[int]

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return (self.cores[0].shape[0] * self.cores[-1].shape[2], *(data_shape[axis] for axis in self.kept))

    def place(self, where: Where) -> tuple[Any, ...]:
        return (slice(None), *(where[axis] for axis in self.kept))

    def at(self, cells: Array) -> Array:
        """The half train at the cells `(n, M)`, a row for each."""
        is_left = len(self.cores[0]) == 1
        cores, axes = (self.cores, self.axes) if is_left else (mirror(self.cores), self.axes[::-1])
        rows = np.ones((len(cells), 1, 1))
        for core, axis in zip(cores, axes, strict=True):
            rows = times_slices(rows, core.transpose(1, 0, 2), cells[:, axis])
        return rows[:, 0]

    def share(self, block: Any, where: Where) -> Array:
        rows, half = _half_on(block, where, self.cores, self.axes)
        columns = [axis for axis in blocks.memory_order(block) if axis in self.kept]
        shape = (len(half), *(block.shape[axis] for axis in columns))
        total = None
        for row_part, column_part, matrix in blocks.unfoldings(block, rows, columns):
            product = blocks.to_host(_part(half, row_part, matrix) @ matrix)
            if total is None and product.size == math.prod(shape):
                total = product.reshape(shape)
                continue
            total = np.zeros(shape) if total is None else total
            target = total[:, *column_part]
            target += product.reshape(target.shape)
        assert total is not None
        return total.transpose(0, *(1 + columns.index(axis) for axis in self.kept))


@dataclass(frozen=True)
class Compression(Product):
    """The data with some of its axes projected on bases, each `(reduced size, size)`."""

    bases: Mapping[int, Array]

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(len(self.bases[ax]) if ax in self.bases else size for ax, size in enumerate(data_shape))

    def place(self, where: Where) -> tuple[Any, ...]:
        return tuple(slice(None) if axis in self.bases else part for axis, part in enumerate(where))

    def share(self, block: Any, where: Where) -> Array:
        axes = blocks.memory_order(block)
        bases = [self.bases[axis][:, where[axis]] if axis in self.bases else None for axis in axes]
        reduced = _compressed(blocks.namespace(block).permute_dims(block, tuple(axes)), bases)
        return reduced.transpose(np.argsort(axes))


@dataclass(frozen=True)
class Sample(Product):
    """The cells on a regular lattice: the middle one of every `steps[axis]` along each axis."""

    steps: Sequence[int]

    @classmethod
    def of_fibres(cls, shape: Sequence[int], thinned: Sequence[int], count: int) -> Sample:
        """About `count` positions over the `thinned` axes, evenly shared, since each axis carries rank."""
        steps, wanted = [1] * len(shape), float(count)
        for done, axis in enumerate(sorted(thinned, key=shape.__getitem__)):
            steps[axis] = max(1, shape[axis] // math.ceil(wanted ** (1 / (len(thinned) - done))))
            wanted /= len(range(steps[axis] // 2, shape[axis], steps[axis]))
        return cls(steps)

    def shape(self, data_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(part.stop for part in self.place(tuple(slice(0, size) for size in data_shape)))

    def place(self, where: Where) -> tuple[Any, ...]:
        return tuple(
            slice(len(range(step // 2, at.start, step)), len(range(step // 2, at.stop, step)))
            for step, at in zip(self.steps, where, strict=True)
        )

    def share(self, block: Any, where: Where) -> Array:
        key = tuple(
            slice(min((step // 2 - at.start) % step, size), size, step)
            for step, at, size in zip(self.steps, where, block.shape, strict=True)
        )
        return np.array(blocks.to_host(block[key]), np.float64, order="C")


def _is_ordered(block: Any) -> bool:
    return isinstance(block, np.ndarray) or not blocks.namespace(block).isdtype(block.dtype, "bool")


def _half_on(block: Any, where: Where, cores: Cores, axes: Sequence[int]) -> tuple[list[int], Array]:
    """`axes` in the block's memory order, and half a train over its part of them: `(open bond, *sizes)`."""
    merged = merge([core[:, where[axis]] for core, axis in zip(cores, axes, strict=True)])
    matrix = merged[0].T if len(merged) == 1 else merged[:, :, 0]
    half = matrix.reshape(-1, *(block.shape[axis] for axis in axes))
    ordered = [axis for axis in blocks.memory_order(block) if axis in axes]
    return ordered, half.transpose(0, *(1 + axes.index(axis) for axis in ordered))


def _part(half: Array, part: Where, matrix: Any) -> Any:
    return blocks.beside(half[:, *part].reshape(len(half), -1), matrix)


def _compressed(array: Any, bases: list[Array | None]) -> Array:
    """`array` with each axis projected on its basis, a few slices of the first at a time."""
    first, *others = bases
    slice_cells = math.prod(array.shape[1:])
    most_cells = max(blocks.tile_cells(array), blocks.BLOCK_CELLS // 8)
    step = max(1, most_cells // slice_cells)

    def slices_from(start: int) -> Array:
        if slice_cells > most_cells:
            return _compressed(array[start, ...], others)[None]
        part = blocks.floating(array[start : min(start + step, array.shape[0]), ...])
        for axis, basis in enumerate(others, 1):
            part = part if basis is None else _along(blocks.beside(basis, part), part, axis)
        return blocks.to_host(part)

    starts = range(0, array.shape[0], step)
    if first is None:
        return np.concatenate([slices_from(start) for start in starts])
    # Applying the first basis to fewer slices than it has rows would only enlarge them.
    group = math.ceil(4 * len(first) / step)
    return functools.reduce(
        operator.iadd,
        (
            _along(first[:, part.start : part.stop], np.concatenate(list(map(slices_from, part))), 0)
            for part in (starts[at : at + group] for at in range(0, len(starts), group))
        ),
    )


def _along(matrix: Any, array: Any, axis: int) -> Any:
    """`matrix` applied to one axis of `array`."""
    xp = blocks.namespace(array)
    before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    if after:
        product = matrix @ xp.reshape(array, (math.prod(before), size, -1))
    else:
        product = xp.reshape(array, (-1, size)) @ matrix.T
    return xp.reshape(product, (*before, matrix.shape[0], *after))


def _norm(matrix: Any) -> float:
    """The Frobenius norm, also where the squares overflow or vanish."""
    xp = blocks.namespace(matrix)
    limits = xp.finfo(matrix.dtype)
    with np.errstate(all="ignore"):
        squares = float(np.vdot(matrix, matrix) if xp is np else xp.sum(matrix * matrix))
    if math.isnan(squares) or float(limits.smallest_normal) ** 0.5 < squares < math.inf:
        return math.sqrt(squares)
    peak = max(float(xp.max(matrix)), -float(xp.min(matrix)))
    if peak in (0, math.inf):
        return peak
    tiles = blocks.unfoldings(matrix, [], [0, 1], small=True)
    return peak * math.hypot(*(_norm(tile / peak) for _, _, tile in tiles))
