"""A Matérn process plus a trend and cycles, which carry a function on beyond its data."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from bayestensor.entry.priors.base import VARIANCE_RANGE, Covariance
from bayestensor.entry.priors.chains import MaternPrior, with_empty_sites
from bayestensor.foundations import packed
from bayestensor.foundations.processes.smoother import Sites, Smoothed
from bayestensor.foundations.processes.structural import smoother
from bayestensor.foundations.processes.structural.processes import IntegratedWalks, Processes, Stationary
from bayestensor.foundations.typing import Array

# A shrinking term leaves a component once it has fewer degrees of freedom there. That saves its states.
_SPENT = 0.25
_STEP_TO_ZERO = -100.0
# In spans. A trend goes on to here, and no further, so that its variance stays within what a filter can undo.
_FARTHEST = 1e4
_BAND_EDGES = np.concatenate([[0], np.geomspace(1, 2**14, 15)])


@dataclass(frozen=True, eq=False)
class Term(Covariance):
    """A part of the sum. A component in which its variance is zero does not have it."""

    @abstractmethod
    def processes(self) -> Processes: ...

    def moved(self, log_change: Array) -> Self:
        moved = super().moved(log_change)
        return replace(moved, variance=np.where(moved.variance > VARIANCE_RANGE[0], moved.variance, 0))

    def step(self, gradient: Array, freedom: Array) -> Array:
        # To one term the others are noise, so its precision is whichever gives the freedom that it has.
        shares, counts = self.spectrum(self.lengthscale)
        strengths = np.geomspace(1e-2, 1e18, 81)[:, None, None]
        reached = counts @ (strengths * shares / (1 + strengths * shares))
        strength = strengths[np.abs(reached - freedom).argmin(axis=0), 0, 0]
        step = self.scored(strength / self.variance.clip(VARIANCE_RANGE[0]), gradient, freedom)
        step[0, (freedom < _SPENT) & (gradient[0] < 0)] = _STEP_TO_ZERO
        return step * (self.variance > 0)


class TrendTerm(Term):
    """An integrated random walk: `variance` is its slope's, which changes by as much over `lengthscale`."""

    @classmethod
    def started(cls, coordinates: Array) -> Self:
        return cls(coordinates, np.array([4.0]), np.array([10.0]))

    def processes(self) -> Processes:
        own = np.flatnonzero(self.variance)
        return IntegratedWalks(own, self.variance[own], self.lengthscale[own], 0.0, 0.0)

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        waves = np.pi * (_BAND_EDGES[1:] + _BAND_EDGES[:-1] + 2) / 2
        line = 1 / 12 + 1 / (30 * lengthscale)
        return np.vstack([line, 1 / np.outer(waves**4, lengthscale)]), np.append(1, np.diff(_BAND_EDGES))

    def lengthscale_range(self) -> tuple[float, float]:
        return 0.1, 1e6


@dataclass(frozen=True, eq=False)
class CycleTerm(Term):
    """Harmonics of a period, each a damped rotation: its amplitude and phase drift over `lengthscale`."""

    period: float = 1.0
    harmonics: int = 1

    @classmethod
    def started(cls, coordinates: Array, period: float, harmonics: int) -> Self:
        return cls(coordinates, np.array([0.3]), np.array([30 * max(period, 1.0)]), True, period, harmonics)

    def processes(self) -> Processes:
        own, number, quarter = (
            axis.ravel() for axis in np.meshgrid(np.flatnonzero(self.variance), range(self.harmonics), [0, 1])
        )
        variance = self.variance[own] * harmonic_shares(self.harmonics)[number]
        frequency = 2 * np.pi * (number + 1) / self.period
        return Stationary(own, variance, self.lengthscale[own], frequency, np.pi / 2 * quarter)

    def spectrum(self, lengthscale: Array) -> tuple[Array, Array]:
        # Each harmonic's two coefficients have the spectrum of a Matérn-1/2 process.
        edges = np.append(0, _BAND_EDGES + 0.5)[:, None]
        beyond = np.arctan2(1 / lengthscale, np.pi * edges) / (np.pi / 2)
        beyond[0], counts = 1, np.append(1, np.diff(_BAND_EDGES))
        shares = -np.diff(beyond, axis=0) / counts[:, None] + np.finfo(float).tiny
        return np.kron(harmonic_shares(self.harmonics)[:, None], shares), np.tile(2 * counts, self.harmonics)

    def lengthscale_range(self) -> tuple[float, float]:
        """Quicker drift would be no cycle, but noise."""
        return self.period, 1e6 * max(self.period, 1.0)


