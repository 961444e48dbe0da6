"""The mode along which the noise level clearly varies, if any."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from bayestensor.entry.likelihoods.propagation import Sample
from bayestensor.entry.priors import Prior, is_ordered
from bayestensor.entry.selection.terms.likelihood import WORTHWHILE
from bayestensor.foundations.probability.comparison import DECISIVE
from bayestensor.foundations.typing import Array

_GROUPS = 16
_WIDE = 0.25
_SHAPES = 2.0 ** np.arange(-1, 8)[:, None]


def varying_mode(sample: Sample, priors: Sequence[Prior], is_white: bool) -> int | None:
    """By the evidence that leave-one-out errors have a Gamma precision for each group of a mode's sites.

    Heavy tails make each error say less about a variance. Under white noise a profile takes up those tails
    too, so there its gain counts in full; under a field they may be the field's.
    """
    total = sample.variance + sample.noise + sample.of_site
    # The sites of wide intervals say little of the noise.
    if len(total) < 2 * _GROUPS or np.mean(sample.of_site / total) > _WIDE:
        return None
    squares = (sample.target - sample.mean) ** 2 / total + np.finfo(float).tiny
    squares /= squares.mean()
    gains, dispersion = [], max(float(squares.var()) / 2, 1.0)
    for prior, sites in zip(priors, sample.sites.T, strict=False):
        groups = sites.astype(int) * _GROUPS // len(prior.coordinates) if is_ordered(prior) else sites
        gains.append(_gain(np.unique(groups, return_inverse=True)[1], squares, dispersion))
    best = int(np.argmax(gains))
    worthwhile = WORTHWHILE * len(total) / (dispersion if is_white else 1)
    return best if gains[best] > max(DECISIVE + np.log(len(gains)), worthwhile) else None


def _gain(groups: Array, squares: Array, dispersion: float) -> float:
    counts, sums = (np.bincount(groups, term) / (2 * dispersion) for term in (None, squares))
    evidence = special.gammaln(_SHAPES + counts) - special.gammaln(_SHAPES) + _SHAPES * np.log(_SHAPES)
    evidence -= (_SHAPES + counts) * np.log(_SHAPES + sums)
    return float(evidence.sum(axis=1).max() + sums.sum())
