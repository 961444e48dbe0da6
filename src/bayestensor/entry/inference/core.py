"""The Gaussian core, with a prior scale for each slice, and the intercept that is solved jointly with it."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import linalg

from bayestensor.entry.forms import lifted_core
from bayestensor.foundations.typing import Array

# The target is standardised, so this prior variance of the intercept is vague.
_INTERCEPT_VARIANCE = 1e4
_SMALLEST_SCALE = 1e-12


@dataclass(frozen=True)
class Core:
    mean: Array
    """In the form's core shape."""
    covariance: Array
    """Of the flattened core."""
    scales: list[Array]
    """For each axis. An element's prior variance is the product of its slices' scales."""
    intercept: float
    intercept_variance: float
    divergence: float

    @property
    def second(self) -> Array:
        second = np.outer(self.mean, self.mean)
        second += self.covariance
        return second

    @cached_property
    def lifted_second(self) -> Array:
        return lifted_core(self.mean.shape, self.second)


def unfitted(scales: list[Array]) -> Core:
    """A sweep begins with the core, so only its prior matters."""
    mean = np.zeros([len(scale) for scale in scales])
    return Core(mean, np.zeros((mean.size, mean.size)), scales, 0.0, 0.0, np.inf)


def solve(
    scales: list[Array], precision: Array, shift: Array, overlap: Array, total: float, total_shift: float
) -> Core:
    """The best core and intercept b under the log likelihood

    shiftᵀw − ½ wᵀ precision w − b overlapᵀw + b total_shift − ½ b² total,

    followed by a step on the scales. With `total` zero there is no intercept. `precision` is overwritten.
    """
    on_diagonal = np.diag_indices(len(shift))
    precision[on_diagonal] += 1 / _prior_variance(scales).ravel()
    lower = linalg.cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
    log_determinant = -2 * np.log(lower.diagonal()).sum()
    half = linalg.lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
    covariance = np.add(half, half.T, order="C")
    covariance[on_diagonal] /= 2

    mean, intercept, variance, divergence = covariance @ shift, 0.0, 0.0, 0.0
    if total:
        response, variance = covariance @ overlap, 1 / (total + 1 / _INTERCEPT_VARIANCE)
        intercept = (total_shift - overlap @ mean) / (1 / variance - overlap @ response)
        mean -= intercept * response
        ratio = variance / _INTERCEPT_VARIANCE
        divergence = 0.5 * (ratio + intercept**2 / _INTERCEPT_VARIANCE - 1 - np.log(ratio))

    shape = [len(scale) for scale in scales]
    squares = (mean**2 + covariance.diagonal()).reshape(shape)
    scales = _fitted_scales(scales, squares)
    prior_variance = _prior_variance(scales)
    divergence += 0.5 * ((squares / prior_variance + np.log(prior_variance) - 1).sum() - log_determinant)
    return Core(mean.reshape(shape), covariance, scales, float(intercept), variance, float(divergence))


def _prior_variance(scales: list[Array]) -> Array:
    return reduce(np.multiply.outer, scales)


def _fitted_scales(scales: list[Array], squares: Array) -> list[Array]:
    scales = list(scales)
    for axis in range(len(scales)):
        ratios = (squares / _prior_variance(scales)).swapaxes(0, axis).reshape(len(scales[axis]), -1)
        scales[axis] = np.maximum(scales[axis] * ratios.mean(axis=1), _SMALLEST_SCALE)
    return scales
