"""Coordinate ascent on the ELBO of a CP model with weighted cells.

    x[i, j, …] ~ N(Σᵣ A[i, r] B[j, r] …, 1 / (τ w[i, j, …])),     A[i, r] ~ N(0, 1 / λ[A, r])

The prior is truncated at zero on a non-negative axis. τ and each λ maximise the bound, which therefore does
not depend on how a component's size is shared among its axes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayestensor.dense.cp.inference.products import even_cut, onto_axis
from bayestensor.dense.cp.inference.updates import normal_rows, positive_modes, positive_rows, summarised
from bayestensor.dense.cp.inference.weighted import WeightedArray
from bayestensor.foundations import packed
from bayestensor.foundations.momentum import accelerated
from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array


class Settings(NamedTuple):
    nonnegative: tuple[bool, ...]
    """For each axis."""
    tol: float
    max_iter: int
    to_mode: bool = False
    """Whether truncated loadings move to their mode, keeping their covariances. No ELBO then results."""


class Loadings(NamedTuple):
    """The posterior of one axis."""

    means: Array
    """`(size, rank)`."""
    covariances: Array
    """Of each row, packed."""
    second_moments: Array
    priors: Array
    """λ."""
    log_priors: float
    """Σ log λ."""

    @classmethod
    def of(cls, means: Array, covariances: Array | None = None) -> Loadings:
        if covariances is None:
            covariances = np.zeros((len(means), packed.packed_size(means.shape[1])))
        means = np.ascontiguousarray(means)
        return cls(means, covariances, *summarised(means, covariances))


class Fit(NamedTuple):
    loadings: list[Loadings]
    precision: float
    """τ."""
    history: tuple[float, ...] = ()
    """The ELBO after each sweep, without the terms that depend on the weights alone."""
    divergence: float = 0.0
    """Of the loadings from their priors."""
    converged: bool = False

    @property
    def means(self) -> list[Array]:
        return [loadings.means for loadings in self.loadings]

    @property
    def rank(self) -> int:
        return self.loadings[0].means.shape[1]

    @property
    def elbo(self) -> float:
        return self.history[-1]


def started_at(data: WeightedArray, matrices: Sequence[Array], unexplained: float = 0.0) -> Fit:
    """A start that leaves this share of the sum of squares.

    If that is not known, the first sweep is one of least squares, so that no component dies while shapeless.
    """
    squares = unexplained * data.energy + data.least_residual
    return Fit([Loadings.of(matrix) for matrix in matrices], data.count / squares)


def ascend(data: WeightedArray, fit: Fit, settings: Settings) -> Fit:
    """Sweep until the ELBO rises by less than `tol` for each parameter, and by less than the time before."""

    def swept(fit: Fit, steps: list[Array] | None) -> Fit:
        start = (
            fit.loadings
            if steps is None
            else list(map(_moved, fit.loadings, steps, settings.nonnegative, strict=True))
        )
        return sweep(data, start, fit.precision, settings)

    least_rise, last_rise = settings.tol * fit.rank * sum(data.shape), math.inf
    fits = accelerated(fit, swept, lambda fit: fit.means, lambda fit: fit.elbo)
    fit = next(fits)
    history = [fit.elbo]
    for better in itertools.islice(fits, settings.max_iter - 1):
        if (rise := better.elbo - fit.elbo) > 0:
            fit = better
            history.append(fit.elbo)
        if rise <= min(least_rise, last_rise):
            return fit._replace(history=tuple(history), converged=True)
        last_rise = rise
    return fit._replace(history=tuple(history))


def sweep(data: WeightedArray, start: list[Loadings], precision: float, settings: Settings) -> Fit:
    """Update every axis and then τ, in two passes over the data: one for each half of the axes."""
    loadings, weights = list(start), data.weights
    n_axes, cut = len(data.shape), even_cut(data.shape)
    firsts, seconds = [np.empty(0)] * n_axes, [np.empty(0)] * n_axes

    def refresh(axis: int) -> None:
        firsts[axis] = weights.on_rows(axis, loadings[axis].means)
        seconds[axis] = weights.on_rows(axis, loadings[axis].second_moments)

    for axis in range(1, n_axes):
        refresh(axis)
    divergence, all_grams = 0.0, []
    for half, others in ((slice(0, cut), range(cut, n_axes)), (slice(cut, n_axes), range(cut))):
        projected = data.weighted_data({axis: firsts[axis] for axis in others})
        summed = weights.summed({axis: seconds[axis] for axis in others}, n_axes)
        for place, axis in enumerate(range(n_axes)[half]):
            targets = weights.on_rows(axis, onto_axis(projected, firsts[half], place))
            grams = weights.on_rows(axis, onto_axis(summed, seconds[half], place))
            update = _to_mode if settings.to_mode and settings.nonnegative[axis] else _updated
            loadings[axis], own = update(
                loadings[axis], precision * grams, precision * targets, settings.nonnegative[axis]
            )
            divergence += own
            all_grams.append(grams)
            refresh(axis)

    last = loadings[-1]
    squares = data.energy - 2 * float(np.vdot(targets, last.means)) + _trace(grams, last.second_moments)
    if squares < 1e8 * data.source.epsilon * data.energy:
        # Too few digits survive that difference, and the doubt in the loadings counts to first order only.
        squares = data.squared_residual([each.means for each in loadings])
        squares += sum(
            _trace(grams, each.covariances) for grams, each in zip(all_grams, loadings, strict=True)
        )
    precision = data.count / (squares + data.least_residual)
    return Fit(loadings, precision, (log_likelihood(data.count, precision) - divergence,), divergence)


def log_likelihood(count: float, precision: float) -> float:
    """Its expectation, at the best τ."""
    return count * (math.log(precision) - LOG_TWO_PI - 1) / 2


def _updated(old: Loadings, grams: Array, targets: Array, nonnegative: bool) -> tuple[Loadings, float]:
    """The new posterior of an axis, and its divergence from the prior that suits it best."""
    if nonnegative:
        means, covariances, entropy = positive_rows(grams, targets, old.priors, old.means)
    else:
        means, covariances, entropy = normal_rows(grams, targets, old.priors)
    new = Loadings.of(means, covariances)
    constant = (LOG_TWO_PI + 1) / 2 - nonnegative * math.log(2)
    return new, constant * means.size - len(means) * new.log_priors / 2 - entropy


def _to_mode(old: Loadings, grams: Array, targets: Array, nonnegative: bool) -> tuple[Loadings, float]:
    new = Loadings.of(positive_modes(grams, targets, old.priors, old.means), old.covariances)
    return new, -len(new.means) * new.log_priors / 2


def _trace(grams: Array, moments: Array) -> float:
    """Σ tr(G M) over the rows."""
    return float((grams * moments).sum(axis=0) @ packed.multiplicity(packed.side_of(grams.shape[1])))


def _moved(loadings: Loadings, step: Array, nonnegative: bool) -> Loadings:
    means = loadings.means + step
    return Loadings.of(np.maximum(means, 0, out=means) if nonnegative else means, loadings.covariances)
