"""Gaussian noise with a Gamma precision τ, optionally times exp(g), g a latent function along one mode."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from bayestensor.entry import factor as factors
from bayestensor.entry.core import Core
from bayestensor.entry.factor import Factor
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

_PRIOR_SHAPE = 1e-3
# Sums of squares cancel, so a noise variance below this share of the target's variance cannot be resolved.
_FLOOR = 1e-8
_HALVINGS = 6


@dataclass(frozen=True)
class Noise:
    count: float
    """The total weight of the entries. Their target has mean 0."""
    target_squares: float
    precision: float
    bound: float = -np.inf
    """The expected log likelihood, less the noise model's divergence from its prior."""
    mode: int | None = None
    profile: Factor | None = None
    """g, where the noise varies."""

    @property
    def relative_precision(self) -> Array:
        """E[exp(g)] at each site."""
        return np.ones(1) if self.profile is None else _mean_exponential(self.profile)

    def squares_around(self, core: Core) -> float:
        """Σ E[(y − intercept)²]."""
        return self.target_squares + self.count * (core.intercept**2 + core.intercept_variance)

    def updated(self, squares: float) -> Self:
        """Given the expected sum of squared residuals."""
        prior_rate = 0.5 * _FLOOR * self.count
        shape, rate = _PRIOR_SHAPE + 0.5 * self.count, prior_rate + 0.5 * max(squares, 0)
        # At its optimum, the bound on τ is the ratio of the two Gamma normalisers.
        bound = special.gammaln(shape) - shape * np.log(rate) - 0.5 * self.count * np.log(2 * np.pi)
        bound -= special.gammaln(_PRIOR_SHAPE) - _PRIOR_SHAPE * np.log(prior_rate)
        return replace(self, precision=float(shape / rate), bound=float(bound))

    def updated_by_site(self, counts: Array, squares: Array) -> Self:
        """Given each site's weight and expected sum of squared residuals."""
        assert self.profile is not None
        profile = _updated_profile(self.profile, counts, self.precision * (squares + _FLOOR * counts))
        overall = self.updated(float((squares + _FLOOR * counts) @ _mean_exponential(profile)))
        bound = overall.bound + 0.5 * counts @ profile.mean[:, 0] - profile.divergence
        return replace(overall, profile=profile, bound=float(bound))


def _mean_exponential(profile: Factor) -> Array:
    return np.exp(profile.mean + 0.5 * (profile.second - profile.mean**2))[:, 0]


def _updated_profile(profile: Factor, counts: Array, squares: Array) -> Factor:
    """A Newton step on Σ (count g − squares exp g) / 2, as Gaussian sites, halved until the bound rises."""

    def bound(candidate: Factor) -> float:
        return float(0.5 * (counts @ candidate.mean[:, 0] - squares @ _mean_exponential(candidate))) - (
            candidate.divergence
        )

    pressure = 0.5 * squares * _mean_exponential(profile)
    # Far from the answer Newton's step is too long; this curvature makes it log(count / squares) there.
    excess = np.log(0.5 * counts / pressure)
    curvature = (
        np.maximum(pressure * special.exprel(excess), pressure)
        if not np.isfinite(profile.divergence)
        else pressure
    )
    shift = 0.5 * counts - pressure + curvature * profile.mean[:, 0]
    sites, floor = Sites(curvature[:, None], shift[:, None]), bound(profile)
    for _ in range(_HALVINGS):
        candidate = factors.updated(profile, sites)
        if bound(candidate) >= floor:
            return candidate
        profile = replace(profile, step=0 * profile.step)
        sites = Sites(*((new + old) / 2 for new, old in zip(sites, profile.sites, strict=True)))
    return profile
