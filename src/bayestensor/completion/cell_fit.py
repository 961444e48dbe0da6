"""A fit of an array with weights on cells, and what its residuals say of each cell."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from bayestensor.completion.data import GappyArray
from bayestensor.completion.inference import sweeps
from bayestensor.completion.inference.crowding import crowding
from bayestensor.completion.predictive.posterior import factorised_variances
from bayestensor.completion.selection.search import GapSearch
from bayestensor.completion.selection.trials import Trial, is_overgrown, run_trial
from bayestensor.dense.noise.learning import Learned, learned
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.dense.train.fit import Request
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

MOSTLY_HIDDEN = 0.75
"""From this share of the residuals' variance on, they are signal too faint to be found rather than noise."""
# A cell that all but decides the fit is taken to have this leverage.
_HIGHEST_LEVERAGE = 0.9
# A rough fit of noise-free data leaves less than this share of its variance.
_EXACT = 1e-6
# Overgrown, or under patches of gaps, a fit gains a little for a hundred slow sweeps, and predicts no better.
_COARSER = 20


@dataclass
class CellFit:
    """A fit, and the search that chose its order and ranks. Arrays are in the units of `data`."""

    data: GappyArray
    trial: Trial
    search: GapSearch

    @classmethod
    def searched(cls, data: GappyArray, request: Request, start: Train | None = None) -> CellFit:
        search = GapSearch(data, request.ranks, request.order, request.settings)
        search.run(start)
        return cls(data, search.best, search)

    def converged(self) -> CellFit:
        """Until here a fit is only good enough to be compared, which saves many sweeps of those that lose."""
        (train, fit, _), settings = self.trial, self.search.settings
        n_sweeps = len(fit.history)
        creeps = is_overgrown(fit) or (sweeps.is_slow(fit) and max(self.data.patch_sides) > 1)
        tol = settings.tol * (_COARSER if creeps else 1)
        self.search.converged = sweeps.converge(fit, tol, settings.max_iter, settings.report)
        if len(fit.history) == n_sweeps:
            return self
        return CellFit(self.data, Trial.of(fit, train.order, self.data), self.search)

    @property
    def unit(self) -> float:
        return self.data.observations.unit

    @functools.cached_property
    def variances(self) -> Array:
        """Of the signal, without the corrections that take long."""
        return np.ascontiguousarray(
            factorised_variances(self.trial.fit).transpose(np.argsort(self.trial.train.order))
        )

    @functools.cached_property
    def signal(self) -> Array:
        return np.ascontiguousarray(self.trial.train.to_array())

    @functools.cached_property
    def residuals(self) -> Array:
        return (self.data.values - self.signal) * self.data.observed

    @functools.cached_property
    def leverages(self) -> Array:
        return np.minimum(self.variances * self.data.weights / self.trial.noise_std**2, _HIGHEST_LEVERAGE)

    @functools.cached_property
    def noise(self) -> Learned:
        return learned(self.residuals, self.data.observed, self.signal, self.leverages)

    @property
    def is_exact(self) -> bool:
        return self.trial.noise_std**2 < _EXACT * max(self.data.variance, _EXACT)

    @property
    def leaves_plain_noise(self) -> bool:
        """Normal, with levels by slice at most. A lack of fit follows the signal, or has heavy tails."""
        return self.noise.noise.is_separable and math.isinf(self.noise.noise.degrees)

    def left_out_errors(self, cells: Array, unit: float) -> Array:
        return np.square(self.residuals / (1 - self.leverages) * self.unit / unit)[cells]

    def scores(self, values: Array, observed: Array) -> Array:
        """The size of each residual in standard deviations, also in cells that the fit has not seen."""
        errors = np.abs(values / self.unit - self.signal, where=observed, out=np.zeros(values.shape))
        doubts = np.sqrt(self.variances * crowding(self.trial.fit).max() * ~self.data.observed)
        return errors / np.hypot(self.noise.noise.block_std(self.signal), doubts)

    def outliers(self, values: Array, observed: Array) -> Array:
        limit = outlier_limit(self.noise.noise.degrees, self.data.count)
        return observed & np.where(
            self.data.observed, self.noise.outliers, self.scores(values, observed) > limit
        )

    def weighing(self, data: GappyArray, power: float = 1.0) -> GappyArray:
        """The cells of `data`, weighted by this fit's noise model."""
        noise = self.noise.noise
        return (
            data
            if noise.is_uniform
            else data.weighted(noise.relative(self.signal) ** -power, noise.slice_levels)
        )

    def refitted(self, data: GappyArray) -> CellFit:
        """At the same ranks."""
        start = self.trial.train * (self.unit / data.observations.unit)
        return CellFit(data, run_trial(data, start, self.search.settings), self.search)
