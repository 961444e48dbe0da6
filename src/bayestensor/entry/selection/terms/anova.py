"""A sparse functional analysis of variance: which modes, and which pairs of them, some values depend on.

A term gives a random effect to each band of one mode, or of two. Terms are backfitted, and each stays while
its Bayes factor beats the odds against it, which are the number of such terms.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayestensor.foundations.typing import Array

Term = tuple[int, ...]
"""One mode, or two."""

# A pair has so many bands along each mode. One mode is tried at this many, at its square, and so on.
_BANDS = 4
# The prior of an effect's variance over the noise's: these values, all equally likely.
_RATIOS = 4.0 ** np.arange(-5, 4)
_MOST_ROUNDS = 6


class Bands:
    """Runs of sites that hold about equally many rows."""

    def __init__(self, sites: Array) -> None:
        self.nested = [_nested(along) for along in sites]
        self._indicators = np.hstack([np.eye(_BANDS, dtype=np.float32)[each[0]] for each in self.nested])
        self._counts = self._by_pair(self._indicators)

    def of(self, term: Term) -> list[Array]:
        """Each row's band, for each resolution."""
        first, *second = (self.nested[mode] for mode in term)
        return [first[0] * _BANDS + second[0][0]] if second else first

    def pair_evidence(self, values: Array) -> Array:
        """For the pairs in the order of `numpy.triu_indices`."""
        sums = self._by_pair(self._indicators * values[:, None].astype(np.float32))
        return special.logsumexp(_evidence(self._counts, sums, values), axis=0, b=1 / len(_RATIOS))

    def _by_pair(self, weighted: Array) -> Array:
        n_modes = len(self.nested)
        sums = (self._indicators.T @ weighted).reshape(n_modes, _BANDS, n_modes, _BANDS).swapaxes(1, 2)
        return sums[np.triu_indices(n_modes, 1)].reshape(-1, _BANDS**2).astype(float)


def _nested(sites: Array) -> list[Array]:
    _, at, counts = np.unique(sites, return_inverse=True, return_counts=True)
    quantiles = (counts.cumsum() - counts / 2) / len(sites)
    levels: list[Array] = []
    while (size := _BANDS ** (len(levels) + 1)) < len(counts) and (not levels or size < len(sites) / 2):
        levels.append((quantiles * size).astype(int)[at])
    return [*levels, at] if size >= len(counts) else levels


def backfitted(
    bands: Bands, values: Array, least: float = 0.0, has_pairs: bool = True
) -> tuple[Array, dict[Term, Array]]:
    """The residuals, and the effect on each row of the terms whose log odds pass `least`."""
    n_modes = len(bands.nested)
    singles, pairs = [(mode,) for mode in range(n_modes)], np.transpose(np.triu_indices(n_modes, 1))
    prices, residuals = {1: least + np.log(n_modes), 2: least + np.log(len(pairs))}, values - values.mean()
    effects: dict[Term, Array] = {}

    def refit(candidates: Sequence[Term]) -> None:
        nonlocal residuals
        for term in candidates:
            residuals = residuals + effects.pop(term, 0)
            evidence, effect = _random_effect(bands.of(term), residuals)
            if evidence > prices[len(term)]:
                effects[term], residuals = effect, residuals - effect

    if not np.ptp(values):
        return residuals, effects
    # The strongest goes first, or modes that merely move with it would claim its effect.
    singles.sort(key=lambda term: -_random_effect(bands.of(term), residuals)[0])
    for _ in range(_MOST_ROUNDS):
        before = set(effects)
        refit(list(dict.fromkeys([*effects, *singles])))
        if has_pairs:
            evidence = bands.pair_evidence(residuals)
            best = np.argsort(-evidence)[: min((evidence > prices[2]).sum(), n_modes)]
            refit(list(map(tuple, pairs[best].tolist())))
        if set(effects) == before:
            break
    return residuals, effects


def _random_effect(resolutions: list[Array], values: Array) -> tuple[float, Array]:
    """The log Bayes factor over all resolutions and ratios, and the effect under the best of them."""
    totals = [(np.bincount(band), np.bincount(band, values)) for band in resolutions]
    evidence = np.array([_evidence(counts, sums, values) for counts, sums in totals])
    level, ratio = np.unravel_index(evidence.argmax(), evidence.shape)
    (counts, sums), top = totals[level], evidence.max()
    effects = sums / (counts + 1 / _RATIOS[ratio])
    return top + np.log(np.exp(evidence - top).mean()), effects[resolutions[level]]


def _evidence(counts: Array, sums: Array, values: Array) -> Array:
    """(ratios, ...) against no effect, with the noise integrated out. Bands lie along the last axis."""
    ratios = _RATIOS.reshape(-1, *[1] * counts.ndim)
    spreads = 1 + ratios * counts
    explained = (ratios * sums**2 / spreads).sum(axis=-1) / (values @ values)
    return -0.5 * (np.log(spreads).sum(axis=-1) + len(values) * np.log1p(-explained))
