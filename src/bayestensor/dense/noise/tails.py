"""The shape of the noise at a given variance: Student's t as a mixture of normals, and outliers beyond it."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bayestensor.foundations.probability.mixtures import Mixture
from bayestensor.foundations.typing import Array

_DEGREES = (math.inf, 24.0, 14.0, 9.0, 6.0, 4.5, 3.5, 2.5)
# The mixture's variances. With the widest, the tails end: what lies beyond is an outlier.
_SCALES = 2.0 ** np.arange(-4, 8)
FALSE_ALARMS = 0.01
"""The chance that an array without outliers is said to have one."""
_STEP, _REACH, _SHIFTS = 0.025, 480, 200


class Tails(NamedTuple):
    degrees: float
    variance: float
    log_likelihood: float


@functools.cache
def components(degrees: float) -> tuple[Array, Array]:
    """The variances and weights of normals that mix to Student's t, scaled to a variance of one."""
    if math.isinf(degrees):
        return np.ones(1), np.ones(1)
    weights = np.exp(-degrees / 2 * (np.log(_SCALES) + 1 / _SCALES - 1))
    weights /= weights.sum()
    scales, weights = _SCALES[weights > 1e-12], weights[weights > 1e-12]
    return scales / (weights @ scales), weights / weights.sum()


def dispersion_of(degrees: float) -> float:
    """The variance of a squared residual, over that under a normal."""
    scales, weights = components(degrees)
    return float(3 * weights @ scales**2 - 1) / 2


def _standard(degrees: float) -> Mixture:
    scales, weights = components(degrees)
    return Mixture(np.zeros(1), np.sqrt(scales)[:, None], weights)


@functools.lru_cache(maxsize=64)
def outlier_limit(degrees: float, count: float) -> float:
    """In standard deviations: the residual that the noise hardly ever reaches in any of `count` cells."""
    tail = FALSE_ALARMS / (2 * max(count, 1))
    return -float(ndtri(tail) if math.isinf(degrees) else _standard(degrees).quantile(tail)[0])


def fitted_tails(squares: Array) -> Tails:
    """The likeliest shape and variance for squared residuals near one. A normal is preferred (BIC)."""
    logs = np.log(squares.clip(math.exp(-_STEP * _REACH), math.exp(_STEP * _REACH)))
    histogram = np.bincount(np.rint(logs / _STEP).astype(np.intp) + _REACH, minlength=2 * _REACH + 1)
    fits = []
    for degrees in _DEGREES:
        by_shift = np.correlate(_log_densities(degrees), histogram.astype(float))
        log_variances = _STEP * np.arange(_SHIFTS, -_SHIFTS - 1, -1)
        by_shift -= len(squares) * log_variances / 2 + math.isfinite(degrees) * math.log(len(squares) + 1)
        fits.append(Tails(degrees, math.exp(log_variances[by_shift.argmax()]), float(by_shift.max())))
    return max(fits, key=lambda tails: tails.log_likelihood)


@functools.cache
def _log_densities(degrees: float) -> Array:
    """At residuals whose squares are evenly spaced in the logarithm."""
    steps = np.arange(-_REACH - _SHIFTS, _REACH + _SHIFTS + 1)
    return _standard(degrees).log_density(np.exp(_STEP * steps / 2))
