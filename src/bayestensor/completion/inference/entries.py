"""The observed cells of a grid as entries of the train form, summed with no array per entry.

The squares of a train's cells are a train of the slices' second moments. A mode's sites are therefore two
ordinary contractions: of the weights with that train, and of the weighted data with the train of the means.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayestensor.completion.inference import paired
from bayestensor.completion.inference.crowding import Run, runs_with_gaps
from bayestensor.completion.inference.factor import SliceFactor, as_core
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.inference.sweep import Fit
from bayestensor.foundations.probability.distributions import noise_update
from bayestensor.foundations.processes.smoother import Sites
from bayestensor.foundations.trains import cores as algebra
from bayestensor.foundations.trains.cores import Cores
from bayestensor.foundations.typing import Array

type Contractions = Callable[[list[Array]], Iterator[Array]]
"""Yields, from left to right, an array contracted with all cores but one. Sees changes to the list."""

# How far rounding may move the ELBO before the residual is summed cell by cell.
_ELBO_ROUNDING = 0.01


class GridEntries:
    """A grid with gaps along one chain order. The values are near one in size, and zero in the gaps.

    A cell's precision is the noise's times its weight. The weights are zero in the gaps and average one
    elsewhere; where the noise is uniform they are the mask itself.
    """

    def __init__(
        self, values: Array, weights: Array, of_values: Contractions, of_weights: Contractions
    ) -> None:
        """`of_values` contracts the values times their weights."""
        self.values, self.weights, self.observed = values, weights, weights.astype(bool, copy=False)
        self.count = int(np.count_nonzero(self.observed))
        weighted = values if weights.dtype == bool else values * np.sqrt(weights)
        self.energy = float(np.vdot(*[weighted.ravel("K")] * 2))
        self._of_values, self._of_weights = of_values, of_weights

    @cached_property
    def runs(self) -> list[Run]:
        return runs_with_gaps(self.observed, self.count)

    def core_sums(self, moments: Moments) -> Sums:
        """Begins a pass. The core is one number, whose sums follow from the first mode's."""
        modes = range(moments.form.n_modes)
        self._means, self._squares = map(list, zip(*(_cores(moments, mode) for mode in modes), strict=True))
        self._pass = zip(self._of_weights(self._squares), self._of_values(self._means), strict=True)
        self._sums = squares, shift = next(self._pass)
        return (
            np.array([np.vdot(squares, self._squares[0])]),
            np.array([np.vdot(shift, self._means[0])]),
            np.zeros(1),  # This and the sum of the values serve an intercept only.
            np.array([self.count, 0.0, self.energy]),
        )

    def site_sums(self, moments: Moments, mode: int) -> Sites:
        if mode > 0:
            self._means[mode - 1], self._squares[mode - 1] = _cores(moments, mode - 1)
            self._sums = next(self._pass)
        squares, shift = self._sums
        shift = _by_slice(shift) * (moments.noise_precision * moments.core_mean[0])
        return Sites(_site_precision(moments, squares), shift)

    def site_precisions(self, moments: Moments) -> Iterator[Array]:
        """Paired, of each mode in turn, all at the same moments."""
        squares = [_cores(moments, mode)[1] for mode in range(moments.form.n_modes)]
        return (_site_precision(moments, sums) for sums in self._of_weights(squares))

    def exact_squares(self, fit: GridFit, squares: float) -> float:
        """Where the noise is so low that the sums cancel, each part's variance adds on its own."""
        if squares * _ELBO_ROUNDING > self.energy * self.count * np.finfo(float).eps:
            return squares
        freedom = sum(factor.freedom.sum() for factor in fit.factors)
        variance = freedom / fit.noise.precision + self.energy * fit.core.covariance[0, 0]
        return self.distance(mean_cores(fit)) + float(variance)

    def scores(self, cores: Cores) -> Array:
        """A train less the values, times the roots of their weights."""
        residuals = algebra.full(cores)
        residuals -= self.values
        residuals *= self.weights if self.weights.dtype == bool else np.sqrt(self.weights)
        return residuals

    def distance(self, cores: Cores) -> float:
        """The weighted sum of squared residuals of a train."""
        scores = self.scores(cores)
        return float(np.vdot(scores, scores))


@dataclass(frozen=True)
class GridNoise(Noise):
    """Gaussian noise whose level may be known, and may be as low as rounding allows."""

    least_variance: float = 0.0
    is_known: bool = False
    log_weights: float = 0.0
    """Their sum over the observed cells."""

    def updated(self, squares: float) -> Self:
        # A smaller residual is rounding, and must not decide between models.
        variance = max(squares / self.count, self.least_variance)
        known = 1 / self.precision if self.is_known else None
        variance, bound = noise_update(self.count, self.count * variance, None, known)
        return replace(self, precision=1 / variance, bound=bound + self.log_weights / 2)


type GridFit = Fit[SliceFactor, GridEntries]


def mean_cores(fit: GridFit) -> list[Array]:
    *cores, last = (factor.core for factor in fit.factors)
    return [*cores, last * fit.core.mean[0]]


def _site_precision(moments: Moments, squares: Array) -> Array:
    return paired.of_sums(squares, moments.noise_precision * moments.core_second[0])


def _by_slice(core: Array) -> Array:
    return core.transpose(1, 0, 2).reshape(core.shape[1], -1)


def _cores(moments: Moments, mode: int) -> tuple[Array, Array]:
    left, right = moments.form.shape(moments.form.rank_axes(mode))
    return as_core(moments.means[mode], (left, right)), paired.as_core(moments.seconds[mode], (left, right))
