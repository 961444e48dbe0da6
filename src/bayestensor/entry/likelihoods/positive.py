"""Readings of zero or more, whose root or logarithm is the latent.

Where a target has zeros, a latent below zero reads as zero. Where it has none, the root gives way to a
logarithm well below the lowest reading, so that values fall towards zero and never reach it.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.base import Likelihood
from bayestensor.foundations.typing import Array

POWERS = (1.0, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 10, 0.0)
"""Tukey's ladder, where 0 is the logarithm. Whole roots give the moments in closed form."""

# A variance below this share of the squared mean is lost in the difference of moments.
_NARROW = 1e-10
_LARGEST_EXPONENT = 150.0


@dataclass(frozen=True)
class Positive(Likelihood):
    power: float = 1.0
    unit: float = 1.0
    """Readings are divided by it first, so that their powers stay within range."""
    floor: float = 0.0
    """The reading below which the logarithm takes over."""

    name = "positive"
    requirement = "zero or more"

    @staticmethod
    def allows(values: Array) -> Array:
        return values >= 0

    def log_slope(self, values: Array) -> Array:
        ratio, knee = values / self.unit, np.maximum(values, self.floor) / self.unit
        stretch = special.xlogy(self.power, knee) - np.log(ratio) + np.log((self.power or 1) / self.unit)
        return stretch + super().log_slope(values)

    def transformed(self, values: Array | float) -> Array:
        ratio = np.maximum(values, 0) / self.unit
        with np.errstate(divide="ignore"):
            if not self.power:
                return np.log(ratio)
            if not self.floor:
                return ratio**self.power
            below = np.log(np.minimum(np.maximum(values, 0) / self.floor, 1))
        return np.maximum(ratio, self.floor / self.unit) ** self.power * (1 + self.power * below)

    def _cell(self, values: Array) -> tuple[Array, Array]:
        # A zero where there were none is whatever lies below the floor.
        upper = self.transformed(np.where(values > 0, values, self.floor))
        return np.where(values > 0, upper, -np.inf), upper

    def _edge(self, threshold: Array) -> Array:
        return np.where(threshold < 0, -np.inf, self.transformed(threshold))

    def _value(self, transformed: Array) -> Array:
        if not self.power:
            return self.unit * np.exp(np.minimum(transformed, _LARGEST_EXPONENT))
        knee = self.transformed(self.floor)
        below = np.exp(np.minimum(transformed / knee - 1, 0) / self.power) if self.floor else 1
        return self.unit * np.maximum(transformed, knee) ** round(1 / self.power) * below

    def _moments(self, mean: Array, std: Array) -> tuple[Array, Array]:
        floor = self.floor * bool(self.power)
        moments = list(self._partial_moments(mean, std, floor))
        for k in (1, 2) if floor else ():
            knee = self.transformed(floor)
            score, rate = (knee - mean) / std, k * std / (self.power * knee)
            exponent = rate * (rate / 2 - score) + special.log_ndtr(score - rate)
            moments[k - 1] += (floor / self.unit) ** k * np.exp(np.fmin(exponent, special.log_ndtr(score)))
        first, second = moments
        with np.errstate(divide="ignore", invalid="ignore"):
            relative = std / (self.power * mean) if self.power else std
            narrow = (relative > 0) & (relative**2 < _NARROW)
            spread = np.where(narrow, first * relative, np.sqrt(np.maximum(second - first**2, 0)))
        return self.unit * first, self.unit * spread

    def _partial_moments(self, mean: Array, std: Array, least: float) -> tuple[Array, Array]:
        """E[y; y > least] and E[y²; y > least], with y in `unit`s."""
        edge = self.transformed(least)
        score = (mean - edge) / std
        if not self.power:
            first, second = (
                np.exp(np.minimum(k * mean + (k * std) ** 2 / 2, k * _LARGEST_EXPONENT))
                * special.ndtr(score + k * std)
                for k in (1, 2)
            )
            return first, second
        # Integration by parts gives each power of a truncated normal from the two before.
        root, boundary = round(1 / self.power), std * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
        moments = [0.0, special.ndtr(score)]
        for k in range(2 * root):
            moments.append(mean * moments[-1] + k * std**2 * moments[-2] + edge**k * boundary)
        return np.maximum(moments[root + 1], 0), np.maximum(moments[-1], 0)
