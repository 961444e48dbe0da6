"""Concentrations from scores: Bayesian model averaging over which components an analyte follows.

Each model is a linear regression on a few components, with or without an intercept, whose residual variance
has a constant part and one that grows with the concentration or its square. Zellner's prior, with its scale
set by the data, makes a single component win unless the standards clearly need more.

The slopes are those of plain least squares. Real responses bend, and weights would then fit the lowest
standards at the cost of all the others.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from bayestensor.foundations.typing import Array

# The growing part of the variance over the constant one, at a typical concentration; and its power.
_GROWTHS = [(0.0, 0), *itertools.product((1.0, 4.0, 16.0, 64.0), (1, 2))]
# Student's t has no variance with few standards, so a normal that agrees at this quantile stands in.
_MATCHED_QUANTILE = 0.95


class _Scores(NamedTuple):
    design: Array
    """The scores, and a last column for the intercept."""
    variances: Array

    @classmethod
    def of(cls, scores: Array, variances: Array) -> _Scores:
        column = (0, 0), (0, 1)
        return cls(np.pad(scores, column, constant_values=1), np.pad(variances, column))

    def select(self, columns: list[int]) -> _Scores:
        return _Scores(self.design[:, columns], self.variances[:, columns])


class _Regression(NamedTuple):
    log_evidence: float
    mean: Array
    variance: Array


def calibrated(
    known: Array, scores: Array, variances: Array, new_scores: Array, new_variances: Array
) -> tuple[Array, Array]:
    """The mean and standard deviation of one analyte's concentration in the new slices.

    `known` is `(fitted,)` with NaN where it is not; the scores and their variances are `(slices, rank)`.
    """
    rows = ~np.isnan(known)
    unit = np.abs(known[rows]).max()
    targets, rank = known[rows] / unit, scores.shape[1]
    standards, new = _Scores.of(scores[rows], variances[rows]), _Scores.of(new_scores, new_variances)
    fits, log_priors = [], []
    for components in _subsets(standards.design, targets):
        for columns in (components, [*components, rank]):
            if len(columns) < len(targets):
                parts = standards.select(columns), targets, new.select(columns)
                fits += [_regression(*parts, *growth) for growth in _GROWTHS]
                log_priors += [-math.log(math.comb(rank, len(components)))] * len(_GROWTHS)
    evidences, means, spreads = map(np.array, zip(*fits, strict=True))
    weights = softmax(evidences + log_priors)
    mean = weights @ means
    return mean * unit, np.sqrt(weights @ (spreads + (means - mean) ** 2)) * unit


def _subsets(design: Array, targets: Array) -> Iterator[list[int]]:
    """Every step that forward selection considers."""
    chosen, left = list[int](), list(range(design.shape[1] - 1))
    while left and len(chosen) + 1 < len(targets):
        subsets = [[*chosen, column] for column in left]
        yield from subsets
        fitted = (design[:, each] @ np.linalg.lstsq(design[:, each], targets)[0] for each in subsets)
        chosen.append(left.pop(int(np.argmin([np.linalg.norm(targets - values) for values in fitted]))))


def _regression(standards: _Scores, targets: Array, new: _Scores, growth: float, power: int) -> _Regression:
    design, new_design = standards.design, new.design
    count, size = design.shape
    inverse = np.linalg.pinv(design)
    slopes, typical = inverse @ targets, np.sqrt(np.mean(targets**2))
    relative, new_relative = (
        1 + growth * np.abs(each @ slopes / typical) ** power for each in (design, new_design)
    )
    noise = np.sum((targets - design @ slopes) ** 2 / relative) / (count - size) + 1e-30
    signal = max(np.sum(targets**2 / relative) / size, noise)
    log_evidence = -((count - size) * math.log(noise) + size * math.log(signal) + np.log(relative).sum()) / 2
    widening = (stdtrit(count - size, _MATCHED_QUANTILE) / ndtri(_MATCHED_QUANTILE)) ** 2
    influences = np.square(new_design @ inverse)
    variance = widening * noise * (new_relative + influences @ relative)
    # A few standards may happen to lie on a line, and a new slice may be worse than any of them.
    propagated = (new.variances + influences @ standards.variances) @ slopes**2
    return _Regression(log_evidence, new_design @ slopes, np.maximum(variance, propagated))
