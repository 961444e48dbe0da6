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
    """A fit of rank 1 with constant factors, grown to the form's ranks. The priors have one component."""
    ones = [np.ones((len(prior.coordinates), 1)) for prior in priors]
    parts = [factors.start(prior, one, one) for prior, one in zip(priors, ones, strict=True)]
    smallest = replace(form, ranks=(1,) * len(form.ranks))
    scales = [np.ones(1) for _ in smallest.core_shape]
    core = Core(np.ones(smallest.core_shape), np.zeros((1, 1)), scales, 0.0, 0.0, np.inf)
    return grown(Fit(smallest, parts, core, noise, entries), form.ranks, rng)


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
    return _reshaped(fit, form, parts, scales)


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
    return _reshaped(fit, form, parts, scales)


def _reshaped(fit: Fit, form: Form, parts: list[Factor], scales: list[Array]) -> Fit:
    """A sweep begins with the core, so only its prior needs carrying over."""
    size = np.prod(form.core_shape)
    core = replace(fit.core, mean=np.zeros(form.core_shape), covariance=np.zeros((size, size)), scales=scales)
    return replace(fit, form=form, factors=parts, core=core, history=[])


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
