"""The variance of what the data could not have shown.

A posterior doubts only the components that it has. Beyond the readings, or where two columns never occur
together, the signal may have others. The field of the target itself supposes no such structure. Where its
kriging variance passes that of the readings, a prediction's variance is at least the squared error that this
field expects of it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.kriging import Kriging
from bayestensor.entry.field.neighbours import Neighbourhood
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.space import Space
from bayestensor.entry.priors import CategoricalPrior, PlacePrior, Prior
from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior
from bayestensor.foundations.typing import Array

MOST_POINTS = 2**12
CHECKED_SHARE = 0.98
"""What so many of the held-out rows stay below counts as checked."""

# Enough to tell that no reading is near.
_FEW_NEIGHBOURS = {1: 2, 0: 2, 2: 2}
_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class Discrepancy:
    space: Space
    covariance: Covariance
    points: Array
    """A random sample of the cells."""
    values: Array
    """The signal there."""

    @classmethod
    def of(cls, alone: Precision, space: Space, values: Array) -> Self:
        """`values` are at all its cells."""
        covariance = replace(alone.covariance, nugget=alone.noise_variance)
        return cls(space, covariance, alone.readings.points[:MOST_POINTS], values[:MOST_POINTS])

    def variance(self, targets: Array, predictions: Array) -> Array:
        own = self._around.conditionals(targets, self._noise, _FEW_NEIGHBOURS).variance
        remoteness = 1 - (self._checked / own) ** 2
        rows, variance = np.flatnonzero(remoteness > 0), np.zeros(len(targets))
        if len(rows):
            mean, own = self._kriging.moments(targets[rows])
            variance[rows] = remoteness[rows] * (own + (predictions[rows] - mean) ** 2)
        return variance

    @cached_property
    def _noise(self) -> Array:
        return np.full(len(self.points), self.covariance.nugget)

    @cached_property
    def _kriging(self) -> Kriging:
        return Kriging(self.covariance, self.points, self._noise, self.values)

    @cached_property
    def _around(self) -> Neighbourhood:
        counted = [
            not _speaks_for_itself(self.space.priors[mode], len(self.space.priors))
            for mode in self.space.modes
        ]
        if all(counted):
            return self._kriging.neighbourhood
        return Neighbourhood(replace(self.covariance, metric=self.covariance.metric * counted), self.points)

    @cached_property
    def _checked(self) -> float:
        """The variance that cells have, given the others."""
        variances = self._around.left_out_variances(self.points, self._noise, _FEW_NEIGHBOURS, _SAMPLE)
        return float(np.quantile(variances, CHECKED_SHARE))


def _speaks_for_itself(prior: Prior, n_modes: int) -> bool:
    """A new category, a new place or a later cycle has a variance of its own, and is not remote.

    So has a trend, but not how other modes' functions would bend it.
    """
    if isinstance(prior, StructuralPrior):
        return n_modes == 1 or any(isinstance(term, CycleTerm) for term in prior.terms)
    return isinstance(prior, CategoricalPrior | PlacePrior)
