"""The predictive distribution: the posterior's moments, corrected as held-out rows have shown to be needed.

The target has unit variance here.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayestensor.foundations.mixtures import Mixture
from bayestensor.foundations.typing import Array


class Prediction(NamedTuple):
    """For each row, a mixture of Gaussians with one mean."""

    mean: Array
    signal: Array
    """The variance of the noise-free value."""
    noise: Array
    unchecked: Array
    """The part of `signal` beyond what any held-out row had, which keeps its Gaussian shape."""

    def plus(self, variance: Array | float) -> "Prediction":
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
    far_widening: float = 1.0
    """Of the posterior variance far beyond `checked_variance`."""

    def prediction(self, mean: Array, variance: Array, relative_noise: Array | float) -> Prediction:
        multiplier = np.exp(level_powers(mean, self.level_range) @ self.level_trend)
        signal = widened(variance, self.widening, self.checked_variance, self.far_widening)
        checked = np.minimum(signal, self.widening * self.checked_variance)
        noise = multiplier * self.noise_variance * relative_noise
        return Prediction(mean, multiplier * checked + (signal - checked), noise, signal - checked)

    def mixture(self, prediction: Prediction) -> Mixture:
        mean, signal, noise, unchecked = prediction
        variances = np.outer(self.tail_scales, noise + signal - unchecked) + unchecked
        return Mixture(mean, np.sqrt(variances), self.tail_weights)


def widened(variance: Array, widening: float | Array, checked: float | Array, far: float = 1.0) -> Array:
    """By `widening` up to `checked`, and more and more by `far` beyond it."""
    return np.sqrt((far * variance) ** 2 + (widening**2 - far**2) * np.minimum(variance, checked) ** 2)


def level_powers(mean: Array, level_range: Array) -> Array:
    return np.vander(np.arcsinh(mean.clip(*level_range)), 3, increasing=True)


def log_gaussian(squares: Array, variances: Array | float) -> Array:
    return -0.5 * (squares / variances + np.log(2 * np.pi * variances))
