"""A whole fit of a table: choose the model without one fold, check it on that fold, finish it on all rows."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry import stations
from bayestensor.entry.data.blocks import N_FOLDS, Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.forms import Form
from bayestensor.entry.inference import factor as factors
from bayestensor.entry.inference.ascent import Settings, TableFit, hold_out, settle
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.predictive import calibration
from bayestensor.entry.predictive.posterior import Latent, Posterior, relative_noise
from bayestensor.entry.priors import Prior
from bayestensor.entry.problem import Problem
from bayestensor.entry.remoteness import Remoteness
from bayestensor.entry.selection import search
from bayestensor.entry.selection.overfitting import polished
from bayestensor.entry.selection.smoothness import LONG_CHAIN, with_best_smoothness
from bayestensor.foundations import packed
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array

# Further folds are held out in turn until the error bars rest on this many rows.
_ENOUGH_HELD_OUT = 1000
_SWEEPS_TO_FORGET = 10
_SWEEPS_TO_LEARN = 4
_FLAT = 0.002


class Chosen(NamedTuple):
    fit: TableFit
    limited: bool
    """Whether a limit on the ranks stopped the search."""
    searched: bool
    """Whether the ranks were searched, since the smoothness was chosen."""


class Components(NamedTuple):
    """How one mode's latent functions are shown."""

    order: Array
    """The most important first."""
    scale: Array
    """In that order: what gives each a unit root mean square over the readings, and a positive peak."""


class Result(NamedTuple):
    posterior: Posterior
    components: list[Components]
    history: list[float]
    converged: bool
    flat: bool
    n_readings: float
    """How many readings the bound is of."""


def choose(problem: Problem, form: Form, automatic: bool, settings: Settings) -> Chosen:
    """Fit all but the first fold, at the form's ranks or at the best ones."""
    usual = problem.first_form(form, settings.max_rank if automatic else None)
    form = form.longest_first(problem.table.n_sites)
    fit = stations.warm_fit(problem, usual if automatic else form, settings)
    # A start can have too few waves for one to resemble the data, or more than the data can support.
    other = form.ranks if automatic else tuple(map(max, usual.ranks, form.ranks))
    if other != fit.form.ranks and _is_flat(fit):
        fit = problem.warm_fit(replace(form, ranks=other), settings)
        fit = search.trimmed(fit, form.ranks, settings)
    for mode, (factor, given) in enumerate(zip(fit.factors, problem.priors, strict=True)):
        if len(given.lengthscale) > 1:
            prior = replace(factor.prior, lengthscale=given.lengthscale)
            fit.factors[mode] = replace(factor, prior=prior, divergence=np.inf)
            fit.history.clear()
    if problem.noise_mode is not None:
        fit.noise = _varying(fit.noise, problem.noise_mode, problem.priors[problem.noise_mode])
        fit.history.clear()
        settle(fit, settings, _SWEEPS_TO_FORGET)
    if automatic:
        return Chosen(*search.best_ranks(fit, problem.resolution, settings), searched=True)
    if problem.resolution.adapt(fit) or not fit.history:
        settle(fit, settings, _SWEEPS_TO_LEARN)
    return Chosen(fit, limited=False, searched=False)


def finish(chosen: Chosen, problem: Problem, settings: Settings) -> Result:
    """Calibrate the error bars, then give the fit its held-out rows."""
    fit, overfits = polished(chosen.fit, settings)
    held_out = _held_out_sums(fit)
    for fold in range(1, N_FOLDS if problem.can_hold_out else 0):
        if held_out[0].sum() >= _ENOUGH_HELD_OUT:
            break
        other = fit.copy()
        hold_out(other, fit.entries, fold)
        settle(other, settings, _SWEEPS_TO_FORGET, _SWEEPS_TO_FORGET)
        held_out += _held_out_sums(other)

    for mode, factor in enumerate(fit.factors):
        if chosen.searched or len(factor.mean) > LONG_CHAIN:
            fit.factors[mode] = with_best_smoothness(factor, fit.noise.count)
    problem.resolution.restore(fit)
    hold_out(fit, problem.table, None)
    converged = settle(fit, settings, _SWEEPS_TO_LEARN if overfits else settings.max_iter) or overfits
    noise, core, mean_relative = fit.noise, fit.core, _relative_noise(fit)[1]
    posterior = Posterior(
        fit.form,
        [Latent(factor.prior, factor.sites) for factor in fit.factors],
        core.mean,
        core.covariance,
        core.intercept,
        core.intercept_variance,
        noise.mode,
        None if noise.profile is None else Latent(noise.profile.prior, noise.profile.sites),
        mean_relative,
        calibration.calibrated(
            held_out, noise.variance * mean_relative, mean_relative / noise.precision, problem.n_entries
        ),
        Remoteness.of(fit, problem.n_entries),
        stations.StationDoubt.of(problem, fit.form, settings),
    )
    return Result(
        posterior,
        [_components(fit, mode) for mode in range(fit.form.n_modes)],
        fit.history,
        converged,
        _is_flat(fit),
        problem.count,
    )


def _is_flat(fit: TableFit) -> bool:
    """Whether the target varies, but the fitted mean hardly does."""
    total, squares, observed = fit.entries.total(partial(_squares, fit.moments()))
    return bool(observed > 0 and squares - total**2 / fit.noise.count < _FLAT * observed)


def _squares(moments: Moments, block: Observed) -> Sums:
    mean = moments.mean(block)
    return block.copies @ mean, block.copies @ mean**2, block.copies @ block.target**2


def _components(fit: TableFit, mode: int) -> Components:
    factor = fit.factors[mode]
    squares = factor.mean**2
    order = np.argsort(-(squares * packed.diagonal(factor.sites.precision)).sum(axis=0), kind="stable")
    size = np.sqrt(np.average(squares, axis=0, weights=fit.entries.readings_by_site(mode)))
    peaks = np.take_along_axis(factor.mean, squares.argmax(axis=0)[None], axis=0)[0]
    return Components(order, (np.copysign(1, peaks) / np.where(size > 0, size, 1))[order])


def _held_out_sums(fit: TableFit) -> Array:
    relative, mean_relative = _relative_noise(fit)
    return calibration.held_out_sums(fit.entries, fit.moments(), fit.noise.variance * mean_relative, relative)


def _relative_noise(fit: TableFit) -> tuple[Array | None, float]:
    """Where the noise varies: its variance at each site over the mean, and that mean of `relative_noise`."""
    if fit.noise.mode is None or fit.noise.profile is None:
        return None, 1.0
    by_site = relative_noise(fit.noise.profile.mean, fit.noise.profile.second)
    mean = float(np.average(by_site, weights=fit.entries.readings_by_site(fit.noise.mode)))
    return by_site / mean, mean


def _varying(noise: Noise, mode: int, prior: Prior) -> Noise:
    """With a log precision along the mode that starts near zero."""
    prior = replace(
        prior, variance=np.array([0.25]), lengthscale=prior.lengthscale[:1] / 10, learns_lengthscale=True
    )
    zeros = np.zeros((len(prior.coordinates), 1))
    profile = factors.start(prior.moved(np.zeros((len(prior.hyperparameters), 1))), zeros, zeros).updated(
        Sites(zeros + 1, zeros)
    )
    return replace(noise, mode=mode, profile=profile)