def harmonic_shares(harmonics: int) -> Array:
    """They fall off like the spectrum of a rough function."""
    shares = np.arange(1.0, harmonics + 1) ** -2
    return shares / shares.sum()


@dataclass(frozen=True, eq=False)
class StructuralPrior(MaternPrior):
    """Steps and gradients have two rows for the Matérn process, then two for each term."""

    terms: tuple[Term, ...] = ()
    most_carriers: float = np.inf
    """So many components may have a term. Its states cost time, and one component serves all who share it."""
    has_matern: bool = True

    @classmethod
    def of(cls, matern: MaternPrior, terms: Sequence[Term], most_carriers: float = np.inf) -> Self:
        return cls(**_matern_fields(matern), terms=tuple(terms), most_carriers=most_carriers)

    @property
    def matern(self) -> MaternPrior:
        return MaternPrior(**_matern_fields(self))

    @property
    def hyperparameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return MaternPrior.hyperparameters * (1 + len(self.terms))

    @property
    def cycles(self) -> list[CycleTerm]:
        return [term for term in self.terms if isinstance(term, CycleTerm)]

    def posterior(self, sites: Sites) -> Smoothed:
        batches, width = self._batches(), len(self.variance)
        mean, second, log_normaliser, scores = smoother.smooth(batches, self._times(self.coordinates), sites)
        scored = np.array(
            [
                [np.bincount(batch.component, row, width) for row in rows]
                for batch, rows in zip(batches[1:], scores[1:], strict=True)
            ]
        )
        gradient, freedom = np.concatenate(scored[:, :2]), scored[:, 2]
        return Smoothed(mean, second, log_normaliser, gradient, freedom.sum(axis=0), list(freedom))

    def moments_at(self, sites: Sites, coordinates: Array) -> tuple[Array, Array]:
        near, at = np.unique(coordinates.clip(-_FARTHEST, _FARTHEST), return_inverse=True)
        merged, padded, wanted = with_empty_sites(self.coordinates, sites, near)
        smoothed = smoother.smooth(self._batches(), self._times(merged), padded)
        return smoothed.mean[wanted[at]], smoothed.second[wanted[at]]

    def sample_at(self, sites: Sites, coordinates: Array, n_draws: int, rng: np.random.Generator) -> Array:
        near, at = np.unique(coordinates.clip(-_FARTHEST, _FARTHEST), return_inverse=True)
        merged, padded, wanted = with_empty_sites(self.coordinates, sites, near)
        return smoother.sample(self._batches(), self._times(merged), padded, wanted, n_draws, rng)[:, at]

    def moved(self, log_change: Array) -> Self:
        changes = log_change[2:].reshape(-1, 2, len(self.variance))
        terms = tuple(term.moved(change) for term, change in zip(self.terms, changes, strict=True))
        return replace(super().moved(log_change), terms=terms)

    def of_components(self, keep: Array) -> Self:
        terms = tuple(term.of_components(keep) for term in self.terms)
        return replace(super().of_components(keep), terms=terms)

    def widened(self, is_old: Array, variance: float) -> Self:
        terms = []
        for term in self.terms:
            wide = term.widened(is_old, variance)
            wide.variance[~is_old] *= (
                np.arange((~is_old).sum()) + (term.variance > 0).sum() < self.most_carriers
            )
            terms.append(wide)
        return replace(super().widened(is_old, variance), terms=tuple(terms))

    def scoring_step(self, sites: Sites, smoothed: Smoothed) -> Array:
        gradients, freedoms = np.split(smoothed.gradient, 1 + len(self.terms)), smoothed.freedom_by_term
        own = self.scored(packed.diagonal(sites.precision.sum(axis=0)), gradients[0], freedoms[0])
        return np.vstack([own, *map(Term.step, self.terms, gradients[1:], freedoms[1:], strict=True)])

    def _times(self, coordinates: Array) -> Array:
        return coordinates - self.coordinates[0]

    def _batches(self) -> list[Processes]:
        """The levels, the Matérn processes, and each term's."""
        each, ones = np.arange(len(self.variance)), np.ones(len(self.variance))
        own = each[: len(each) * self.has_matern]
        return [
            Stationary(each, ones, np.inf * ones, 0.0, 0.0),
            Stationary(own, self.variance[own], self.lengthscale[own], 0.0, 0.0, self.nu),
            *(term.processes() for term in self.terms),
        ]


def _matern_fields(prior: MaternPrior) -> dict[str, Any]:
    return {field.name: getattr(prior, field.name) for field in fields(MaternPrior)}
