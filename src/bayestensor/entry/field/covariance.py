"""The field's covariance: three Matérn kernels, each with its own variance and metric, and a nugget."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestensor.foundations.typing import Array

SMOOTHNESS = np.array([1.5, 0.5, 1.5])
"""Of the regional, the local and the cluster kernel. The names are their starts; the data moves them."""


@dataclass(frozen=True, eq=False)
class Covariance:
    variance: Array
    """(C,)"""
    metric: Array
    """(C, D, D) takes a difference of points to units of the kernel's ranges."""
    nugget: float
    """The noise variance of a reading of weight 1."""
    is_category: Array
    """(D,) whether a dimension holds labels, any two of which are 1 apart."""

    @cached_property
    def caps(self) -> Array:
        """(C, D) the most that a difference can be in those units."""
        return np.where(self.is_category, self.metric.diagonal(axis1=1, axis2=2), np.inf)

    @property
    def kernels(self) -> tuple[Array, Array, Array]:
        """As the compiled loops take them."""
        return self.variance, SMOOTHNESS - 0.5, self.caps

    @property
    def ranges(self) -> Array:
        """(C, D) each kernel's Matérn length scale along each dimension."""
        return np.sqrt(2 * SMOOTHNESS[:, None]) / np.linalg.norm(self.metric, axis=1)

    def scaled(self, points: Array) -> Array:
        """(C, n, D)"""
        return points @ self.metric.mT
