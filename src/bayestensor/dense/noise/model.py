"""The noise of an array: its variance in any cell, and the shape of its distribution."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayestensor.dense.data.blocks import Where
from bayestensor.foundations.typing import Array

NO_NOISE = 2.0**-100
"""The level of cells that were set to zero: rounding, so that their density stays finite."""


@dataclass(frozen=True)
class NoiseModel:
    """A cell's variance is `std`² times its entry in each of `levels`, times the level of its signal.

    Parameters
    ----------
    std : float
    levels : tuple of arrays
        Relative variances that broadcast to the array. One with a single long axis has a level for each
        slice. One with a single axis of size 1 has a level for each position, shared along that axis.
    knots, signal_levels : arrays or None
        The relative variance at some rising values of the signal. Its logarithm is interpolated.
    degrees : float
        Of Student's t, which gives the shape at that variance. Infinite for a normal.
    """

    std: float
    levels: tuple[Array, ...] = ()
    knots: Array | None = None
    signal_levels: Array | None = None
    degrees: float = math.inf

    @property
    def is_uniform(self) -> bool:
        return not self.levels and self.knots is None

    @property
    def is_separable(self) -> bool:
        """Whether scaling the slices of each axis makes the noise uniform."""
        return self.knots is None and self.position_levels is None

    @property
    def slice_levels(self) -> dict[int, Array]:
        """A vector for each axis whose slices differ."""
        return {axes[0]: table.ravel() for table in self.levels if len(axes := long_axes(table)) == 1}

    @property
    def position_levels(self) -> Array | None:
        return next((table for table in self.levels if len(long_axes(table)) > 1), None)

    def relative(self, signal: Array, where: Where = ()) -> Array:
        """The variance over `std`², in the block `where` with this signal. It broadcasts to the block."""
        result = self._by_signal(signal)
        for table in self.levels:
            key = tuple(
                part if size > 1 else slice(None) for part, size in zip(where, table.shape, strict=False)
            )
            result = result * table[key]
        return result

    def block_std(self, signal: Array, where: Where = ()) -> Array:
        return self.std * np.sqrt(self.relative(signal, where))

    def cell_relative(self, signal: Array, cells: Array) -> Array:
        """`(n,)` for the cells `(n, M)`."""
        result = self._by_signal(signal) * np.ones(len(cells))
        for table in self.levels:
            result *= table[
                tuple(column if size > 1 else 0 for column, size in zip(cells.T, table.shape, strict=True))
            ]
        return result

    def cell_std(self, signal: Array, cells: Array) -> Array:
        return self.std * np.sqrt(self.cell_relative(signal, cells))

    def for_new_slices(self, axis: int) -> Self:
        """For slices along `axis` not fitted: the levels that tell its slices apart are averaged."""
        return replace(self, levels=tuple(table.mean(axis, keepdims=True) for table in self.levels))

    def times(self, slice_levels: Mapping[int, Array], n_modes: int) -> Self:
        """With the variances of the slices multiplied by these."""
        tables = {table.shape: table for table in self.levels}
        for axis, vector in slice_levels.items():
            table = along(vector, axis, n_modes)
            tables[table.shape] = tables.get(table.shape, 1.0) * table
        return replace(self, levels=tuple(tables.values()))

    def at(self, places: Mapping[int, Array], shape: Sequence[int]) -> Self:
        """For an array whose slices are those at `places` along some axes. A blank, −1, has no noise."""
        levels = tuple(_taken(table, places) for table in self.levels)
        blanks = {axis: np.where(at < 0, NO_NOISE, 1.0) for axis, at in places.items() if at.min() < 0}
        return replace(self, levels=levels).times(blanks, len(shape))

    def scaled(self, unit: float) -> Self:
        """For the data times `unit`."""
        return replace(self, std=self.std * unit, knots=None if self.knots is None else self.knots * unit)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def restored(cls, state: dict[str, Any], shape: tuple[int, ...]) -> Self:
        noise = cls(**state)
        if any(np.broadcast_shapes(table.shape, shape) != shape for table in noise.levels):
            raise ValueError("The noise levels do not have the shape of the array.")
        return noise

    def _by_signal(self, signal: Array) -> Array:
        if self.knots is None or self.signal_levels is None:
            return np.ones(())
        return np.exp(np.interp(signal, self.knots, np.log(self.signal_levels)))


def _taken(table: Array, places: Mapping[int, Array]) -> Array:
    """A table that broadcasts to an array, for that array's slices at `places`."""
    for axis, at in places.items():
        table = table.take(at, axis) if table.shape[axis] > 1 else table
    return table


def long_axes(table: Array) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(table.shape) if size > 1)


def along(vector: Array, axis: int, n_modes: int) -> Array:
    """A vector as an array that broadcasts over the other axes."""
    return vector.reshape([-1 if other == axis else 1 for other in range(n_modes)])


def slice_sums(array: Array) -> list[Array]:
    """For each axis, the sum of each slice."""
    sums = []
    for size in array.shape:
        array = array.reshape(size, -1)
        sums.append(array.sum(axis=1))
        array = array.sum(axis=0)
    return sums


def summed_to(array: Array, shape: Sequence[int]) -> Array:
    """The sums over the axes on which `shape` is 1."""
    return array.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)
