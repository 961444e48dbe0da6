"""The observed cells of a grid as entries of the train form, summed with no array per entry.

The squares of a train's cells are a train of the slices' second moments. A mode's sites are therefore two
ordinary contractions: of the mask with that train, and of the zero-filled data with the train of the means.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from bayestensor.completion.grid_runs import Run, runs_with_gaps
from bayestensor.completion.slices import SliceFactor, as_core, squared_core
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.forms import TensorTrain
from bayestensor.entry.inference.core import Core
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.inference.sweep import Fit, sweep
from bayestensor.foundations import cores as algebra
from bayestensor.foundations import packed
from bayestensor.foundations.cores import Cores
from bayestensor.foundations.distributions import LOG_TWO_PI
from bayestensor.foundations.momentum import accelerated
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

Contractions: TypeAlias = Callable[[list[Array]], Iterator[Array]]
"""Yields, from left to right, an array contracted with all cores but one. Sees changes to the list."""

# How far rounding may move the ELBO before the residual is summed cell by cell.
_ELBO_ROUNDING = 0.01
_HELD_SWEEPS = 5
_ALTERNATIONS = 4


class GridEntries:
    """A grid with gaps along one chain order. The values are near one in size, and zero in the gaps."""

    def __init__(
        self, values: Array, observed: Array, of_values: Contractions, of_mask: Contractions
    ) -> None:
        self.values, self.observed, self.count = values, observed, int(np.count_nonzero(observed))
        self.energy = float(np.vdot(*[values.ravel("K")] * 2))
        self._of_values, self._of_mask = of_values, of_mask

    @cached_property
    def runs(self) -> list[Run]:
        return runs_with_gaps(self.observed, self.count)

    def core_sums(self, moments: Moments) -> Sums:
        """Begins a pass. The core is one number, whose sums follow from the first mode's."""
        modes = range(moments.form.n_modes)
        self._means, self._squares = map(list, zip(*(_cores(moments, mode) for mode in modes), strict=True))
        self._pass = zip(self._of_mask(self._squares), self._of_values(self._means), strict=True)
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
        return Sites(_site_precision(moments, mode, squares), shift)

    def site_precisions(self, moments: Moments) -> Iterator[Array]:
        """Of each mode in turn, all at the same moments."""
        squares = [_cores(moments, mode)[1] for mode in range(moments.form.n_modes)]
        for mode, sums in enumerate(self._of_mask(squares)):
            yield packed.unpack(_site_precision(moments, mode, sums))

    def exact_squares(self, fit: "GridFit", squares: float) -> float:
        """Where the noise is so low that the sums cancel, each part's variance adds on its own."""
        if squares * _ELBO_ROUNDING > self.energy * self.count * np.finfo(float).eps:
            return squares
        freedom = sum(factor.freedom.sum() for factor in fit.factors)
        variance = freedom / fit.noise.precision + self.energy * fit.core.covariance[0, 0]
        return self.distance(mean_cores(fit)) + float(variance)

    def residuals(self, cores: Cores) -> Array:
        """A train less the values, and zero in the gaps."""
        residuals = algebra.full(cores)
        residuals -= self.values
        residuals *= self.observed
        return residuals

    def distance(self, cores: Cores) -> float:
        """The sum of squared residuals of a train over the observed cells."""
        residuals = self.residuals(cores)
        return float(np.vdot(residuals, residuals))


@dataclass(frozen=True)
class GridNoise(Noise):
    """Gaussian noise whose level may be known, and may be as low as rounding allows."""

    least_variance: float = 0.0
    is_known: bool = False

    def updated(self, squares: float) -> Self:
        # A smaller residual is rounding, and must not decide between models.
        variance = max(squares / self.count, self.least_variance)
        precision = self.precision if self.is_known else 1 / variance
        bound = self.count * (math.log(precision) - LOG_TWO_PI - precision * variance) / 2
        return replace(self, precision=precision, bound=bound)


GridFit: TypeAlias = Fit[SliceFactor, GridEntries]


def started(entries: GridEntries, cores: Cores, noise: GridNoise) -> GridFit:
    """A fit that starts from a train, as uncertain as that train's residual suggests."""
    variance = max(entries.distance(cores) / entries.count, noise.least_variance)
    if not noise.is_known:
        noise = replace(noise, precision=1 / variance)
    (*frames, last), exponent = algebra.left_orthogonalize(cores)
    doubt = math.sqrt(variance / entries.count)
    factors = [SliceFactor.around(frame, doubt) for frame in frames]
    factors.append(SliceFactor.around(np.ldexp(last, exponent), doubt * math.sqrt(entries.values.size)))
    form = TensorTrain(len(cores), tuple(frame.shape[2] for frame in frames))
    core = Core(np.ones(1), np.zeros((1, 1)), [np.ones(1)], 0.0, 0.0, math.inf)
    return Fit(form, factors, core, noise, entries, has_intercept=False)


