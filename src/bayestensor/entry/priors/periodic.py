"""The prior of functions that repeat exactly."""

from functools import cached_property

import numpy as np
from scipy import linalg, special

from bayestensor.entry.priors.base import Prior
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites, Smoothed
from bayestensor.foundations.typing import Array

_HARMONICS = 24


class PeriodicPrior(Prior):
    """A Fourier series of period 1, whose coefficients have the periodic kernel's variances."""

    def posterior(self, sites: Sites) -> Smoothed:
        mean, root, log_normaliser = self._whitened_coefficients(sites)
        # Each coefficient's term in the gradient and share of a degree of freedom. The level has neither.
        spread = np.square(root).sum(axis=-1)
        surplus, freedom = (mean**2 + spread - 1)[1:], (1 - spread)[1:]
        nudged = [np.log(self._shares(self.lengthscale * np.exp(step))) for step in (1e-5, -1e-5)]
        gradient = 0.5 * np.stack([surplus, surplus * (nudged[0] - nudged[1]) / 2e-5]).sum(axis=1)
        moments = self._moments(mean, root, self.coordinates)
        return Smoothed(*moments, log_normaliser, gradient, freedom.sum(axis=0))

    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        return self._moments(*self._whitened_coefficients(sites)[:2], coordinates)

    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        mean, root, _ = self._whitened_coefficients(sites)
        draws = mean + np.tensordot(rng.standard_normal((n_draws, mean.size)), root, (1, 2))
        return _fourier_basis(coordinates) @ (draws * self._scales)

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        return self._shares(lengthscale) / 2, np.ones(2 * _HARMONICS)

    def lengthscale_range(self) -> tuple[float, float]:
        return 0.25 / _HARMONICS, 1.0

    def wave(self, number: int, rng: np.random.Generator) -> Array:
        return np.sqrt(2) * np.cos(2 * np.pi * ((number + 1) // 2) * self.coordinates + np.pi / 2 * number)

    def _shares(self, lengthscale: Array) -> Array:
        """(2H, R) the variance of each cosine's, then each sine's, coefficient, per unit variance."""
        harmonics = np.arange(1, _HARMONICS + 1)[:, None]
        shares = special.ive(harmonics, (2 * np.pi * lengthscale) ** -2)
        return np.tile(shares / shares.sum(axis=0), (2, 1)) + np.finfo(float).tiny

    @cached_property
    def _scales(self) -> Array:
        """(2H + 1, R) the prior standard deviation of the level and the coefficients."""
        return np.sqrt(
            np.vstack([np.ones_like(self.variance), self.variance * self._shares(self.lengthscale)])
        )

    def _whitened_coefficients(self, sites: Sites) -> tuple[Array, Array, float]:
        """Their mean (2H + 1, R), a root (2H + 1, R, ·) of their covariance, and the log normaliser."""
        basis, scales = _fourier_basis(self.coordinates), self._scales
        grams = np.stack([(basis.T * column) @ basis for column in sites.precision.T], axis=-1)
        precision = packed.unpack(grams).transpose(0, 2, 1, 3).reshape(scales.size, -1)
        upper = linalg.cholesky(np.eye(scales.size) + precision * np.outer(scales, scales))
        root = linalg.solve_triangular(upper, np.eye(scales.size))
        whitened = (basis.T @ sites.shift * scales).ravel() @ root
        log_normaliser = 0.5 * whitened @ whitened - np.log(upper.diagonal()).sum()
        return (root @ whitened).reshape(scales.shape), root.reshape(*scales.shape, -1), log_normaliser

    def _moments(self, mean: Array, root: Array, coordinates: Array) -> tuple[Array, Array]:
        basis, root = _fourier_basis(coordinates), root * self._scales[..., None]
        covariances = [
            (basis @ (root[:, i] @ root[:, j].T) * basis).sum(axis=1)
            for i, j in zip(*packed.pairs(mean.shape[1]), strict=True)
        ]
        values = basis @ (mean * self._scales)
        return values, np.stack(covariances, axis=1) + packed.outer(values)


def _fourier_basis(coordinates: Array) -> Array:
    angles = 2 * np.pi * coordinates[:, None] * np.arange(1, _HARMONICS + 1)
    return np.hstack([np.ones((len(coordinates), 1)), np.cos(angles), np.sin(angles)])
