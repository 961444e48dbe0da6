"""Priors that are Markov chains along a mode: Matérn processes, and categories."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayestensor.entry.priors.base import Prior
from bayestensor.foundations.processes import smoother
from bayestensor.foundations.processes.smoother import BOOKMARK_SITES, Bookmarks, Sites, Smoothed
from bayestensor.foundations.processes.statespace import StateSpace, matern_system
from bayestensor.foundations.typing import Array

_BAND_EDGES = np.linspace(0, 1, 13)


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
        merged, padded, wanted = with_empty_sites(self.coordinates, sites, coordinates)
        smoothed = smoother.smooth(self.system, self.gaps(merged), padded)
        return smoothed.mean[wanted], smoothed.second[wanted]

    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        merged, padded, wanted = with_empty_sites(self.coordinates, sites, coordinates)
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
            merged, padded, wanted = with_empty_sites(
                self.coordinates[run], Sites(*(part[run] for part in sites)), coordinates[numbers == number]
            )
            gaps = self.gaps(np.concatenate([[self.coordinates[start - 1] if start else -np.inf], merged]))
            parts.append([moment[wanted] for moment in bookmarks.moments(number, gaps, padded)])
        mean, second = map(np.concatenate, zip(*parts, strict=True))
        return mean, second


def with_empty_sites(known: Array, sites: Sites, coordinates: Array) -> tuple[Array, Sites, Array]:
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
        return 0.05 / len(self.coordinates), 30 * max(self.coordinates[-1] - self.coordinates[0], 1.0)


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
