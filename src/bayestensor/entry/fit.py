"""The whole fit of a table.

1. Learn the field on the target itself, and leave out the gross errors that it reveals.
2. Without one fold, choose the ranks, the order of a train, and whether to keep a field.
3. Calibrate the error bars on that fold.
4. Finish the sweeps on all rows.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry import outliers
from bayestensor.entry.data.blocks import N_FOLDS
from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.data.units import Units
from bayestensor.entry.field import cells
from bayestensor.entry.field.field import Field
from bayestensor.entry.field.learning import Family
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.readings import Readings
from bayestensor.entry.field.space import Space
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.inference.ascent import Settings, TableFit, put_on, settle
from bayestensor.entry.predictive.calibration import calibrated
from bayestensor.entry.predictive.checks import Checks, checked
from bayestensor.entry.predictive.components import Components
from bayestensor.entry.predictive.discrepancy import Discrepancy
from bayestensor.entry.predictive.distribution import Calibration
from bayestensor.entry.predictive.posterior import Latent, Posterior, relative_noise
from bayestensor.entry.selection import ordering
from bayestensor.entry.selection.choice import Choice, Chosen, white_noise
from bayestensor.entry.selection.overfitting import polished
from bayestensor.entry.selection.search import FEW_SWEEPS, MANY_SWEEPS
from bayestensor.entry.selection.smoothness import LONG_CHAIN, with_best_smoothness
from bayestensor.entry.selection.start import is_flat
from bayestensor.foundations.typing import Array

# Further folds are held out in turn until the error bars rest on this many rows.
_ENOUGH_HELD_OUT = 1000


class Options(NamedTuple):
    choose_ranks: bool
    choose_order: bool
    field: bool | None
    """None leaves it to the held-out rows."""
    keep_outliers: bool


class Screened(NamedTuple):
    problem: Problem
    """With a standardised target."""
    units: Units
    alone: Precision | None
    """The field of that target, without a tensor."""
    n_outliers: int = 0
    limit: float = np.inf
    """The residual beyond which readings were left out, in the target's own units."""


class Result(NamedTuple):
    posterior: Posterior
    components: list[Components]
    units: Units
    history: Array
    """The ELBO, in the target's own units, as are the limit and the errors."""
    converged: bool
    n_outliers: int
    outlier_limit: float
    held_out_errors: dict[str, float]
    limited: bool
    flat: bool


def fitted(problem: Problem, form: Form, options: Options, settings: Settings) -> Result:
    """From a problem in the target's own units."""
    problem, units, alone, n_outliers, limit = screened(problem.with_folds(), options)

    table = problem.without(problem.first_fold)
    resolution = Resolution(table, problem.priors, problem.noise_mode)
    discrepancy = Discrepancy.of(alone) if alone else None
    alone = alone.on(table, None) if alone and options.field is not False else None
    choice = Choice(problem, resolution, options.choose_ranks, settings, alone)
    chosen = ordering.choose_with_order(choice, form) if options.choose_order else choice.first(form)
    chosen = choice.final(chosen, needs_field=bool(options.field))
    fit, overfits = polished(chosen.fit, settings)
    if isinstance(form, TensorTrain):
        order = min(fit.form.order, fit.form.order[::-1]) if options.choose_order else form.order
        fit = ordering.facing(fit, order)
    field = _predicting_field(chosen._replace(fit=fit), alone)

    checks = _checks(chosen._replace(fit=fit), field, problem, settings)

    for mode, factor in enumerate(fit.factors):
        if options.choose_ranks or len(factor.mean) > LONG_CHAIN:
            fit.factors[mode] = with_best_smoothness(factor, fit.noise.count)
    resolution.restore(fit)
    put_on(fit, problem.without(None))
    converged = settle(fit, settings, FEW_SWEEPS if overfits else settings.max_iter) or overfits
    if field is not None:
        field = fit.noise.inverse if chosen.share == 1 else field.on(fit.entries, field.readings.profile)

    noise = field.noise_variance if field else fit.noise.variance
    calibration = calibrated(checks, noise * _relative_noise(fit)[1], field is not None, problem.n_entries)
    return Result(
        _posterior(fit, chosen.share, field, calibration, problem.space, discrepancy),
        [Components.of(fit, mode) for mode in range(form.n_modes)],
        units,
        np.array(fit.history) - fit.noise.count * np.log(units.scale),
        converged,
        n_outliers,
        limit,
        {kind: units.scale * error for kind, error in checks.errors().items()},
        chosen.limited,
        field is None and is_flat(fit),
    )


