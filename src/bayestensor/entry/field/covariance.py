"""The field's covariance: a nugget and three kernels, each with its variance, smoothness and metric."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestensor.foundations.typing import Array

KERNELS = ("regional", "local", "cluster")
"""Named after their starts; the data moves them."""


@dataclass(frozen=True, eq=False)
class Covariance:
    variance: Array
    """(C,)"""
    smoothness: Array
    """(C,) p in 0 to 1: a kernel mixes Matérn 1/2, 3/2 and 5/2 in the shares (1 − p)², 2p(1 − p) and p²."""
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
        return self.variance, self.smoothness, self.caps

    @property
    def ranges(self) -> Array:
        """(C, D) each kernel's Matérn length scale along each dimension."""
        return np.sqrt(1 + 4 * self.smoothness[:, None]) / np.linalg.norm(self.metric, axis=1)

    def scaled(self, points: Array) -> Array:
        """(C, n, D)"""
        return points @ self.metric.mT

    def semivariance(self, differences: Array) -> Array:
        """Half the variance of the field's change over scaled differences, (C, ..., D)."""
        variance, smooth, caps = self.kernels
        squares = np.minimum(np.moveaxis(differences, 0, -2) ** 2, caps**2)
        distance = np.sqrt(squares.sum(axis=-1))
        return (
            -np.expm1(-distance)
            - smooth * distance * (2 - smooth + smooth * distance / 3) * np.exp(-distance)
        ) @ variance
