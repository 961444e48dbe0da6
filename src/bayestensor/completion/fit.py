"""The fit of an array with a weight on each cell, from start to end. A gap has the weight zero.

The first fit takes the noise as white, and stands if its residuals agree. Otherwise the outliers become
gaps, the noise model gives the other cells their weights, and leave-one-out errors say how far to follow it.
"""

import contextlib
import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from bayestensor.completion.data import Disconnected, GappyArray
from bayestensor.completion.inference import sweeps
from bayestensor.completion.predictive.empty_fibres import with_empty_fibres
from bayestensor.completion.predictive.posterior import SlicePosterior, factorised_variances
from bayestensor.completion.selection.proposals import Proposer
from bayestensor.completion.selection.search import GapSearch
from bayestensor.completion.selection.trials import CLEAR_DIFFERENCE, Trial, quick_ranks, run_trial
from bayestensor.dense.noise import dependence
from bayestensor.dense.noise.cells import CellRecord, unobserved_fibres
from bayestensor.dense.noise.learning import Learned, is_white, learned
from bayestensor.dense.noise.model import NO_NOISE, NoiseModel
from bayestensor.dense.noise.tails import outlier_limit
from bayestensor.dense.train.fit import LEAST_SPARE, Outcome, Request
from bayestensor.dense.train.noisy import CAPS, MISLEADING
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.sweeps import Fit
from bayestensor.dense.train.views import MaskedPosterior
from bayestensor.foundations.comparison import Gain, paired_sums
from bayestensor.foundations.train import Train
from bayestensor.foundations.typing import Array

_MOST_ROUNDS = 4
_MOSTLY_HIDDEN = 0.75
_POWERS = (0.25, 0.5, 1.0)
# Leverages: from which a cell pulls the fit to itself, all but decides it, and is taken to decide it.
_OWN_PULL, _LONE, _HIGHEST_LEVERAGE = 0.25, 0.7, 0.9
# A rough fit of noise-free data leaves less than this share of its variance.
_EXACT = 1e-6


@dataclass
class CellFit:
    """A fit, and the search that chose its order and ranks. Arrays are in the units of `data`."""

    data: GappyArray
    trial: Trial
    search: GapSearch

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
        doubts = np.sqrt(self.variances * ~self.data.observed)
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

    def refitted(self, data: GappyArray) -> "CellFit":
        """At the same ranks."""
        start = self.trial.train * (self.unit / data.observations.unit)
        return CellFit(data, run_trial(data, start, self.search.settings), self.search)


def is_affordable(train: Train) -> bool:
    """Whether a fit with weights on cells is quick at nearly these ranks."""
    return 2 * max(quick_ranks([core.shape[1] for core in train.cores], train.ranks)) > max(train.ranks)


def fit_cells(values: Array, observed: Array, request: Request) -> Outcome:
    count, is_nonnegative = int(np.count_nonzero(observed)), not np.any((values < 0) & observed)
    outcome = _fit_distinct(values, observed, request) if request.learns_noise else None
    outcome = outcome or _fit(values, observed, request)
    record = replace(outcome.record.with_gaps(observed), is_nonnegative=is_nonnegative)
    return outcome._replace(record=record, n_cells=count)


def _fit_distinct(values: Array, observed: Array, request: Request) -> Outcome | None:
    """Without the cells that hold no noise of their own, if there are any and enough others are left."""
    distinct = dependence.distinct_slices(np.where(observed, values, np.nan))
    values, observed = distinct.array, ~np.isnan(distinct.array)
    masks = dependence.zero_masks(values, observed)
    if not masks and not distinct.maps:
        return None
    if np.count_nonzero(~np.isnan(values)) < LEAST_SPARE:
        return None
    request = request.for_shape(values.shape) if distinct.maps else request
    with contextlib.suppress(Disconnected):
        kept = functools.reduce(lambda kept, mask: kept & ~mask, masks, observed)
        outcome = _fit(values, kept, request, fills_fibres=not masks)
        if masks:
            noise = replace(
                outcome.noise,
                levels=(*outcome.noise.levels, *(np.where(mask, NO_NOISE, 1.0) for mask in masks)),
            )
            outcome = outcome._replace(posterior=MaskedPosterior(outcome.posterior, masks), noise=noise)
        return outcome.restored(distinct.maps) if distinct.maps else outcome
    return None


