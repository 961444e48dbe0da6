"""Mixtures of normals, one for each of many cells or rows."""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

_MOST_STEPS = 100
_LAST_STEP = 1e-7


class Mixture(NamedTuple):
    """`means` and `stds` broadcast to `(components, n)`. `weights` is `(components,)`, and sums to one."""

    means: Array
    stds: Array
    weights: Array

    def log_density(self, values: Array) -> Array:
        terms = -(((values - self.means) / self.stds) ** 2 + LOG_TWO_PI) / 2 - np.log(self.stds)
        return special.logsumexp(terms, axis=0, b=self.weights[:, None])

    def cdf(self, values: Array | float) -> Array:
        return self.weights @ special.ndtr((values - self.means) / self.stds)

    def interval(self, level: float) -> tuple[Array, Array]:
        """The central interval of this probability."""
        lower = self.quantile((1 - level) / 2)
        if self.means.ndim == 1 or len(self.means) == 1:
            return lower, 2 * self.means.ravel() - lower
        return lower, self.quantile((1 + level) / 2)

    def quantile(self, probability: float) -> Array:
        """By Newton's method, with bisection where a step leaves the bracket of the components' quantiles."""
        if probability > 0.5:  # The lower tail keeps its digits.
            return -self._replace(means=-self.means).quantile(1 - probability)
        means, stds = np.broadcast_arrays(*np.atleast_2d(self.means, self.stds))
        own = means + special.ndtri(probability) * stds
        result, low, high = self.weights @ own, own.min(axis=0), own.max(axis=0)
        (at,) = np.nonzero(low < high)
        for _ in range(_MOST_STEPS):
            if not len(at):
                break
            point, widths = result[at], stds[:, at]
            scores = (point - means[:, at]) / widths
            excess = self.weights @ special.ndtr(scores) - probability
            density = self.weights @ (np.exp(-(scores**2 + LOG_TWO_PI) / 2) / widths)
            low[at], high[at] = np.where(excess < 0, point, low[at]), np.where(excess > 0, point, high[at])
            with np.errstate(all="ignore"):
                newton = point - excess / density
            result[at] = np.where((low[at] <= newton) & (newton <= high[at]), newton, (low + high)[at] / 2)
            at = at[np.abs(result[at] - point) > _LAST_STEP * (self.weights @ widths)]
        return result
