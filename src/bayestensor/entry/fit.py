"""The whole fit of a table.

1. If it is wide, set aside the modes that show no effect.
2. Learn the field on the target itself. It settles gross errors and likelihoods.
3. Without one fold, choose the ranks, the order of a train, and whether to keep a field.
4. Calibrate the error bars on that fold.
5. Finish the sweeps on all rows.
6. If the model shows varying noise, a missed mode, or that the second step was misled, go through them again.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.problem import Problem
from bayestensor.entry.data.resolution import Resolution
from bayestensor.entry.field.field import Field
from bayestensor.entry.forms import Form, TensorTrain, Tucker
from bayestensor.entry.inference.ascent import Settings, TableFit, put_on, settle
from bayestensor.entry.likelihoods import propagation
from bayestensor.entry.model import Model, held_out_checks
from bayestensor.entry.predictive.components import Components
from bayestensor.entry.predictive.posterior import Posterior
from bayestensor.entry.predictive.targets import CheckedTarget
from bayestensor.entry.preparation import SETTLED, Prepared, Source, prepared, screened
from bayestensor.entry.priors.structural import StructuralPrior
from bayestensor.entry.selection.choice import Choice
from bayestensor.entry.selection.fields import final_field, with_predicting_field
from bayestensor.entry.selection.overfitting import polished
from bayestensor.entry.selection.ranks import ordering
from bayestensor.entry.selection.ranks.search import FEW_SWEEPS, WORTHWHILE
from bayestensor.entry.selection.ranks.start import is_flat
from bayestensor.entry.selection.terms.relevance import missed_modes, relevant_modes
from bayestensor.entry.selection.terms.smoothness import LONG_CHAIN, with_best_place, with_best_smoothness
from bayestensor.entry.selection.terms.structure import with_trend
from bayestensor.foundations.typing import Array

_MOST_REVISIONS = 3
# NumPy's limit.
_MOST_CORE_AXES = 64
# The share of the variance of the field alone's errors below which a model can show what that could not.
_SHARPER = 0.75
# Errors of less variance are those of approximation, and say nothing of a likelihood.
_NOISELESS = 1e-6


class Options(NamedTuple):
    choose_ranks: bool
    choose_order: bool
    field: bool | None
    """None leaves it to the held-out rows."""
    keep_outliers: bool
    find_noise_mode: bool


class Result(NamedTuple):
    modes: list[int]
    """Those of the problem that the model has."""
    posterior: Posterior
    components: list[Components]
    targets: list[CheckedTarget]
    history: Array
    """The ELBO, in the target's own units."""
    converged: bool
    n_outliers: int
    outlier_limit: float
    """In units of the latent."""
    limited: bool
    flat: bool


def fitted(problem: Problem, form: Form, options: Options, settings: Settings) -> Result:
    """From a problem in the target's own units."""
    problem, is_free = problem.with_folds(), options.choose_order or not isinstance(form, TensorTrain)
    modes = relevant_modes(problem) if options.choose_ranks and is_free else list(range(form.n_modes))
    while True:
        if isinstance(form, Tucker) and len(modes) > _MOST_CORE_AXES:
            raise ValueError(
                f"The target may depend on {len(modes)} columns, and a Tucker core holds at most "
                f"{_MOST_CORE_AXES}. Use the CP or the train form."
            )
        model = _best_model(problem.keeping(modes), form.of_fewer_modes(len(modes)), options, settings)
        if len(modes) == len(problem.priors):
            break
        if not (missed := missed_modes(problem, modes, model.prepared.latents.table, model.cavities)):
            break
        modes = sorted(modes + missed)

    fit, latents, targets = model.fit, model.prepared.latents, model.targets
    return Result(
        modes,
        model.posterior(),
        [Components.of(fit, mode) for mode in range(len(modes))],
        targets,
        np.array(fit.history) + latents.log_slope + model.prepared.log_normaliser,
        model.converged,
        model.prepared.n_outliers,
        model.prepared.limit,
        model.limited,
        model.field is None and is_flat(fit),
    )


def _best_model(problem: Problem, form: Form, options: Options, settings: Settings) -> Model:
    first = prepared(Source.of(problem, options.keep_outliers, options.find_noise_mode))
    model = _modelled(first, form, options, settings)
    if (mended := _mended(first, model)) is None:
        return model
    rival = _modelled(mended, form, options, settings)
    return model if _is_clearly_worse(rival, model) else rival


