"""The noise: Gaussian with a Gamma precision τ, and for tables, two things more.

A learned share of readings are *wild*, with eight times the variance. That is enough to keep a factor from
bending to one reading, yet a real excursion still counts. The precision may also vary along one mode, as
τ exp(g) with g a latent function.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import special

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.inference.factor import Factor
from bayestensor.entry.inference.moments import Moments
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

_PRIOR_SHAPE = 1e-3
# Sums of squares cancel, so a noise variance below this share of the target's variance cannot be resolved.
_FLOOR = 1e-8
_WILD_PRECISION = 0.125
_TRIAL_WILD_SHARE = 0.1
_HALVINGS = 6


@dataclass(frozen=True)
class Noise:
    count: float
    """The number of readings."""
    precision: float
    bound: float = -np.inf
    """The expected log likelihood, less the noise model's divergence from its prior."""
    wild_share: float = 0.0
    mode: int | None = None
    profile: Factor | None = None
    """g, along `mode`."""
    may_be_wild: bool = True

    @property
    def is_plain(self) -> bool:
        return self.wild_share == 0 and self.profile is None

    @property
    def variance(self) -> float:
        """Over tame and wild readings."""
        return (1 + self.wild_share * (1 / _WILD_PRECISION - 1)) / self.precision

    @property
    def relative_precision(self) -> Array | None:
        """E[exp(g)] at each site."""
        return None if self.profile is None else _mean_exponential(self.profile)

    def updated(self, squares: float) -> Self:
        """Given the expected sum of squared residuals, each weighted by its relative precision."""
        prior_rate = 0.5 * _FLOOR * self.count
        shape, rate = _PRIOR_SHAPE + 0.5 * self.count, prior_rate + 0.5 * max(squares, 0)
        # At its optimum, the bound on τ is the ratio of the two Gamma normalisers.
        bound = special.gammaln(shape) - shape * np.log(rate) - 0.5 * self.count * np.log(2 * np.pi)
        bound -= special.gammaln(_PRIOR_SHAPE) - _PRIOR_SHAPE * np.log(prior_rate)
        return replace(self, precision=float(shape / rate), bound=float(bound))


def reweighed(noise: Noise, table: Table, moments: Moments) -> tuple[Noise, Table]:
    """Update each reading's chance of being wild, then the rest. Wildness must raise the bound to stand."""
    share = noise.wild_share or _TRIAL_WILD_SHARE
    # On trial, the precision of the tame readings is that which keeps the variance.
    precision = noise.precision * replace(noise, wild_share=share).variance / noise.variance
    weighed, (sums,) = table.revised(partial(_weigh, moments, precision, share), noise.mode)
    counts, squares, trusted_squares, wild, entropy = sums.T

    relative = np.ones(1) if noise.profile is None else _mean_exponential(noise.profile)
    share = min(wild.sum() / noise.count, 0.5)
    mixing = special.xlogy(wild.sum(), share * np.sqrt(_WILD_PRECISION)) + entropy.sum()
    mixing += (noise.count - wild.sum()) * np.log1p(-share)
    gain = noise.updated(trusted_squares @ relative).bound + mixing - noise.updated(squares @ relative).bound
    if noise.may_be_wild and gain > 0:
        table, squares = weighed, trusted_squares
    else:
        table, share, mixing = weighed.revised(_trust_all)[0], 0.0, 0.0

    profile = noise.profile
    if profile is not None:
        profile = _updated_profile(profile, counts, noise.updated(squares @ relative).precision * squares)
        relative = _mean_exponential(profile)
        mixing += 0.5 * counts @ profile.mean[:, 0] - profile.divergence
    noise = noise.updated(squares @ relative)
    return replace(noise, bound=float(noise.bound + mixing), wild_share=float(share), profile=profile), table


def _weigh(moments: Moments, precision: float, share: float, block: Observed) -> tuple[Observed, Sums]:
    mean, variance = moments.signal(block)
    squares, seen = (block.target - mean) ** 2 + variance, block.seen
    log_odds = 0.5 * (1 - _WILD_PRECISION) * precision * moments.precisions(block) * squares
    log_odds += np.log(share / (1 - share) * np.sqrt(_WILD_PRECISION))
    odds_against = np.exp(-log_odds)
    wild = 1 / (1 + odds_against)
    weight = seen * (1 - (1 - _WILD_PRECISION) * wild)
    entropy = np.log1p(odds_against) + (1 - wild) * log_odds
    terms = [seen, seen * squares, weight * squares, seen * wild, seen * entropy]
    if moments.noise_mode is None:
        sums = np.array([[term.sum() for term in terms]])
    else:
        sums = np.stack([np.bincount(block.index[moments.noise_mode], term) for term in terms], axis=1)
    return replace(block, weight=weight), (sums,)


def _trust_all(block: Observed) -> tuple[Observed, Sums]:
    return block.holding_out(block.held_out), ()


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
