"""The scores of new slices along one axis, with the loadings of the other axes held fixed."""

import functools

import numpy as np
from scipy.special import chdtri

from bayestensor.dense.cp.inference.products import Weights, full_array, summed_over
from bayestensor.dense.cp.inference.updates import normal_rows, positive_modes
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.dense.cp.predictive.errors import group_gradients, jackknifed, slice_groups
from bayestensor.dense.cp.predictive.posterior import CPPosterior
from bayestensor.dense.data.sources import Source
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_ROUNDS = 5
_MEDIAN_SQUARE = chdtri(1, 0.5)
_MOST_UPDATES = 100


class ScoredSlices:
    """`values` are zero where not `observed`. Unless `is_white`, cells may be outliers and residuals related.

    `rows` are what the slices would have in the factor of their axis.
    """

    def __init__(
        self,
        posterior: CPPosterior,
        noise: NoiseModel,
        axis: int,
        values: Array,
        observed: Array,
        is_white: bool,
    ) -> None:
        self.posterior, self.axis, self.is_white = posterior, axis, is_white
        self._values = values = np.ascontiguousarray(values / posterior.unit)
        self._others = tuple(other for other in range(values.ndim) if other != axis)
        noise, fitted = noise.for_new_slices(axis).scaled(1 / posterior.unit), posterior.factors[axis]
        self._priors = len(fitted) / np.square(fitted).sum(axis=0)
        limit = outlier_limit(noise.degrees, values.size / values.shape[axis]) ** 2
        precisions, sound = noise.block_std(values) ** -2, observed
        for _ in range(1 if is_white else _ROUNDS):
            self._weights, before = sound * precisions, sound
            self._solve()
            signal = full_array(self._matrices(self.rows))
            precisions, squares = noise.block_std(signal) ** -2, values - signal
            squares *= squares
            squares *= precisions
            sound = _without_outliers(squares, observed, axis, limit)
            if noise.knots is None and np.array_equal(sound, before):
                break
        misfits = squares.sum(self._others, where=sound) / np.maximum(sound.sum(self._others), 1)
        self._levels = np.ones((len(misfits), 1)) if is_white else np.maximum(misfits, 1)[:, None]
        self.signal = signal * posterior.unit

        is_empty = ~observed.any(self._others)
        if is_empty.any():
            self.rows[is_empty], self._covariances[is_empty] = (
                fitted.mean(axis=0),
                np.cov(fitted.T, bias=True),
            )
            self.signal = full_array(self._matrices(self.rows)) * posterior.unit

    def signal_std(self) -> Array:
        means, covariances = list(self.posterior.factors), list(self.posterior.covariances)
        means[self.axis], covariances[self.axis] = self.rows, packed.pack(self._covariances) * self._levels
        return self.posterior.spread(means, covariances, full_array)

    @functools.cached_property
    def own_variances(self) -> Array:
        """Of `rows`, through the slices' own noise and misfit: see `errors`."""
        variances = np.einsum("irr->ir", self._covariances) * self._levels
        if self.is_white:
            return variances
        matrices, shape = self._matrices(self.rows), self._values.shape
        data = WeightedArray(Source(self._values), Weights({}, self._weights), 1.0, 1, 0.0)
        gradients = np.split(group_gradients(data, matrices, 1.0), np.cumsum(shape)[:-1])[self.axis]
        groups = slice_groups(shape)
        for other in self._others:
            shifts = self._covariances @ jackknifed(gradients, groups[other], matrices[other])
            variances = np.maximum(variances, np.square(shifts).sum(axis=2))
        return variances

    def row_std(self) -> Array:
        """With the doubt in the other axes' loadings too."""
        outers = packed.outer(self.rows) * packed.multiplicity(self.rows.shape[1])
        return np.sqrt(self.own_variances + (outers @ self.posterior.errors.mixings[self.axis].T).clip(min=0))

    def _matrices(self, rows: Array) -> list[Array]:
        matrices = list(self.posterior.factors)
        matrices[self.axis] = rows
        matrices[self._others[0]] = matrices[self._others[0]] * self.posterior.sizes
        return matrices

    def _solve(self) -> None:
        matrices = {other: self._matrices(np.empty(0))[other] for other in self._others}
        targets = np.ascontiguousarray(summed_over(self._weights * self._values, matrices).T)
        outers = {other: packed.outer(matrix) for other, matrix in matrices.items()}
        grams = np.ascontiguousarray(summed_over(self._weights, outers).T)
        self.rows, covariances, _ = normal_rows(grams, targets, self._priors)
        self._covariances = packed.unpack(covariances)
        if not self.posterior.nonnegative[self.axis]:
            return
        self.rows = self.rows.clip(min=0)
        for _ in range(_MOST_UPDATES):
            before, self.rows = self.rows, positive_modes(grams, targets, self._priors, self.rows)
            if np.all((self.rows - before) ** 2 * packed.diagonal(grams) < 1e-6):
                break


def _without_outliers(squares: Array, observed: Array, axis: int, limit: float) -> Array:
    """A slice that is noisier throughout has no outliers for that, but wider error bars."""
    sound = observed & (squares < limit)
    for own, seen, kept in zip(
        *(np.moveaxis(each, axis, 0) for each in (squares, observed, sound)), strict=True
    ):
        if np.count_nonzero(kept) < np.count_nonzero(seen):
            kept |= seen & (own < limit * np.median(own[seen]) / _MEDIAN_SQUARE)
    return sound