def _fit(values: Array, observed: Array, request: Request, *, fills_fibres: bool = True) -> Outcome:
    fit = _searched(
        GappyArray(values, observed, request.noise_std, request.noise_ratio), request, request.start
    )
    if not request.learns_noise or _looks_white(fit):
        return _outcome(fit, _under_white_noise(fit))
    rough = _from_low_ranks(fit, values, request)
    if not (fit.search.is_at_floor() and rough.is_exact):
        cleaned = _without_outliers(fit, rough, values, request)
        # Outliers stand out from noise. Without any, they are the data: rare counts, say.
        fit = fit if cleaned.search.is_at_floor() else cleaned
    outliers = np.argwhere(observed & ~fit.data.observed)
    record = CellRecord(outliers if len(outliers) else None)
    # Residuals that are rounding, or mostly signal too faint to be found, say nothing of the noise.
    shows_noise = not fit.search.is_at_floor() and fit.search.hidden_variance < _MOSTLY_HIDDEN
    if shows_noise:
        fit = _weighted(fit, rough, request)
        shows_noise = fit.noise.noise_std > 0
    if not shows_noise or (fit.noise.noise.is_uniform and fit.data.weights.dtype == bool):
        outcome = _outcome(fit, _under_white_noise(fit))
        degrees = fit.noise.noise.degrees if shows_noise else math.inf
        return outcome._replace(noise=replace(outcome.noise, degrees=degrees), record=record)

    posterior, noise = _under_learned_noise(fit)
    if fills_fibres and (unobserved := unobserved_fibres(observed)) is not None:
        with contextlib.suppress(Disconnected):
            without = functools.partial(_fit_without, fit, request)
            stds = fit.noise.noise.block_std(fit.signal) * fit.unit
            posterior = with_empty_fibres(posterior, values, fit.data.observed, unobserved, stds, without)
    return _outcome(fit, posterior)._replace(noise=noise, record=record)


def _searched(data: GappyArray, request: Request, start: Train | None = None) -> CellFit:
    search = GapSearch(data, request.ranks, request.order, request.settings)
    search.run(start)
    return CellFit(data, search.best, search)


def _looks_white(fit: CellFit) -> bool:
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


def _from_low_ranks(first: CellFit, values: Array, request: Request) -> CellFit:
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


def _without_outliers(fit: CellFit, rough: CellFit, values: Array, request: Request) -> CellFit:
    """The cells that neither a `rough` fit nor the search's can explain become gaps, until none changes."""
    observed = fit.data.observed
    outliers = rough.outliers(values, observed) & (
        (fit.leverages > _OWN_PULL) | fit.outliers(values, observed)
    )
    judge = rough
    for _ in range(_MOST_ROUNDS):
        before = observed & ~fit.data.observed
        if np.array_equal(outliers, before):
            break
        errors = values[outliers & ~before] / judge.unit - judge.signal[outliers & ~before]
        data = GappyArray(values, observed & ~outliers, None, None)
        if np.square(errors).sum() < MISLEADING * np.square(judge.residuals).sum():
            return fit.refitted(data)
        judge = fit = _searched(data, request, request.start)
        outliers = fit.outliers(values, observed)
    return fit


