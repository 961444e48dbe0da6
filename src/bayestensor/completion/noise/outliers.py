"""Which cells are outliers. A fit may have spent a component on one, and left no residual there."""

import math

import numpy as np

from bayestensor.completion.cell_fit import CellFit
from bayestensor.completion.data import GappyArray
from bayestensor.completion.selection.proposals import Proposer
from bayestensor.completion.selection.trials import run_trial
from bayestensor.dense.noise.learning import is_white, learned
from bayestensor.dense.noise.model import NoiseModel
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.dense.train.fit import Request
from bayestensor.dense.train.noisy import CAPS, MISLEADING
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array

_MOST_ROUNDS = 4
# Leverages: from which a cell pulls the fit to itself, and all but decides it.
_OWN_PULL, _LONE = 0.25, 0.7


def looks_white(fit: CellFit) -> bool:
    """A spike with a component of its own has no residual, but a leverage near one.

    So have many cells of thin data. There it must stand out from the data too.
    """
    lone = fit.leverages > _LONE
    if lone.any() and (
        not fit.search.is_thin() or (lone & _stand_out(fit.data.values, fit.data.observed)).any()
    ):
        return False
    return fit.search.is_at_floor() or is_white(fit.residuals, fit.data.observed, fit.signal, fit.leverages)


def _stand_out(values: Array, observed: Array) -> Array:
    deviations = np.abs(values - np.median(values[observed]), where=observed, out=np.zeros(values.shape))
    return deviations > outlier_limit(math.inf, int(observed.sum())) * deviations[observed].mean()


def from_low_ranks(first: CellFit, values: Array, request: Request) -> CellFit:
    """A fit whose weights and outliers were learned while its ranks grew.

    The `first` fit may have spent components on a spike or a noisy slice, and left no residual there. A cell
    is set aside only if that fit misses it or reaches it by the cell's own pull, so that no peak is.
    """
    observed, order = first.data.observed, first.trial.train.order
    limit = outlier_limit(math.inf, first.data.count)
    suspects = (np.abs(first.residuals) > limit * first.trial.noise_std) | (first.leverages > _OWN_PULL)
    data = GappyArray(values, observed & ~(suspects & _stand_out(values, observed)), None, None)
    model = Train([np.ones((1, size, 1)) for size in data.shape]) * data.mean
    levels = learned((data.values - data.mean) * data.observed, data.observed, None).noise.slice_levels
    if levels:
        data = data.weighted(1 / NoiseModel(1.0).times(levels, values.ndim).relative(data.values), levels)
    for cap in CAPS:
        start = Proposer(data, None, request.settings).under_cap(model, order, cap)[0].train
        fit = CellFit(data, run_trial(data, start, request.settings, rough=True), first.search)
        if max(start.ranks) < cap or cap == CAPS[-1] or cap > max(first.trial.train.ranks):
            break
        data = GappyArray(values, observed & ~(suspects & (fit.scores(values, observed) > limit)), None, None)
        data, model = fit.weighing(data), fit.trial.train * (fit.unit / data.observations.unit)
    return fit


def without_outliers(fit: CellFit, rough: CellFit, values: Array, request: Request) -> CellFit:
    """A cell that a `rough` fit misses and `fit` reaches by the cell's own pull is a spike or a peak.

    A peak has other such cells in every slice through it, but so may one of many spikes. The evidence then
    decides, unless there are more of these cells than `fit` has components to spend on spikes.
    """
    observed = fit.data.observed
    suspects = rough.outliers(values, observed)
    peaks = _in_company(suspects & ~fit.outliers(values, observed)) & (fit.leverages > _OWN_PULL)
    cleaned = _cleaned(fit, rough, suspects & ~peaks, values, request)
    if not 0 < np.count_nonzero(peaks) <= sum(fit.trial.train.ranks):
        return cleaned
    rival = _cleaned(fit, rough, suspects, values, request)
    return max(cleaned, rival, key=lambda each: _evidence(each, values, observed))


def _cleaned(fit: CellFit, judge: CellFit, suspects: Array, values: Array, request: Request) -> CellFit:
    """Cells are gaps while the fit cannot explain them, and once if they are `suspects` that pull on it."""
    observed = fit.data.observed
    outliers = suspects & fit.outliers(values, observed)
    for _ in range(_MOST_ROUNDS):
        outliers |= suspects & (fit.leverages > _OWN_PULL)
        suspects, before = suspects & ~outliers, observed & ~fit.data.observed
        if np.array_equal(outliers, before):
            break
        errors = values[outliers & ~before] / judge.unit - judge.signal[outliers & ~before]
        data = GappyArray(values, observed & ~outliers, None, None)
        if np.square(errors).sum() < MISLEADING * np.square(judge.residuals).sum():
            fit = fit.refitted(data)
            confirmed = outliers & (before | fit.outliers(values, observed))
            if np.array_equal(confirmed, outliers):
                return fit
            return fit.refitted(GappyArray(values, observed & ~confirmed, None, None))
        judge = fit = CellFit.searched(data, request, request.start)
        outliers = fit.outliers(values, observed)
    return fit


def _in_company(mask: Array) -> Array:
    """The largest set of these cells in which each has another in every slice through it."""
    cells = np.argwhere(mask)
    while (alone := np.any([np.bincount(at)[at] == 1 for at in cells.T], axis=0)).any():
        cells = cells[~alone]
    kept = np.zeros(mask.shape, dtype=bool)
    kept[tuple(cells.T)] = True
    return kept


def _evidence(fit: CellFit, values: Array, observed: Array) -> float:
    """For all `observed` cells, in the data's units. An outlier's error is Cauchy, at about its own size."""
    outliers = observed & ~fit.data.observed
    errors = np.hypot(values[outliers] / fit.unit - fit.signal[outliers], fit.trial.noise_std)
    chance = max(len(errors), 1) / np.count_nonzero(observed)
    in_units = fit.trial.fit.elbo + float(np.log(chance / (2 * math.pi * errors)).sum())
    return in_units - np.count_nonzero(observed) * math.log(fit.unit)
