"""The fit of an array with a weight on each cell, from start to end. A gap has the weight zero.

The first fit takes the noise as white, and stands if its residuals agree. Otherwise the outliers become
gaps, the noise model gives the other cells their weights, and leave-one-out errors say how far to follow it.
"""

import contextlib
import functools
import math
from dataclasses import replace

import numpy as np

from bayestensor.completion.cell_fit import MOSTLY_HIDDEN, CellFit
from bayestensor.completion.data import Disconnected, GappyArray
from bayestensor.completion.noise.outliers import from_low_ranks, looks_white, without_outliers
from bayestensor.completion.noise.weights import weighted
from bayestensor.completion.predictive.empty_fibres import with_empty_fibres
from bayestensor.completion.predictive.posterior import SlicePosterior
from bayestensor.completion.predictive.regions import with_regions
from bayestensor.completion.selection.search import GapSearch
from bayestensor.completion.selection.trials import quick_ranks
from bayestensor.dense.noise import dependence
from bayestensor.dense.noise.cells import CellRecord, unobserved_fibres
from bayestensor.dense.noise.learning import learned
from bayestensor.dense.noise.model import NO_NOISE, NoiseModel
from bayestensor.dense.train.fit import LEAST_SPARE, Outcome, Request
from bayestensor.dense.train.posterior import Posterior
from bayestensor.dense.train.sweeps import Fit
from bayestensor.dense.train.views import MaskedPosterior
from bayestensor.foundations.trains.train import Train
from bayestensor.foundations.typing import Array


def is_affordable(train: Train) -> bool:
    """Whether a fit with weights on cells is quick at nearly these ranks."""
    return 2 * max(quick_ranks([core.shape[1] for core in train.cores], train.ranks)) > max(train.ranks)


def fit_cells(values: Array, observed: Array, request: Request) -> Outcome:
    count, is_nonnegative = int(np.count_nonzero(observed)), not np.any((values < 0) & observed)
    outcome = _fit_distinct(values, observed, request) if request.learns_noise else None
    outcome = outcome or _fit(values, observed, request)
    record = replace(outcome.record.with_gaps(observed), is_nonnegative=is_nonnegative)
    if record.unobserved is not None:
        outcome = outcome._replace(posterior=with_regions(outcome.posterior, record.unobserved))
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
    fit = CellFit.searched(
        GappyArray(values, observed, request.noise_std, request.noise_ratio), request, request.start
    )
    if not request.learns_noise or looks_white(fit):
        fit = fit.converged()
        return _outcome(fit, _under_white_noise(fit))
    rough = from_low_ranks(fit, values, request)
    if not (fit.search.is_at_floor() and rough.is_exact):
        cleaned = without_outliers(fit, rough, values, request)
        # Outliers stand out from noise. Without any, they are the data: rare counts, say.
        fit = fit if cleaned.search.is_at_floor() else cleaned
    outliers = np.argwhere(observed & ~fit.data.observed)
    record = CellRecord(outliers if len(outliers) else None)
    # Residuals that are rounding, or mostly signal too faint to be found, say nothing of the noise.
    shows_noise = not fit.search.is_at_floor() and fit.search.hidden_variance < MOSTLY_HIDDEN
    fit = (weighted(fit, rough, request) if shows_noise else fit).converged()
    shows_noise = shows_noise and fit.noise.noise_std > 0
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


def _fit_without(fit: CellFit, request: Request, mask: Array) -> Posterior:
    """From nothing, since a start from `fit` would remember the cells."""
    data = GappyArray(fit.data.values, fit.data.observed & ~mask, None, None)
    rough = replace(request.settings, tol=max(request.settings.tol, 0.02))
    search = GapSearch(data, fit.trial.train.ranks, fit.trial.train.order, rough)
    search.choose(None)
    return SlicePosterior.of(search.best.fit, search.best.train.order, data.observations.unit * fit.unit)


def _under_white_noise(fit: CellFit) -> Posterior:
    return (
        SlicePosterior.of(fit.trial.fit, fit.trial.train.order, fit.unit)
        .with_hidden(fit.search.hidden_variance)
        .widened(fit.search.widening)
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
    return posterior.with_hidden(share, levels).widened(fit.search.widening), replace(
        levels, std=noise.std * fit.unit * math.sqrt(1 - min(share, MOSTLY_HIDDEN))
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