def _modelled(start: Prepared, form: Form, options: Options, settings: Settings) -> Model:
    problem, alone = start.problem(), start.alone
    table = problem.without(problem.first_fold)
    resolution = Resolution(table, problem.priors, problem.noise_mode)
    alone = alone.on(table, None) if alone and options.field is not False else None
    trending = start.structure.trending
    is_carried_on = bool(trending) or any(isinstance(prior, StructuralPrior) for prior in problem.priors)
    choice = Choice(problem, resolution, options.choose_ranks, settings, alone, is_carried_on)
    chosen = ordering.choose_with_order(choice, form) if options.choose_order else choice.first(form)
    chosen = choice.final(chosen, needs_field=bool(options.field))
    fit, overfits = polished(with_best_place(chosen.fit), settings)
    if isinstance(form, TensorTrain):
        order = min(fit.form.order, fit.form.order[::-1]) if options.choose_order else form.order
        fit = ordering.facing(fit, order)
    chosen, field = with_predicting_field(chosen._replace(fit=fit), alone)

    checks = held_out_checks(chosen, field, problem, settings)

    for mode, factor in enumerate(fit.factors):
        if options.choose_ranks or len(factor.mean) > LONG_CHAIN:
            fit.factors[mode] = with_best_smoothness(factor, fit.noise.count)
        if mode in trending:
            fit.factors[mode] = with_trend(fit.factors[mode])
    converged = _finished(fit, problem, resolution, settings, FEW_SWEEPS if overfits else settings.max_iter)
    field = final_field(chosen, field)
    model = Model(
        start, fit, chosen.share, field, checks, converged or overfits, chosen.limited, start.structure
    )
    return _propagated(model, settings) if fit.entries.has_excess else model


def _finished(
    fit: TableFit, problem: Problem, resolution: Resolution, settings: Settings, most_sweeps: int
) -> bool:
    """Sweep all rows and sites, and say whether that converged.

    Many modes converge slowly and have many sites, so they converge on merged ones and take one last sweep.
    """
    if is_merged := fit.form.is_wide and max(fit.entries.strides, default=1) > 1:
        Resolution(problem.without(None), problem.priors, problem.noise_mode).follow(fit)
        converged = settle(fit, settings, most_sweeps)
    resolution.restore(fit)
    put_on(fit, problem.without(None))
    return (settle(fit, settings, 1) or converged) if is_merged else settle(fit, settings, most_sweeps)


def _propagated(model: Model, settings: Settings) -> Model:
    """With sites that the whole model has revised."""
    start, fit, field = model.prepared, model.fit, model.field
    for _ in range(_MOST_REVISIONS):
        revision = propagation.revised(start.latents.table, model.cavities, start.latents.components)
        if revision.change < SETTLED:
            return replace(model, prepared=replace(start, log_normaliser=revision.log_normaliser))
        start = start.after(revision)
        table = replace(start.source.problem, table=revision.table).without(None)
        if isinstance(fit.noise, Field):
            fit.noise = replace(
                fit.noise, inverse=fit.noise.inverse.reread(table, fit.noise.inverse.readings.profile)
            )
        put_on(fit, table)
        settle(fit, settings, min(FEW_SWEEPS, settings.max_iter))
        if field is not None:
            field = field.reread(table, field.readings.profile)
        model = replace(model, prepared=start, field=field)
    return model


def _mended(first: Prepared, model: Model) -> Prepared | None:
    """A better start: where the noise varies, or with what a model much sharper than the field has shown."""
    source, latest = first.source, model.prepared
    is_open = (
        source.finds_noise_mode
        or latest.latents.table.has_excess
        or any(len(each) > 1 for each in source.options)
    )
    if not is_open or source.problem.first_fold is None:
        return None
    if not len((sample := model.sample).mean) or sample.spread < _NOISELESS:
        return None
    is_sharper = first.sample is None or sample.spread < _SHARPER * first.sample.spread
    if is_sharper and (better := latest.better_likelihoods(sample)) is not None:
        return screened(source, better, first.alone)
    # A tensor can take uneven noise for a rough function, which the field alone cannot.
    mended = latest.with_noise_mode(model.field is None, sample, first.sample)
    has_moved = is_sharper and latest.latents.table is not first.latents.table
    return mended.relearned() if has_moved else None if mended is latest else mended


def _is_clearly_worse(rival: Model, model: Model) -> bool:
    ratios = [
        new.errors["rows"] / old.errors["rows"]
        for new, old in zip(rival.targets, model.targets, strict=True)
        if old.errors.get("rows") and "rows" in new.errors
    ]
    return bool(ratios and np.mean(ratios) > 1 + WORTHWHILE)