def screened(problem: Problem, options: Options) -> Screened:
    """The farthest errors hide the others, so the search is repeated without them."""
    found = None
    if problem.first_fold is not None:
        table, found = cells.numbered(problem.table, problem.space)
        problem = replace(problem, table=table)
    whole = current = _standardised(problem, found)
    most = max(outliers.LARGEST_SHARE * problem.n_entries, 2)
    resolution = outliers.resolution(problem.table)
    while current.alone is not None and not options.keep_outliers:
        errors = outliers.gross_errors(
            current.problem.table, current.alone, resolution / current.units.scale, most - current.n_outliers
        )
        if errors is None:
            break
        units, before = current.units, current
        problem = replace(
            problem, table=problem.table.changed(partial(errors.left_out, units.offset, units.scale))
        )
        current = _standardised(problem, found)._replace(
            n_outliers=before.n_outliers + errors.n_entries,
            limit=min(before.limit, units.scale * errors.limit),
        )
    # If all else is constant, even one event is the data.
    return current if current.units.spread else whole


def _standardised(problem: Problem, found: cells.Cells | None) -> Screened:
    units = Units.of(problem.table)
    problem = replace(problem, table=problem.table.changed(units.standardised))
    if found is None or not units.spread:
        return Screened(problem, units, None)
    readings = Readings.of(problem.table, found)
    family = Family(found.space, len(readings.seen), readings.typical_weight)
    alone = Precision(readings, family, family.start).learned(readings.residuals(problem.table, None))
    return Screened(problem, units, alone)


def _predicting_field(chosen: Chosen, alone: Precision | None) -> Precision | None:
    """The field of what the tensor's share leaves."""
    fit, _, share = chosen
    if alone is None or not isinstance(fit.noise, Field):
        return None
    inverse = fit.noise.inverse
    if share == 1:
        return inverse
    start = replace(inverse, parameters=alone.parameters)
    return start.learned(inverse.readings.residuals(fit.entries, fit.moments(), share))


def _checks(chosen: Chosen, field: Precision | None, problem: Problem, settings: Settings) -> Checks:
    fit, _, share = chosen
    parts = [checked(fit, share, field, _relative_noise(fit)[0])]
    for fold in range(1, 0 if problem.first_fold is None else N_FOLDS):
        if sum(part.weight @ (part.kind == 0) for part in parts) >= _ENOUGH_HELD_OUT:
            break
        other = fit.copy()
        Resolution(problem.without(fold), problem.priors, problem.noise_mode).follow(other)
        settle(other, settings, MANY_SWEEPS, MANY_SWEEPS)
        its_field = field and field.on(other.entries, field.readings.profile)
        parts.append(checked(other, share, its_field, _relative_noise(other)[0]))
    return Checks.joined(parts)


def _posterior(
    fit: TableFit,
    share: float,
    field: Precision | None,
    calibration: Calibration,
    space: Space,
    discrepancy: Discrepancy | None,
) -> Posterior:
    core, noise = fit.core, white_noise(fit)
    return Posterior(
        fit.form,
        [Latent(factor.prior, factor.sites) for factor in fit.factors],
        share * core.mean,
        share**2 * core.covariance,
        share * core.intercept,
        share**2 * core.intercept_variance,
        noise.mode,
        Latent(noise.profile.prior, noise.profile.sites) if noise.profile else None,
        _relative_noise(fit)[1],
        calibration,
        space,
        field.kriging(field.readings.residuals(fit.entries, fit.moments(), share, False).mean)
        if field
        else None,
        discrepancy,
    )


def _relative_noise(fit: TableFit) -> tuple[tuple[int, Array] | None, float]:
    """Where the noise varies: its mode, and the variance at each site over the mean; and that mean."""
    noise = white_noise(fit)
    if noise.mode is None or noise.profile is None:
        return None, 1.0
    by_site = relative_noise(noise.profile.mean, noise.profile.second)
    mean = float(np.average(by_site, weights=fit.entries.readings_by_site(noise.mode)))
    return (noise.mode, by_site / mean), mean
