"""What one target's new measurements may be, at some rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayestensor.entry.likelihoods import Gaussian, Likelihood
from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@dataclass(frozen=True, eq=False)
class Distribution:
    likelihood: Likelihood
    latent: Mixture
    signal: Mixture
    """The latent without its noise."""
    noise: Mixture
    rows: Array | slice
    target: int
    """With `rows`, where these lie among all that were asked for."""

    def own(self, values: Array) -> Array:
        """Its part of an array that broadcasts to (all rows, all targets)."""
        column = values[:, min(self.target, values.shape[1] - 1)]
        return column[self.rows] if len(column) > 1 else column.repeat(self.latent.means.shape[-1])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.likelihood.moments(self.latent)

    @property
    def mean(self) -> Array:
        return self._moments[0]

    def moments(self, include_noise: bool) -> tuple[Array, Array]:
        if include_noise:
            return self._moments
        if isinstance(self.likelihood, Gaussian):
            return self.mean, self.likelihood.moments(self.signal)[1]
        centres, stds = np.broadcast_arrays(*np.atleast_2d(*self.signal[:2]))
        means = np.array(
            [
                [self.expected(at + node * std) for node in _NODES]
                for at, std in zip(centres, stds, strict=True)
            ]
        )
        weights, size = (
            np.outer(self.signal.weights, _WEIGHTS / _WEIGHTS.sum()),
            means.max(axis=(0, 1)) + 1e-300,
        )
        deviations = (means - np.tensordot(weights, means)) / size
        return self.mean, size * np.sqrt(np.tensordot(weights, deviations**2))

    def interval(self, level: float, include_noise: bool) -> tuple[Array, Array]:
        if include_noise or isinstance(self.likelihood, Gaussian):
            return self.likelihood.interval(self.latent if include_noise else self.signal, level)
        lower, upper = map(self.expected, self.signal.interval(level))
        return lower, upper

    def quantile(self, probability: float) -> Array:
        return self.likelihood.quantile(self.latent, probability)

    def exceedance(self, threshold: Array) -> Array:
        return self.likelihood.exceedance(self.latent, threshold)

    def log_density(self, values: Array, censored: Array) -> Array:
        return self.likelihood.log_density(self.latent, np.nan_to_num(values), censored)

    def distance(self, values: Array) -> Array:
        """Of each reading's latent from the mean. An angle has none, being never far."""
        if self.likelihood.name == "angle":
            return np.zeros(len(values))
        centre = self.latent.weights @ np.broadcast_arrays(*np.atleast_2d(*self.latent[:2]))[0]
        lower, upper = self.likelihood.bounds(values)
        return np.where(np.isnan(values), 0, np.abs(centre.clip(lower, upper) - centre))

    def expected(self, signal: Array) -> Array:
        """The mean of a measurement, given the latent's signal."""
        if isinstance(self.likelihood, Gaussian):
            return self.likelihood.value(signal)
        return self.likelihood.moments(self.noise._replace(means=signal))[0]
