"""White noise: one precision τ, or τ exp(g) with g a latent function of one mode."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.inference.factor import Factor, start
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.priors import Prior
from bayestensor.entry.priors.structural import StructuralPrior
from bayestensor.foundations.probability.distributions import Gamma, noise_update
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.typing import Array

_PRIOR_SHAPE = 1e-3
# Sums of squares cancel, so a noise variance below this share of the target's variance cannot be resolved.
_FLOOR = 1e-8
_HALVINGS = 6


@dataclass(frozen=True)
class Noise:
    count: float
    """The number of readings."""
    precision: float
    bound: float = -np.inf
    """The expected log likelihood, less the noise model's divergence from its prior."""
    mode: int | None = None
    profile: Factor | None = None
    """g, along `mode`."""

    @property
    def variance(self) -> float:
        return 1 / self.precision

    @property
    def relative_precision(self) -> Array | None:
        """E[exp(g)] at each site."""
        return None if self.profile is None else _mean_exponential(self.profile)

    @property
    def precision_by_site(self) -> tuple[int, Array] | None:
        """Where the noise varies: its mode, and `relative_precision`."""
        relative = self.relative_precision
        return None if self.mode is None or relative is None else (self.mode, relative)

    def updated(self, squares: float) -> Self:
        """Given the expected sum of squared residuals, each weighted by its relative precision."""
        prior = Gamma(_PRIOR_SHAPE, 0.5 * _FLOOR * self.count)
        variance, bound = noise_update(self.count, max(squares, 0), prior)
        return replace(self, precision=float(1 / variance), bound=float(bound))

    def on(self, table: Table, moments: Moments | None) -> tuple[Self, Table]:
        return replace(self, count=table.n_seen()), self._weighed(table)

    def after_sweep(self, entries: Any, moments: Moments, squares: float) -> tuple[Self, Any]:
        if isinstance(entries, Table) and entries.has_excess:
            return self._after_sweep_with_excess(entries, moments)
        if self.mode is None or self.profile is None:
            return self.updated(squares), entries
        counts, by_site = entries.total(partial(_squares_by_site, moments, self.mode), self.mode)[0].T
        return self._with_profile(counts, by_site), entries

    def _with_profile(self, counts: Array, by_site: Array) -> Self:
        assert self.profile is not None
        squares = float(by_site @ _mean_exponential(self.profile))
        profile = _updated_profile(self.profile, counts, self.updated(squares).precision * by_site)
        noise = self.updated(float(by_site @ _mean_exponential(profile)))
        bound = noise.bound + 0.5 * counts @ profile.mean[:, 0] - profile.divergence
        return replace(noise, bound=float(bound), profile=profile)

    def _after_sweep_with_excess(self, table: Table, moments: Moments) -> tuple[Self, Table]:
        """An entry speaks of the noise by its share of information, which takes the place of its count."""
        counts, squares, bounds = table.total(partial(_excess_sums, moments), self.mode)[0].T
        noise = replace(self, count=counts.sum())
        noise = noise.updated(squares.sum()) if self.profile is None else noise._with_profile(counts, squares)
        bound = bounds.sum() - (0 if self.profile is None else self.profile.divergence)
        noise = replace(noise, count=self.count, bound=float(bound))
        return noise, noise._weighed(table)

    def _weighed(self, table: Table) -> Table:
        if not table.has_excess:
            return table
        return table.changed(partial(_weighed, self.precision, self.mode, self.relative_precision))

    def varying(self, mode: int, prior: Prior) -> Self:
        """With a log precision along the mode that starts near zero."""
        prior = (prior.matern if isinstance(prior, StructuralPrior) else prior).of_components(
            np.zeros(1, int)
        )
        prior = replace(
            prior, variance=np.array([0.25]), lengthscale=prior.lengthscale / 10, learns_lengthscale=True
        ).moved(np.zeros((len(prior.hyperparameters), 1)))
        zeros = np.zeros((len(prior.coordinates), 1))
        return replace(self, mode=mode, profile=start(prior, zeros, zeros).updated(Sites(zeros + 1, zeros)))


def _weighed(precision: float, mode: int | None, relative: Array | None, block: Observed) -> Observed:
    assert block.excess is not None
    own = (
        precision
        * block.own_weight
        * (1 if mode is None or relative is None else block.at_entries(relative, mode))
    )
    return replace(block, weight=block.seen / (1 + own * block.excess.variance))


def _excess_sums(moments: Moments, block: Observed) -> Sums:
    (mean, variance), seen = moments.signal(block), block.seen
    information = np.divide(block.weight, seen, out=np.ones(len(seen)), where=seen > 0)
    squares = block.weight * ((block.working - mean) ** 2 + variance)
    precision = moments.noise_precision * moments.precisions(block)
    bounds = 0.5 * (seen * np.log(precision * information / (2 * np.pi)) - precision * squares)
    terms = [block.weight, information * squares, bounds]
    at = np.zeros(len(seen), int) if moments.noise_mode is None else block.index[moments.noise_mode]
    return (np.stack([np.bincount(at, term) for term in terms], axis=1),)


def _squares_by_site(moments: Moments, mode: int, block: Observed) -> Sums:
    mean, variance = moments.signal(block)
    terms = [block.weight, block.weight * ((block.working - mean) ** 2 + variance)]
    return (np.stack([np.bincount(block.index[mode], term) for term in terms], axis=1),)


def _mean_exponential(profile: Factor) -> Array:
    return np.exp(profile.mean + 0.5 * (profile.second - profile.mean**2))[:, 0]


def _updated_profile(profile: Factor, counts: Array, squares: Array) -> Factor:
    """A Newton step on Σ (count g − squares exp g) / 2, as Gaussian sites, halved until the bound rises."""

    def bound(candidate: Factor) -> float:
        fit = counts @ candidate.mean[:, 0] - squares @ _mean_exponential(candidate)
        return float(0.5 * fit - candidate.divergence)

    curvature = 0.5 * squares * _mean_exponential(profile)
    shift = 0.5 * counts + curvature * (profile.mean[:, 0] - 1)
    sites, before = Sites(curvature[:, None], shift[:, None]), bound(profile)
    for _ in range(_HALVINGS):
        with np.errstate(over="ignore", invalid="ignore"):
            candidate = profile.updated(sites)
            if bound(candidate) >= before:
                return candidate
        profile = replace(profile, step=0 * profile.step)
        sites = Sites(*((new + old) / 2 for new, old in zip(sites, profile.sites, strict=True)))
    return profile
