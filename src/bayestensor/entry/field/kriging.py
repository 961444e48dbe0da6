"""The field at new points, given the residuals of the cells around them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.neighbours import FOR_PREDICTING, Neighbourhood
from bayestensor.foundations.typing import Array

_ROWS_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Kriging:
    covariance: Covariance
    points: Array
    """(n, D) in random order."""
    noise: Array
    """(n,) the variance of each residual around the field."""
    residuals: Array
    usual_variance: float = 0.0
    """The median of the field's variance at a cell, given the other cells."""

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.covariance, self.points)

    def moments(self, targets: Array) -> tuple[Array, Array]:
        """The mean and the variance."""
        parts = []
        for start in range(0, len(targets), _ROWS_AT_ONCE):
            given = self.neighbourhood.conditionals(
                targets[start : start + _ROWS_AT_ONCE], self.noise, FOR_PREDICTING
            )
            parts.append((given.mean(self.residuals), given.variance))
        mean, variance = map(np.concatenate, zip(*parts, strict=True))
        return mean, variance

    def added_to(self, tensor: tuple[Array, Array], field: tuple[Array, Array]) -> tuple[Array, Array]:
        """The mean and variance of their sum.

        Where readings pin the field down more closely than usual, they pin down the sum: the residuals
        that it is kriged from hold the tensor's error there too.
        """
        kept = tensor[1] * field[1] / np.maximum(field[1], self.usual_variance)
        return tensor[0] + field[0], kept + field[1]

    def deviations(self, targets: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Joint draws around the mean, (n_draws, len(targets)), by sequential Gaussian simulation."""
        distinct, at = np.unique(targets, axis=0, return_inverse=True)
        order, n_cells = rng.permutation(len(distinct)), len(self.points)
        size, distinct = len(order), distinct[order]
        joined = replace(self, points=np.vstack([self.points, distinct]), noise=np.pad(self.noise, (0, size)))
        given = joined.neighbourhood.conditionals(
            distinct, joined.noise, FOR_PREDICTING, n_cells + np.arange(size)
        )
        rows, places = np.nonzero(given.neighbours >= n_cells)
        earlier = sparse.csr_array(
            (given.weights[rows, places], (rows, given.neighbours[rows, places] - n_cells)), (size, size)
        )
        innovations = np.sqrt(given.variance)[:, None] * rng.standard_normal((size, n_draws))
        draws = spsolve_triangular(sparse.eye_array(size, format="csr") - earlier, innovations)
        return draws[np.argsort(order)[at]].T
