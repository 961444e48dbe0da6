"""Counts: a positive value, rounded.

With the square root and noise of standard deviation ½ they are nearly Poisson. More noise, or a lower power,
is overdispersion; less is underdispersion.
"""

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.positive import Positive
from bayestensor.foundations.typing import Array

# The moments add up the counts to here one by one. Above, rounding only adds its variance of 1/12.
_SUMMED = 12


class Count(Positive):
    name = "count"
    requirement = "whole numbers of zero or more"

    @staticmethod
    def allows(values: Array) -> Array:
        return (values >= 0) & (values == np.floor(values))

    def _cell(self, values: Array) -> tuple[Array, Array]:
        # A limit between two counts has the same edge on both sides.
        least, most = np.ceil(values) - 0.5, np.floor(values) + 0.5
        return np.where(least > 0, self.transformed(least), -np.inf), self.transformed(most)

    def _edge(self, threshold: Array) -> Array:
        return np.where(threshold < 0, -np.inf, self._cell(threshold)[1])

    def _value(self, transformed: Array) -> Array:
        return np.floor(super()._value(transformed) + 0.5)

    def _moments(self, mean: Array, std: Array) -> tuple[Array, Array]:
        first, second = self._partial_moments(mean, std, _SUMMED + 0.5)
        above = special.ndtr((mean - self.transformed(_SUMMED + 0.5)) / std)
        first, second = self.unit * first, self.unit**2 * second + above / 12
        for count in range(_SUMMED, 0, -1):
            reached = special.ndtr((mean - self.transformed(count - 0.5)) / std)
            first, second = first + count * (reached - above), second + count**2 * (reached - above)
            above = reached
        return first, np.sqrt(np.maximum(second - first**2, 0))