def converge(fit: GridFit, tol: float, max_sweeps: int, report: Callable[[str], None]) -> bool:
    """Sweep until the ELBO rises by less than `tol` per parameter; False if `max_sweeps` came first.

    Gaps couple the cores, and plain sweeps then creep, so that these carry momentum.
    """
    enough = tol * sum(factor.mean.size for factor in fit.factors)
    sweeps = accelerated(
        fit, _swept, lambda fit: [factor.mean for factor in fit.factors], lambda fit: fit.elbo
    )
    while len(fit.history) < 2 or fit.history[-1] - fit.history[-2] > enough:
        if len(fit.history) >= max_sweeps:
            return False
        report(f"ranks {fit.form.ranks} on the observed cells, sweep {len(fit.history) + 1}")
        vars(fit).update(vars(next(sweeps)))
    return True


def _swept(fit: GridFit, steps: list[Array] | None) -> GridFit:
    if steps is not None:
        fit = fit.copy()
        fit.factors = [factor.shifted(step) for factor, step in zip(fit.factors, steps, strict=True)]
    sweep(fit)
    return fit


def sweep_at_precision(fit: GridFit, precision: float) -> None:
    """A few sweeps that take the noise as known. Set low, it keeps faint components alive until they grow."""
    noise = fit.noise
    assert isinstance(noise, GridNoise)
    fit.noise = replace(noise, precision=precision, is_known=True)
    for _ in range(_HELD_SWEEPS):
        sweep(fit)
    fit.noise = noise if noise.is_known else replace(noise, precision=precision)
    fit.history.clear()


def without_weakest(fit: GridFit, bond: int) -> tuple[list[Array], float]:
    """The mean without the bond's component that the observed cells miss least, and that loss over the noise.

    Putting I − u vᵀ on the bond, with u·v = 1, removes a component at a cost that is quadratic in u and in v.
    It is minimised over each in turn, from every axis of the bond. The size of a component in the whole array
    would mislead: one that lies in the gaps may be large, and nothing speaks for it.
    """
    cores, sites = mean_cores(fit), fit.factors[bond + 1].sites
    rank, size, right = cores[bond + 1].shape
    slices = fit.factors[bond + 1].mean.reshape(size, rank, right)
    precision = packed.unpack(sites.precision).reshape(size, rank, right, rank, right)
    by_left = precision.transpose(1, 3, 0, 2, 4).reshape(rank * rank, -1)
    second = np.eye(rank)
    for _ in range(_ALTERNATIONS):
        rows = (second @ slices).transpose(1, 0, 2)
        pairs = (rows[..., None] * rows[..., None, :]).reshape(rank, -1)
        first, _ = _least_on_plane((pairs @ by_left.T).reshape(rank, rank, rank), second)
        weights = (first[:, :, None] * first[:, None]).reshape(rank, -1) @ by_left
        weighted = (slices @ weights.reshape(rank, size, right, right)).transpose(0, 2, 1, 3)
        costs = weighted.reshape(rank, rank, -1) @ slices.transpose(0, 2, 1).reshape(-1, rank)
        second, losses = _least_on_plane(costs, first)
    least = int(losses.argmin())
    cores[bond] = cores[bond] @ (np.eye(rank) - np.outer(first[least], second[least]))
    return cores, float(losses[least])


def _least_on_plane(costs: Array, normals: Array) -> tuple[Array, Array]:
    """For each matrix and normal, the x with x·normal = 1 that has the least xᵀ cost x, and that value."""
    # Components that have died cost nothing at all, which the solve cannot take.
    scales = np.einsum("kii->k", costs)[:, None, None] * np.finfo(float).eps + np.finfo(float).tiny ** 0.5
    directions = np.linalg.solve(costs + scales * np.eye(len(costs)), normals[..., None])[..., 0]
    values = 1 / np.einsum("ki,ki->k", directions, normals)
    return directions * values[:, None], values


def mean_cores(fit: GridFit) -> list[Array]:
    *cores, last = (as_core(fit.form, mode, factor.mean) for mode, factor in enumerate(fit.factors))
    return [*cores, last * fit.core.mean[0]]


def precisions(fit: GridFit) -> Iterator[tuple[Array, Array]]:
    """For each mode, its slices' precisions from the data, and the part due to the other cores' spread."""
    moments = fit.moments()
    certain = replace(moments, seconds=[packed.outer(mean) for mean in moments.means])
    for whole, of_means in zip(*map(fit.entries.site_precisions, (moments, certain)), strict=True):
        yield whole, whole - of_means


def _site_precision(moments: Moments, mode: int, squares: Array) -> Array:
    return moments.form.lower(mode, _by_slice(squares) * (moments.noise_precision * moments.core_second[0]))


def _by_slice(core: Array) -> Array:
    return core.transpose(1, 0, 2).reshape(core.shape[1], -1)


def _cores(moments: Moments, mode: int) -> tuple[Array, Array]:
    form = moments.form
    return as_core(form, mode, moments.means[mode]), squared_core(form, mode, moments.seconds[mode])
