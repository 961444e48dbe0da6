"""The predictive distribution: the posterior's moments, corrected as held-out rows have shown to be needed.

The target has unit variance here.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

VARIANCE_KNOTS = np.arange(-2.0, 8.0)
"""In the logarithm of a posterior variance over the checked one."""


class Prediction(NamedTuple):
    """For each row, a mixture of Gaussians with one mean."""

    mean: Array
    signal: Array
    """The variance of the noise-free value."""
    noise: Array
    unchecked: Array
    """The part of `signal` beyond what any held-out row had, which keeps its Gaussian shape."""

    def plus(self, variance: Array | float) -> Prediction:
        return self._replace(signal=self.signal + variance, unchecked=self.unchecked + variance)


@dataclass(frozen=True)
class Calibration:
    noise_variance: float
    """Its mean over the readings."""
    widening: float
    """Of the posterior variance."""
    checked_variance: float
    """The held-out rows had hardly more posterior variance than this."""
    level_trend: Array
    """The logarithm of both variances' multiplier, as a polynomial in asinh(mean), lowest power first."""
    level_range: Array
    """The lowest and highest mean that the trend follows."""
    tail_weights: Array
    tail_scales: Array
    """Each Gaussian's variance, over the mixture's."""
    further_widening: Array = field(default_factory=partial(np.zeros, len(VARIANCE_KNOTS)))
    """The logarithm of one more multiplier of the posterior variance, linear between `VARIANCE_KNOTS`."""
    new_place_widening: float = 1.0
    """Of the posterior variance at a place without readings, instead of the other two."""

    def prediction(
        self, mean: Array, variance: Array, relative_noise: Array | float, newness: Array | float = 0.0
    ) -> Prediction:
        """`newness` is 0 at a place with readings, and rises to 1 away from it."""
        multiplier = np.exp(level_powers(mean, self.level_range) @ self.level_trend)
        signal = widened(variance, self.widening, self.checked_variance)
        signal *= np.exp(np.interp(self.position(variance), VARIANCE_KNOTS, self.further_widening))
        # Blending their precisions, unlike the variances, leaves no ring of doubt around a place.
        signal /= 1 + newness * (signal / (self.new_place_widening * variance + 1e-300) - 1)
        checked = np.minimum(signal, self.widening * self.checked_variance)
        noise = multiplier * self.noise_variance * relative_noise
        return Prediction(mean, multiplier * checked + (signal - checked), noise, signal - checked)

    def position(self, variance: Array) -> Array:
        """Among the knots."""
        return np.log(variance / self.checked_variance + 1e-300) if self.checked_variance else 0 * variance

    def mixture(self, prediction: Prediction) -> Mixture:
        mean, signal, noise, unchecked = prediction
        variances = np.outer(self.tail_scales, noise + signal - unchecked) + unchecked
        return Mixture(mean, np.sqrt(variances), self.tail_weights)


def widened(variance: Array, widening: float | Array, checked: float | Array) -> Array:
    """In full up to `checked`, then fading: far from the data the variance is the prior's, and needs none."""
    return np.sqrt(variance**2 + (widening**2 - 1) * np.minimum(variance, checked) ** 2)


def level_powers(mean: Array, level_range: Array) -> Array:
    return np.vander(np.arcsinh(mean.clip(*level_range)), 3, increasing=True)


def log_gaussian(squares: Array, variances: Array | float) -> Array:
    return -0.5 * (squares / variances + np.log(2 * np.pi * variances))
