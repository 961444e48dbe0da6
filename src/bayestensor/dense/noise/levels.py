"""Noise levels of groups of cells, as a random effect: each group's precision is drawn from one Gamma."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln, ndtri

from bayestensor.dense.noise.model import NO_NOISE
from bayestensor.foundations.typing import Array

# From levels that span many decades, to levels whose standard deviations differ by 3%.
_SHAPES = np.geomspace(1 / 16, 256, 13)[:, None]
_MOST_GROUPS = 1024
_HARMLESS = (ndtri(0.95) / ndtri([0.975, 0.925])) ** 2
_NEWTON_STEPS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


class Levels(NamedTuple):
    """The posterior of each group's precision, Gamma(`shapes`, `rates`), under the best prior."""

    shapes: Array
    rates: Array
    variances: Array
    """1/⟨τ⟩. A group without cells has the mean of the others."""
    is_seen: Array
    """Whether each group has residuals beyond rounding."""
    gain: float
    """The log evidence over that of one level for all, less what the prior's shape costs (BIC)."""
    divergence: float
    """What the ELBO loses beside a likelihood that takes `variances` as known."""


def group_levels(squares: Array, counts: Array) -> Levels | None:
    """From each group's sum of squares and degrees of freedom. None unless the data shows them to differ."""
    seen = (counts > 0) & (squares > NO_NOISE * squares.max())
    halves, sums = counts[seen] / 2, squares[seen] / 2
    if len(sums) < 2:
        return None
    total, price = halves.sum(), math.log(2 * halves.sum() + 1)
    pooled = total * (1 + math.log(sums.sum() / total))
    # No prior gains more than Bartlett's statistic does over chance, nor much more than half its z squared.
    chance = halves @ (np.log(halves) - digamma(halves)) - 1 / 2
    excess = pooled - total - halves @ np.log(sums / halves) - chance
    if excess < max(price, math.sqrt(len(sums) * price / 2)):
        return None
    shape, rate = _best_prior(sums, halves)
    normaliser = len(sums) * (shape * math.log(rate) - math.lgamma(shape))
    evidence = normaliser + np.sum(gammaln(shape + halves) - (shape + halves) * np.log(rate + sums))
    gain = evidence + pooled - price
    if gain <= 0:
        return None
    shapes, rates = shape + counts * seen / 2, rate + squares * seen / 2
    variances = rates / shapes
    known = variances[seen]
    variances[~seen] = known.mean()
    return Levels(
        shapes,
        rates,
        variances,
        seen,
        float(gain),
        float(-halves @ np.log(known) - np.sum(sums / known) - evidence),
    )


def is_harmless(ratios: Array) -> bool:
    """Whether 90% intervals cover 85% to 95% where the variance is these multiples of what they assume."""
    return bool(_HARMLESS[0] <= ratios.min() and ratios.max() <= _HARMLESS[1])


def differ_notably(squares: Array, counts: Array) -> bool:
    variance, seen = squares.sum() / counts.sum(), counts > 0
    if not variance or is_harmless(squares[seen] / (variance * counts[seen])):
        return False
    levels = group_levels(squares, counts)
    return levels is not None and not is_harmless(levels.variances / variance)


def spread_out(count: int, size: int) -> Array:
    """`count` positions below `size`, evenly spread, and in step with no axis of an array."""
    return (np.arange(count) * _GOLDEN % 1 * size).astype(np.intp)


def _best_prior(sums: Array, halves: Array) -> tuple[float, float]:
    """The shape and rate with the highest evidence. That is concave in the log of the rate."""
    if len(sums) > _MOST_GROUPS:
        chosen = spread_out(_MOST_GROUPS, len(sums))
        sums, halves = sums[chosen], halves[chosen]
    typical = np.mean(np.log(sums) - digamma(np.maximum(halves, 0.5)))
    log_rates = typical + np.log(_SHAPES)
    for _ in range(_NEWTON_STEPS):
        shares = 1 / (1 + sums * np.exp(-log_rates))
        pulls = (_SHAPES + halves) * shares
        slopes = _SHAPES - pulls.mean(axis=1, keepdims=True)
        log_rates += (slopes / np.mean(pulls * (1 - shares) + 1e-12, axis=1, keepdims=True)).clip(-3, 3)
    terms = gammaln(_SHAPES + halves) - (_SHAPES + halves) * np.log(np.exp(log_rates) + sums)
    best = np.argmax(terms.mean(axis=1, keepdims=True) + _SHAPES * log_rates - gammaln(_SHAPES))
    return float(_SHAPES[best, 0]), math.exp(log_rates[best, 0])
