"""The first sweeps of a fit, with white noise."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings, TableFit, settle
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.selection.ranks import growth, search

# The start supposes little noise, so that the first sweeps follow the data and do not shrink to the mean.
_FIRST_NOISE_PRECISION = 10.0
_FLAT = 0.002


def warm_fit(
    problem: Problem, resolution: Resolution, form: Form, automatic: bool, settings: Settings
) -> TableFit:
    """At the form's ranks, or at those where a search for the best ones starts."""
    n_sites, count = problem.table.n_sites, problem.table.size()[1]
    form = form.longest_first(n_sites)
    usual = search.first_ranks(form, n_sites, count, settings.max_rank if automatic else None)

    def warm(ranks: tuple[int, ...]) -> TableFit:
        table, priors = resolution.at(resolution.first_strides(count))
        noise, table = Noise(0, _FIRST_NOISE_PRECISION).on(table, None)
        priors = [prior.of_components(np.zeros(1, int)) for prior in priors]
        fit = growth.started(replace(form, ranks=ranks), priors, noise, table, settings.rng)
        search.warm_up(fit, resolution, settings)
        return fit

    fit = warm(usual if automatic else form.ranks)
    # A start can have too few waves for one to resemble the data, or more than the data can support.
    other = form.ranks if automatic else tuple(map(max, usual, form.ranks, strict=True))
    if other != fit.form.ranks and is_flat(fit):
        fit = search.trimmed(warm(other), form.ranks, settings)
    for mode, (factor, given) in enumerate(zip(fit.factors, problem.priors, strict=True)):
        if len(given.lengthscale) > 1:
            prior = replace(factor.prior, lengthscale=given.lengthscale)
            fit.factors[mode] = replace(factor, prior=prior, divergence=np.inf)
            fit.history.clear()
    if problem.noise_mode is not None:
        assert isinstance(fit.noise, Noise)
        fit.noise = fit.noise.varying(problem.noise_mode, problem.priors[problem.noise_mode])
        fit.history.clear()
    if not fit.history:
        settle(fit, settings, search.MANY_SWEEPS)
    return fit


def is_flat(fit: TableFit) -> bool:
    """Whether the target varies, but the fitted mean hardly does."""
    count, total, squares, observed = fit.entries.total(partial(_squares, fit.moments()))
    return bool(observed > 0 and squares - total * (total / count) < _FLAT * observed)


def _squares(moments: Moments, block: Observed) -> Sums:
    mean = moments.mean(block)
    return block.copies.sum(), block.copies @ mean, block.copies @ mean**2, block.copies @ block.target**2
