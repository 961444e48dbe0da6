"""Noise levels of groups of cells, as a random effect: each group's precision is drawn from one Gamma."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from bayestensor.foundations.typing import Array

# From levels that span many decades, to levels whose standard deviations differ by 3%.
_SHAPES = np.geomspace(1 / 16, 256, 13)[:, None]
_MOST_GROUPS = 1024
_NEWTON_STEPS = 8
_GOLDEN = (math.sqrt(5) - 1) / 2


class Levels(NamedTuple):
    """The posterior of each group's precision, Gamma(`shapes`, `rates`), under the best prior."""

    shapes: Array
    rates: Array
    variances: Array
    """1/⟨τ⟩. A group without cells has the mean of the others."""
    gain: float
    """The log evidence over that of one level for all, less what the prior's shape costs (BIC)."""
    divergence: float
    """What the ELBO loses beside a likelihood that takes `variances` as known."""


def group_levels(squares: Array, counts: Array) -> Levels | None:
    """From each group's sum of squares and degrees of freedom. None unless the data shows them to differ."""
    seen = (counts > 0) & (squares > 0)
    halves, sums = counts[seen] / 2, squares[seen] / 2
    if len(sums) < 2:
        return None
    shape, rate = _best_prior(sums, halves)
    normaliser = len(sums) * (shape * math.log(rate) - math.lgamma(shape))
    evidence = normaliser + np.sum(gammaln(shape + halves) - (shape + halves) * np.log(rate + sums))
    total = halves.sum()
    gain = evidence + total * (1 + math.log(sums.sum() / total)) - math.log(2 * total + 1)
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
        float(gain),
        float(-halves @ np.log(known) - np.sum(sums / known) - evidence),
    )


def _best_prior(sums: Array, halves: Array) -> tuple[float, float]:
    """The shape and rate with the highest evidence. That is concave in the log of the rate."""
    if len(sums) > _MOST_GROUPS:  # An even spread over the groups, in step with no axis.
        chosen = (np.arange(_MOST_GROUPS) * _GOLDEN % 1 * len(sums)).astype(np.intp)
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
