"""The prior of one mode's factor: independent components, each varying around an unknown level."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites, Smoothed
from bayestensor.foundations.typing import Array

# Levels have unit variance, so these are relative to the size of a component.
VARIANCE_RANGE = (1e-10, 1e4)
# The largest change of a log variance and of a log length scale in one step.
TRUST = np.array([[2.0], [0.8]])


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """The hyperparameters of a covariance function, and how they climb."""

    coordinates: Array
    """(S,) the sites, ascending. They span about 1 along a continuous mode."""
    variance: Array
    """(R,) of each component around its level."""
    lengthscale: Array
    """(R,)"""
    learns_lengthscale: bool = True

    hyperparameters: ClassVar[tuple[str, ...]] = ("variance", "lengthscale")
    """The H fields that hold a number for each component, in the order of steps and gradients."""

    @abstractmethod
    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        """Roughly, the eigenvalues (B, R) of the sites' correlation, over S; and how many (B,) of each."""

    @abstractmethod
    def lengthscale_range(self) -> tuple[float, float]: ...

    def moved(self, log_change: Array) -> Self:
        """With the hyperparameters multiplied by the exponentials of `log_change` (H, R)."""
        variance, lengthscale = np.exp(log_change[:2]) * [self.variance, self.lengthscale]
        lengthscale = (
            lengthscale.clip(*self.lengthscale_range()) if self.learns_lengthscale else self.lengthscale
        )
        return replace(self, variance=variance.clip(*VARIANCE_RANGE), lengthscale=lengthscale)

    def of_components(self, keep: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[keep] for name in self.hyperparameters})

    def widened(self, is_old: Array, variance: float) -> Self:
        """With new components of this variance between the old ones, which are typical in all else."""
        wide = {name: np.full(len(is_old), np.median(getattr(self, name))) for name in self.hyperparameters}
        wide["variance"][:] = variance
        for name, values in wide.items():
            values[is_old] = getattr(self, name)
        return replace(self, **wide)  # type: ignore[arg-type]

    def scored(self, precision: Array, gradient: Array, freedom: Array) -> Array:
        """Fisher scoring (H, R): the exact gradient, over the information at evenly spaced sites."""
        nudge = 0.01
        shares, counts = self.spectrum(self.lengthscale)
        slopes = np.log(self.spectrum(self.lengthscale * np.exp(nudge))[0] / shares) / nudge
        slopes *= self.learns_lengthscale
        strength = shares * self.variance * precision
        determined = strength / (1 + strength)
        # Components that mimic each other are less determined than their own precisions suggest.
        shortfall = np.clip(freedom / (counts @ determined + 1e-300), 1e-3, 2.0)
        weights = 0.5 * shortfall * counts[:, None] * determined**2
        ridge = 0.2 * np.minimum(np.abs(freedom), 1) + 1e-4
        variance_part, cross, length_part = (weights * slopes ** np.arange(3)[:, None, None]).sum(axis=1)
        variance_part, length_part = variance_part + ridge, length_part + ridge
        by_variance, by_length = gradient * [[True], [self.learns_lengthscale]]

        length_step = (variance_part * by_length - cross * by_variance) / (
            variance_part * length_part - cross**2
        )
        shortest, longest = np.log(np.divide.outer(self.lengthscale_range(), self.lengthscale))
        length_step = length_step.clip(np.maximum(shortest, -TRUST[1]), np.minimum(longest, TRUST[1]))
        length_step *= self.learns_lengthscale
        variance_step = (by_variance - cross * length_step) / variance_part
        # Scoring is for the variance itself, not its logarithm: long steps are drawn in.
        variance_step = np.arcsinh(variance_step)
        step = np.stack([variance_step, length_step])
        return step / np.maximum(np.abs(step[0]) / TRUST[0], 1)


class Prior(Covariance):
    @abstractmethod
    def posterior(self, sites: Sites) -> Smoothed: ...

    @abstractmethod
    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        """The posterior E[u] and packed E[uuᵀ] at any ascending, distinct coordinates."""

    @abstractmethod
    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        """Joint posterior draws there, (n_draws, len(coordinates), R)."""

    def wave(self, number: int, rng: np.random.Generator) -> Array:
        """(S,) the start of a component: smoother the lower its number, with mean square near 1."""
        quantiles = (np.arange(len(self.coordinates)) + 0.5) / len(self.coordinates)
        return np.sqrt(2) * np.cos(np.pi * number * quantiles)

    def scoring_step(self, sites: Sites, smoothed: Smoothed) -> Array:
        return self.scored(packed.diagonal(sites.precision.sum(axis=0)), smoothed.gradient, smoothed.freedom)
