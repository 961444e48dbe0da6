"""The prior of one mode's factor: independent components, each varying around an unknown level."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, special

from bayestensor.foundations import packed, smoother
from bayestensor.foundations.smoother import BOOKMARK_SITES, Bookmarks, Sites, Smoothed
from bayestensor.foundations.statespace import StateSpace, matern_system
from bayestensor.foundations.typing import Array

# Levels have unit variance, so these are relative to the size of a component.
_VARIANCE_RANGE = (1e-10, 1e4)
_HARMONICS = 24
_BAND_EDGES = np.linspace(0, 1, 13)


@dataclass(frozen=True, eq=False)
class Prior(ABC):
    coordinates: Array
    """(S,) the sites, ascending. They span about 1 along a continuous mode."""
    variance: Array
    """(R,) of each component around its level."""
    lengthscale: Array
    """(R,)"""
    learns_lengthscale: bool = True

    @abstractmethod
    def posterior(self, sites: Sites) -> Smoothed: ...

    @abstractmethod
    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        """The posterior E[u] and packed E[uuᵀ] at any ascending, distinct coordinates."""

    @abstractmethod
    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Joint posterior draws there, (n_draws, len(coordinates), R)."""

    @abstractmethod
    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        """Roughly, the eigenvalues (B, R) of the sites' correlation, over S; and how many (B,) of each."""

    @abstractmethod
    def lengthscale_range(self) -> tuple[float, float]: ...

    def wave(self, number: int, rng: np.random.Generator) -> Array:
        """(S,) the start of a component: smoother the lower its number, with mean square near 1."""
        quantiles = (np.arange(len(self.coordinates)) + 0.5) / len(self.coordinates)
        return np.sqrt(2) * np.cos(np.pi * number * quantiles)

    def moved(self, log_change: Array) -> Self:
        """With the variances and length scales multiplied by the exponentials of `log_change` (2, R)."""
        variance, lengthscale = np.exp(log_change) * [self.variance, self.lengthscale]
        lengthscale = (
            lengthscale.clip(*self.lengthscale_range()) if self.learns_lengthscale else self.lengthscale
        )
        return replace(self, variance=variance.clip(*_VARIANCE_RANGE), lengthscale=lengthscale)


class ChainPrior(Prior):
    """A prior that is a Markov chain along its sites."""

    @property
    @abstractmethod
    def system(self) -> StateSpace: ...

    @abstractmethod
    def gaps(self, coordinates: Array) -> Array: ...

    def posterior(self, sites: Sites) -> Smoothed:
        return smoother.smooth(self.system, self.gaps(self.coordinates), sites)

    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        merged, padded, wanted = _with_empty_sites(self.coordinates, sites, coordinates)
        smoothed = smoother.smooth(self.system, self.gaps(merged), padded)
        return smoothed.mean[wanted], smoothed.second[wanted]

    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        merged, padded, wanted = _with_empty_sites(self.coordinates, sites, coordinates)
        return smoother.sample(self.system, self.gaps(merged), padded, wanted, n_draws, rng)

    def bookmarked_moments_at(
        self, sites: Sites, bookmarks: Bookmarks, coordinates: Array
    ) -> tuple[Array, Array]:
        """The same as `moments_at`, in time that does not grow with the number of sites."""
        following = np.searchsorted(self.coordinates, coordinates).clip(max=len(self.coordinates) - 1)
        numbers, parts = following // BOOKMARK_SITES, []
        for number in np.unique(numbers):
            start = number * BOOKMARK_SITES
            run = slice(start, start + BOOKMARK_SITES)
            merged, padded, wanted = _with_empty_sites(
                self.coordinates[run], Sites(*(part[run] for part in sites)), coordinates[numbers == number]
            )
            gaps = self.gaps(np.concatenate([[self.coordinates[start - 1] if start else -np.inf], merged]))
            parts.append([moment[wanted] for moment in bookmarks.moments(number, gaps, padded)])
        mean, second = map(np.concatenate, zip(*parts, strict=True))
        return mean, second


def _with_empty_sites(known: Array, sites: Sites, coordinates: Array) -> tuple[Array, Sites, Array]:
    """A new coordinate is a site that says nothing, which gives it the joint view of both neighbours."""
    merged = np.union1d(known, coordinates)
    padded, rows = (
        Sites(*(np.zeros((len(merged), part.shape[1])) for part in sites)),
        np.searchsorted(merged, known),
    )
    padded.precision[rows], padded.shift[rows] = sites
    return merged, padded, np.searchsorted(merged, coordinates)


@dataclass(frozen=True, eq=False)
class MaternPrior(ChainPrior):
    nu: float = 0.5
    learns_nu: bool = True

    @cached_property
    def system(self) -> StateSpace:
        return matern_system(self.nu, self.lengthscale, self.variance)

    def gaps(self, coordinates: Array) -> Array:
        return np.diff(coordinates)

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        # The spectral density is Student's t with 2ν degrees of freedom; beyond the sites' reach, white.
        n_sites = len(self.coordinates)
        edges = 0.5 * (2.0 * n_sites) ** _BAND_EDGES
        beyond = 2 * special.stdtr(2 * self.nu, -np.pi * edges[:, None] * lengthscale)
        counts = edges[1:] - edges[:-1]
        return (beyond[:-1] - beyond[1:]) / counts[:, None] + beyond[-1] / n_sites, counts

    def lengthscale_range(self) -> tuple[float, float]:
        return 0.05 / len(self.coordinates), 30.0


def is_ordered(prior: Prior) -> bool:
    """Whether its sites can be near each other, and a query far from them all."""
    return isinstance(prior, MaternPrior) and len(prior.coordinates) > 1


class CategoricalPrior(ChainPrior):
    """Sites that share only their level: a chain whose gaps are all infinite."""

    @cached_property
    def system(self) -> StateSpace:
        return matern_system(0.5, self.lengthscale, self.variance)

    def gaps(self, coordinates: Array) -> Array:
        return np.full(len(coordinates) - 1, np.inf)

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        n_sites = len(self.coordinates)
        return np.full((1, len(lengthscale)), 1 / n_sites), np.array([n_sites - 0.5])

    def lengthscale_range(self) -> tuple[float, float]:
        return 1.0, 1.0

    def wave(self, number: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal(len(self.coordinates))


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
