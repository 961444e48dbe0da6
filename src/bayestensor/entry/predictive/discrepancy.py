"""The variance of what the data could not have shown.

A posterior doubts only the components that it has. Beyond the readings, or where two columns never occur
together, the signal may have others. The field of the target itself supposes no such structure, so where its
kriging variance passes any that the readings have, a prediction is no surer than that.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.entry.field.covariance import Covariance
from bayestensor.entry.field.neighbours import Neighbourhood
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.space import Space
from bayestensor.foundations.typing import Array

MOST_POINTS = 2**13
CHECKED_SHARE = 0.98
"""What so many of the held-out rows stay below counts as checked."""

_NEIGHBOURS = {0: 4}
_SAMPLE = 1024


@dataclass(frozen=True, eq=False)
class Discrepancy:
    covariance: Covariance
    points: Array
    """A random sample of the cells."""
    checked: float
    """The variance that cells have, given the others."""

    @classmethod
    def of(cls, alone: Precision, space: Space) -> Self:
        points = alone.readings.points[:MOST_POINTS]
        # A new category or a trend has a variance of its own.
        metric = alone.covariance.metric * [not space.priors[mode].extrapolates for mode in space.modes]
        unchecked = cls(replace(alone.covariance, metric=metric, nugget=alone.noise_variance), points, 0.0)
        own = np.arange(len(points))
        variances = unchecked._kriging_variance(points[:_SAMPLE], own, own[:_SAMPLE])
        return replace(unchecked, checked=float(np.quantile(variances, CHECKED_SHARE)))

    def variance(self, targets: Array) -> Array:
        return (np.sqrt(self._kriging_variance(targets)) - np.sqrt(self.checked)).clip(0) ** 2

    @cached_property
    def _neighbourhood(self) -> Neighbourhood:
        return Neighbourhood(self.covariance, self.points)

    def _kriging_variance(self, targets: Array, *groups: Array) -> Array:
        noise = np.full(len(self.points), self.covariance.nugget)
        return self._neighbourhood.conditionals(targets, noise, _NEIGHBOURS, None, *groups).variance