def _weighted(plain: CellFit, rough: CellFit, request: Request) -> CellFit:
    """Residuals are noise and lack of fit. Weights suit the first, but give up where the second is worst.

    So the weights are tried in full, and as their second and fourth roots. If in full they are no worse, the
    residuals act as noise, which may have passed for components: the search is then made again. So it is if
    a `rough` fit, of lower ranks, is better already.
    """
    cells = plain.data.observed

    def errors(fit: CellFit) -> Array:
        return fit.left_out_errors(cells, plain.unit)

    is_uniform = plain.noise.noise.is_uniform
    if is_uniform and (rough.noise.noise.is_uniform or not rough.leaves_plain_noise):
        return plain
    best, half, full = (
        plain if is_uniform else plain.refitted(plain.weighing(plain.data, power)) for power in _POWERS
    )
    # The weights come from these very residuals, which flatters the stronger ones.
    if (gain := Gain.of(paired_sums(errors(best), errors(half)))).value > 0 and gain.is_clear(
        CLEAR_DIFFERENCE
    ):
        best = half
    gain = Gain.of(paired_sums(errors(best), errors(full)))
    weights = rough.data.weights[cells]
    is_rough_better = rough.leaves_plain_noise or errors(rough) @ weights < errors(best) @ weights
    if is_rough_better or gain.value > 0 or not gain.is_clear():
        full = _searched((rough if is_rough_better else full).weighing(plain.data), request)
        gain = Gain.of(paired_sums(errors(best), errors(full)))
        # Components that were picked from the noise flatter a fit's leave-one-out errors.
        is_smaller = full.trial.train.n_parameters <= best.trial.train.n_parameters
        is_better = gain.value > 0 or (is_smaller and (full.leaves_plain_noise or not gain.is_clear()))
        # In thin data a new search can lose the signal, and its weights then describe that and not the noise.
        has_signal = full.search.hidden_variance < _MOSTLY_HIDDEN
        if is_better and has_signal and full.trial.fit.elbo > best.trial.fit.elbo:
            best = full
    if best.trial is not best.search.best:
        settings = request.settings
        best.search.converged = sweeps.converge(
            best.trial.fit, settings.tol, settings.max_iter, settings.report
        )
        best = CellFit(best.data, Trial.of(best.trial.fit, best.trial.train.order, best.data), best.search)
    return best


def _fit_without(fit: CellFit, request: Request, mask: Array) -> Posterior:
    """From nothing, since a start from `fit` would remember the cells."""
    data = GappyArray(fit.data.values, fit.data.observed & ~mask, None, None)
    rough = replace(request.settings, tol=max(request.settings.tol, 0.02))
    again = _searched(
        data, request._replace(ranks=fit.trial.train.ranks, order=fit.trial.train.order, settings=rough)
    )
    return SlicePosterior.of(again.trial.fit, again.trial.train.order, again.unit * fit.unit)


def _under_white_noise(fit: CellFit) -> Posterior:
    return SlicePosterior.of(fit.trial.fit, fit.trial.train.order, fit.unit).with_hidden(
        fit.search.hidden_variance
    )


def _under_learned_noise(fit: CellFit) -> tuple[Posterior, NoiseModel]:
    (noise, _, noise_std), order = fit.noise, fit.trial.train.order
    middle = np.square(fit.data.weights * noise.block_std(fit.signal) / fit.trial.noise_std)
    sandwich = fit.data.with_weights(middle, order)
    posterior = SlicePosterior.of(
        fit.trial.fit, order, fit.unit, sandwich=sandwich, noise_std=noise_std * fit.unit
    )
    # A residual holds its own cell's noise, less what the fit kept, and the fit's error from other cells.
    kept, variances = 1 - fit.leverages, np.square(posterior.std({}) / fit.unit)
    # A new cell's level is looked up by a prediction that has not seen it.
    signal = fit.signal - fit.residuals * fit.leverages / kept
    for _ in range(2):
        shares = kept * (kept + variances / np.square(noise.block_std(signal)))
        noise = learned(fit.residuals, fit.data.observed, signal, 1 - shares, noise).noise
    # Hidden components are part of the residuals, and a prediction must not count them twice.
    share = fit.search.hidden_variance
    levels = replace(noise.scaled(fit.unit), std=noise.std / noise_std)
    return posterior.with_hidden(share, levels), replace(
        levels, std=noise.std * fit.unit * math.sqrt(1 - min(share, _MOSTLY_HIDDEN))
    )


def _outcome(fit: CellFit, posterior: Posterior) -> Outcome:
    (train, best, _), search = fit.trial, fit.search
    # As a dense fit: of a complete array with as many cells as were observed.
    cores = (train * math.sqrt(fit.data.share)).cores
    variance = (posterior.noise_std / fit.unit) ** 2
    summary = Fit(cores, np.ones(0), 1.0, variance, tuple(best.history), 0.0, search.converged, search.capped)
    rivals = [(*model, best.elbo + (elbo - search.best.fit.elbo)) for model, elbo in search.others.items()]
    candidates = [(train.order, posterior.mean.ranks, best.elbo), *sorted(rivals, key=lambda row: -row[2])]
    return Outcome(
        posterior, NoiseModel(posterior.noise_std), CellRecord(), summary, candidates, fit.data.observations
    )
