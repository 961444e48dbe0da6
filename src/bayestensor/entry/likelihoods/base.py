"""A reading is a rising function of the latent, so each one places it at a point or within an interval."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.intervals import log_mass
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Likelihood(ABC):
    """The latent is (the transformed reading − `offset`) / `scale`.

    `censored` is −1, 0 or +1 where the true value lies below, at or above the one given.
    """

    offset: float = 0.0
    scale: float = 1.0

    name: ClassVar[str]
    requirement: ClassVar[str] = "numbers"
    """What `allows` asks of the readings, in words."""

    @staticmethod
    def allows(values: Array) -> Array:
        return np.ones(values.shape, bool)

    def bounds(self, values: Array, censored: Array | int = 0) -> tuple[Array, Array]:
        """The interval of the latent that gives each reading."""
        lower, upper = ((end - self.offset) / self.scale for end in self._cell(values))
        # No reading lies below the lowest there can be, so one that is said to is that reading.
        below = np.where(lower > -np.inf, lower, upper)
        above = np.where(upper < np.inf, upper, lower)
        return (
            np.where(censored < 0, -np.inf, np.where(censored > 0, above, lower)),
            np.where(censored > 0, np.inf, np.where(censored < 0, below, upper)),
        )

    def typical(self, values: Array) -> Array:
        """A transformed value that stands for each reading, where only their scale matters."""
        return self._cell(values)[1]

    def value(self, latent: Array) -> Array:
        return self._value(self.offset + self.scale * latent)

    def log_slope(self, values: Array) -> Array:
        """Of the latent, at readings that place it at a point."""
        return np.zeros(values.shape) - np.log(self.scale)

    def moments(self, latent: Mixture) -> tuple[Array, Array]:
        """The mean and the standard deviation of a reading."""
        means, stds = np.broadcast_arrays(*np.atleast_2d(latent.means, latent.stds))
        means, stds = self._moments(self.offset + self.scale * means, self.scale * stds)
        # About the first, so that equal means are kept to the last bit.
        mean = means[0] + latent.weights @ (means - means[0])
        size = stds.max(axis=0) + np.ptp(means, axis=0) + np.finfo(float).tiny
        return mean, size * np.sqrt(latent.weights @ ((stds / size) ** 2 + ((means - mean) / size) ** 2))

    def quantile(self, latent: Mixture, probability: float) -> Array:
        return self.value(latent.quantile(probability))

    def interval(self, latent: Mixture, level: float) -> tuple[Array, Array]:
        lower, upper = latent.interval(level)
        return self.value(lower), self.value(upper)

    def exceedance(self, latent: Mixture, threshold: Array) -> Array:
        """The probability of a reading strictly above the threshold."""
        edge = (self._edge(threshold) - self.offset) / self.scale
        return latent._replace(means=-latent.means).cdf(-edge).clip(0, 1)

    def log_density(self, latent: Mixture, values: Array, censored: Array | int = 0) -> Array:
        """For a reading that leaves an interval, such as a count or a zero, the log of its probability."""
        possible = self.allows(values) | (censored != 0)
        lower, upper = self.bounds(values, censored)
        with np.errstate(divide="ignore", invalid="ignore"):
            result = latent.log_density(lower) + self.log_slope(values)
            if (lower < upper).any():
                scores = np.atleast_2d(*((end - latent.means) / latent.stds for end in (lower, upper)))
                masses = special.logsumexp(log_mass(*scores), axis=0, b=latent.weights[:, None])
                result = np.where(lower < upper, masses, result)
        return np.where(possible & ~np.isnan(result), result, -np.inf)

    @abstractmethod
    def _cell(self, values: Array) -> tuple[Array, Array]:
        """The transformed values from which each reading comes."""

    def _edge(self, threshold: Array) -> Array:
        """The transformed value beyond which readings exceed any threshold."""
        return self._cell(threshold)[1]

    @abstractmethod
    def _value(self, transformed: Array) -> Array: ...

    @abstractmethod
    def _moments(self, mean: Array, std: Array) -> tuple[Array, Array]:
        """The reading's mean and standard deviation, where the transformed value is normal."""
