"""An array with a weight on each cell, and the sums over it that a sweep needs."""

import functools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from bayestensor.dense.cp.inference.products import Marginal, SquaredResidual, Weights, summed_over
from bayestensor.dense.data.sources import Source
from bayestensor.foundations.typing import Array


class WeightedArray:
    """The data in units of `unit`, with any finite value in a cell of zero weight.

    `count` is the number of observed cells, and `resolution` the relative size of rounding errors.
    """

    def __init__(
        self, source: Source, weights: Weights, unit: float, count: float, resolution: float
    ) -> None:
        self.source, self.weights, self.unit = source, weights, unit
        self.count, self.resolution = count, resolution
        self.shape = source.shape
        self._product = None
        if type(source) is Source and weights.cells is not None:
            self._product = np.multiply(source.array, weights.cells, order="C")
        elif type(source) is Source and source.array.dtype == np.float64 and source.array.flags.c_contiguous:
            self._product = source.array

    def reweighted(self, weights: Weights, count: float | None = None) -> Self:
        return type(self)(self.source, weights, self.unit, count or self.count, self.resolution)

    @functools.cached_property
    def energy(self) -> float:
        """The weighted sum of squares."""
        if self.weights.cells is None and not self.weights.slices:
            return (self.source.norm / self.unit) ** 2
        return self.squared_residual([])

    @property
    def cell_weights(self) -> Array:
        """`weights.cells` with the array's shape."""
        return np.broadcast_to(1.0 if self.weights.cells is None else self.weights.cells, self.shape)

    @property
    def least_residual(self) -> float:
        """What rounding alone may leave of the energy."""
        return (self.energy or self.count) * self.resolution**2

    def squared_residual(self, matrices: Sequence[Array]) -> float:
        return float(self.source.compute(SquaredResidual(matrices, self.unit, self.weights))[0])

    def weighted_data(self, matrices: Mapping[int, Array]) -> Array:
        """The data times the weights of its cells, summed against `matrices`, which hold those of slices."""
        if self._product is not None:
            return summed_over(self._product, matrices) / self.unit
        return self.source.compute(Marginal(matrices, self.weights.cells))[0] / self.unit
