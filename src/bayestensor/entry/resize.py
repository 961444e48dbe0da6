"""Starting a fit, and changing its ranks without losing what it has learned."""

from dataclasses import replace

import numpy as np

from bayestensor.entry import factor as factors
from bayestensor.entry.core import Core
from bayestensor.entry.entries import Entries
from bayestensor.entry.factor import Factor
from bayestensor.entry.forms import Form
from bayestensor.entry.noise import Noise
from bayestensor.entry.priors import Prior
from bayestensor.entry.sweep import Fit, sweep, update_factors
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array

_NURSING_SWEEPS = 3
_BRANCH = 0.2


def started(form: Form, priors: list[Prior], noise: Noise, entries: Entries, rng: np.random.Generator) -> Fit:
    """A first component that has the main effects, and waves for the others. The priors have one component."""
    parts = []
    for prior in priors:
        ones = np.ones((len(prior.coordinates), 1))
        parts.append(factors.start(replace(prior, variance=np.full(1, _spread(form))), ones, ones))
    single = replace(form, ranks=(1,) * len(form.ranks))
    # Constant factors tell the core nothing, so they go first: around a product of 1, they add their effects.
    core = _unfitted_core([np.ones(1) for _ in single.core_shape])
    fit = Fit(single, parts, replace(core, mean=core.mean + 1, intercept=-1.0), noise, entries)
    update_factors(fit)
    fit.factors = [factors.start(part.prior, part.mean, part.mean**2) for part in fit.factors]
    return grown(fit, form.ranks, rng)


def _spread(form: Form) -> float:
    """How much a new component varies around its level. Over many modes that compounds, so it is less."""
    return min(1.0, (3 / form.n_modes) ** 2)


def grown(fit: Fit, ranks: tuple[int, ...], rng: np.random.Generator) -> Fit:
    form = replace(fit.form, ranks=ranks)
    parts = []
    for mode, factor in enumerate(fit.factors):
        axes = form.rank_axes(mode)
        parts.append(_widened(factor, fit.form.shape(axes), form.shape(axes), _spread(form), rng))
    scales = [
        np.pad(scale, (0, size - len(scale)), constant_values=scale.min())
        for scale, size in zip(fit.core.scales, form.core_shape, strict=True)
    ]
    return replace(fit, form=form, factors=parts, core=_unfitted_core(scales), history=[])


def nurse(fit: Fit, old_ranks: tuple[int, ...]) -> None:
    """The first sweeps after growth, which take the new components at face value.

    Until they have found what is left to explain they are mostly uncertainty, and the bound would extinguish them.
    """
    scales = fit.core.scales
    for _ in range(_NURSING_SWEEPS):
        sweep(fit)
        fit.core = replace(fit.core, scales=scales)
        _take_at_face_value(fit, old_ranks)
    fit.history = []


def _take_at_face_value(fit: Fit, old_ranks: tuple[int, ...]) -> None:
    for mode, factor in enumerate(fit.factors):
        axes = fit.form.rank_axes(mode)
        is_old = _is_old(replace(fit.form, ranks=old_ranks).shape(axes), fit.form.shape(axes))
        mean = factor.mean
        if len(axes) == 1:  # The core takes up the scale.
            size = np.sqrt(np.mean(mean**2, axis=0))
            mean = mean / np.where(is_old | (size == 0), 1, size)
        second = _certain_of_new(mean, packed.select(factor.second, np.flatnonzero(is_old)), is_old)
        step = factor.step * [is_old, np.ones_like(is_old)]
        fit.factors[mode] = replace(factor, mean=mean, second=second, divergence=np.inf, step=step)


def without(fit: Fit, dropped: dict[int, list[int]]) -> Fit:
    """Without some positions of some ranks."""
    kept = [np.setdiff1d(np.arange(rank), dropped.get(axis, [])) for axis, rank in enumerate(fit.form.ranks)]
    form = replace(fit.form, ranks=tuple(map(len, kept)))

    def positions(axes: tuple[int | None, ...]) -> list[Array]:
        return [np.zeros(1, int) if axis is None else kept[axis] for axis in axes]

    parts = []
    for mode, factor in enumerate(fit.factors):
        axes = form.rank_axes(mode)
        keep = np.ravel_multi_index(np.ix_(*positions(axes)), fit.form.shape(axes)).ravel()
        parts.append(_narrowed(factor, keep))
    scales = [scale[keep] for scale, keep in zip(fit.core.scales, positions(form.core_axes), strict=True)]
    return replace(fit, form=form, factors=parts, core=_unfitted_core(scales), history=[])


def _unfitted_core(scales: list[Array]) -> Core:
    """A sweep begins with the core, so only its prior matters."""
    mean = np.zeros([len(scale) for scale in scales])
    return Core(mean, np.zeros((mean.size, mean.size)), scales, 0.0, 0.0, np.inf)


def _narrowed(factor: Factor, keep: Array) -> Factor:
    if len(keep) == factor.mean.shape[1]:
        return factor
    prior = replace(
        factor.prior, variance=factor.prior.variance[keep], lengthscale=factor.prior.lengthscale[keep]
    )
    narrow = factors.start(prior, factor.mean.take(keep, axis=1), packed.select(factor.second, keep))
    return replace(narrow, pace=factor.pace[keep])


def _is_old(old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    """For each component of a factor of the new shape."""
    return (np.indices(new).reshape(len(new), -1).T < old).all(axis=1)


def _widened(
    factor: Factor, old: tuple[int, ...], new: tuple[int, ...], spread: float, rng: np.random.Generator
) -> Factor:
    if old == new:
        return factor
    prior, is_old = factor.prior, _is_old(old, new)
    mean = np.empty((len(factor.mean), len(is_old)))
    mean[:, is_old] = factor.mean
    for column in np.flatnonzero(~is_old):
        mean[:, column] = _first_guess(
            factor, [int(i) for i in np.unravel_index(column, new)], old, spread, rng
        )

    variance = np.full(len(is_old), spread)
    lengthscale = np.full(len(is_old), np.median(prior.lengthscale))
    variance[is_old], lengthscale[is_old] = prior.variance, prior.lengthscale
    prior = replace(prior, variance=variance, lengthscale=lengthscale)
    wide = factors.start(prior, mean, _certain_of_new(mean, factor.second, is_old))
    wide.pace[is_old] = factor.pace
    return wide


def _first_guess(
    factor: Factor, cell: list[int], old: tuple[int, ...], spread: float, rng: np.random.Generator
) -> Array:
    wave = rng.choice([-1, 1]) * factor.prior.wave(max(cell), rng)
    if len(cell) == 1:
        return np.sqrt(1 - spread) + np.sqrt(spread) * wave
    # A train has no core to scale new channels down. They branch off faintly, and pass on like the first.
    passes = cell[0] == cell[1] and min(cell) >= max(old)
    return passes * factor.mean[:, 0] + _BRANCH * wave


def _certain_of_new(mean: Array, old_second: Array, is_old: Array) -> Array:
    """Second moments in which the new components have no variance."""
    second = packed.outer(mean)
    second[:, packed.pack(packed.positions(len(is_old))[np.ix_(is_old, is_old)])] = old_second
    return second
