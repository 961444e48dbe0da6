"""New components: where they start, and the sweeps that give them a chance."""

from dataclasses import replace

import numpy as np

from bayestensor.entry.data.entries import Entries
from bayestensor.entry.forms import Form, TensorTrain
from bayestensor.entry.inference import factor as factors
from bayestensor.entry.inference.core import unfitted
from bayestensor.entry.inference.factor import Factor
from bayestensor.entry.inference.noise import Noise
from bayestensor.entry.inference.sweep import Fit, sweep, update_factors
from bayestensor.entry.priors import Prior
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_NURSING_SWEEPS = 3


def started(form: Form, priors: list[Prior], noise: Noise, entries: Entries, rng: np.random.Generator) -> Fit:
    """A first component with the main effects, grown to the form's ranks. The priors have one component."""
    # c Π(1 + gₖ / c) − c is nearly Σ gₖ if c is large, and sweeps are slow to move c. Many effects add.
    level = form.n_modes if form.is_wide else 1.0
    variance = 1 / (form.n_modes * level**2) if form.is_wide else _spread(form)
    parts = []
    for prior in priors:
        ones = np.ones((len(prior.coordinates), 1))
        parts.append(factors.start(replace(prior, variance=np.full(1, variance)), ones, ones))
    # Modes with few sites claim their effect first: one with many could take any effect, and explain none.
    simplest_first = tuple(sorted(form.order, key=lambda mode: len(priors[mode].coordinates)))
    single = replace(form, ranks=(1,) * len(form.ranks), order=simplest_first)
    # Constant factors tell the core nothing, so they go first: around a product of 1, they add their effects.
    core = unfitted([np.full(1, level ** (2 / len(single.core_shape))) for _ in single.core_shape])
    fit = Fit(single, parts, replace(core, mean=core.mean + level, intercept=-level), noise, entries)
    update_factors(fit)
    fit.factors = [factors.start(part.prior, part.mean, part.mean**2) for part in fit.factors]
    return grown(replace(fit, form=replace(single, order=form.order)), form.ranks, rng)


def grown(fit: Fit, ranks: tuple[int, ...], rng: np.random.Generator) -> Fit:
    """With new components, after a few sweeps that take those at face value.

    Until they find what is left to explain they are mostly uncertainty, and the bound would extinguish them.
    """
    old, form = fit.form, replace(fit.form, ranks=ranks)
    scales = [
        np.pad(scale, (0, size - len(scale)), constant_values=scale.min())
        for scale, size in zip(fit.core.scales, form.core_shape, strict=True)
    ]
    parts = list(fit.factors)
    for mode in form.order:
        parts[mode] = _widened(parts[mode], old, form, mode, rng)
    fit = replace(fit, form=form, factors=parts, core=unfitted(scales), history=[])
    for _ in range(_NURSING_SWEEPS):
        sweep(fit)
        fit.core = replace(fit.core, scales=scales)
        for mode, (factor, mean) in enumerate(zip(fit.factors, _at_unit_size(fit, old), strict=True)):
            is_old = _is_old(old, form, mode)
            second = _certain_of_new(mean, packed.select(factor.second, np.flatnonzero(is_old)), is_old)
            step = np.vstack([factor.step[0] * is_old, factor.step[1:]])
            fit.factors[mode] = replace(factor, mean=mean, second=second, divergence=np.inf, step=step)
    fit.history = []
    return fit


def _spread(form: Form) -> float:
    """How much a new component varies around its level. Over many modes that compounds, so it is less."""
    return min(1.0, (3 / form.n_modes) ** 2)


def _cells(form: Form, mode: int) -> Array:
    """Each component's position along the axes of the mode's factor."""
    shape = form.shape(form.rank_axes(mode))
    return np.indices(shape).reshape(len(shape), -1).T


def _is_old(old: Form, form: Form, mode: int) -> Array:
    return np.all(_cells(form, mode) < old.shape(old.rank_axes(mode)), axis=1)


def _widened(factor: Factor, old: Form, form: Form, mode: int, rng: np.random.Generator) -> Factor:
    prior, is_old, spread = factor.prior, _is_old(old, form, mode), _spread(form)
    if is_old.all():
        return factor
    mean = np.zeros((len(factor.mean), len(is_old)))
    mean[:, is_old] = factor.mean
    old_shape, shape = old.shape(old.rank_axes(mode)), form.shape(form.rank_axes(mode))
    for column, cell in enumerate(_cells(form, mode)):
        # A train has no core to scale new channels down, so nothing enters them until an update.
        if cell[0] < old_shape[0]:
            continue
        wave = np.sqrt(spread) * rng.choice([-1, 1]) * prior.wave(cell[0], rng)
        if len(cell) == 1:
            mean[:, column] = np.sqrt(1 - spread) + wave
        else:
            passes_on = cell[1] >= old_shape[1] and shape[0] - cell[0] == shape[1] - cell[1]
            mean[:, column] = passes_on * factor.mean[:, 0] + (cell[1] < old_shape[1]) * wave

    wide = factors.start(prior.widened(is_old, spread), mean, _certain_of_new(mean, factor.second, is_old))
    wide.pace[is_old] = factor.pace
    return wide


def _at_unit_size(fit: Fit, old: Form) -> list[Array]:
    """The means, with each new component or channel at the size that its prior expects.

    The core takes up the scale at its next update; in a train, the factor to the left does.
    """
    form, means = fit.form, []
    for mode, factor in enumerate(fit.factors):
        shape = form.shape(form.rank_axes(mode))
        means.append(factor.mean.reshape(len(factor.mean), shape[0], -1).copy())
    for place, mode in reversed(list(enumerate(form.order))):
        first_new = old.shape(old.rank_axes(mode))[0]
        size = np.sqrt(np.square(means[mode][:, first_new:]).sum(axis=2).mean(axis=0)) + np.finfo(float).tiny
        means[mode][:, first_new:] /= size[:, None]
        if isinstance(form, TensorTrain) and place > 0:
            means[form.order[place - 1]][:, :, first_new:] *= size
    return [mean.reshape(len(mean), -1) for mean in means]


def _certain_of_new(mean: Array, old_second: Array, is_old: Array) -> Array:
    """Second moments in which the new components have no variance."""
    second = packed.outer(mean)
    second[:, packed.pack(packed.positions(len(is_old))[np.ix_(is_old, is_old)])] = old_second
    return second
