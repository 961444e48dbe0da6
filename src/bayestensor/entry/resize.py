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
from bayestensor.entry.sweep import Fit
from bayestensor.foundations import packed
from bayestensor.foundations.typing import Array


def started(form: Form, priors: list[Prior], noise: Noise, entries: Entries, rng: np.random.Generator) -> Fit:
    """Constant factors, grown to the form's ranks. A prior has one length scale, or one for each component."""
    parts = []
    for mode, prior in enumerate(priors):
        shape, ones = form.shape(form.rank_axes(mode)), np.ones((len(prior.coordinates), 1))
        first = factors.start(replace(prior, lengthscale=prior.lengthscale[:1]), ones, ones)
        factor = _widened(first, (1,) * len(shape), shape, rng)
        lengthscale = np.resize(prior.lengthscale, form.width(mode))
        parts.append(replace(factor, prior=replace(factor.prior, lengthscale=lengthscale)))
    return Fit(form, parts, _unfitted_core([np.ones(size) for size in form.core_shape]), noise, entries)


def grown(fit: Fit, ranks: tuple[int, ...], rng: np.random.Generator) -> Fit:
    form = replace(fit.form, ranks=ranks)
    parts = []
    for mode, factor in enumerate(fit.factors):
        axes = form.rank_axes(mode)
        parts.append(_widened(factor, fit.form.shape(axes), form.shape(axes), rng))
    scales = [
        np.pad(scale, (0, size - len(scale)), constant_values=scale.min())
        for scale, size in zip(fit.core.scales, form.core_shape, strict=True)
    ]
    return replace(fit, form=form, factors=parts, core=_unfitted_core(scales), history=[])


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
    return factors.start(prior, factor.mean.take(keep, axis=1), packed.select(factor.second, keep))


def _widened(factor: Factor, old: tuple[int, ...], new: tuple[int, ...], rng: np.random.Generator) -> Factor:
    if old == new:
        return factor
    prior, cells = factor.prior, np.indices(new).reshape(len(new), -1)
    is_old = (cells.T < old).all(axis=1)
    mean = np.empty((len(factor.mean), len(is_old)))
    mean[:, is_old] = factor.mean
    for column in np.flatnonzero(~is_old):
        mean[:, column] = prior.wave(cells[:, column].max(), rng)
    second = packed.outer(mean)
    second[:, packed.pack(packed.positions(len(is_old))[np.ix_(is_old, is_old)])] = factor.second

    variance, lengthscale = (
        np.ones(len(is_old)),
        np.full(len(is_old), np.exp(np.log(prior.lengthscale).mean())),
    )
    variance[is_old], lengthscale[is_old] = prior.variance, prior.lengthscale
    return factors.start(replace(prior, variance=variance, lengthscale=lengthscale), mean, second)
