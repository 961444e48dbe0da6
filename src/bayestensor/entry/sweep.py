"""Coordinate ascent on q(core) q(noise) Π q(factor): the one fitting loop of all forms."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bayestensor.entry import core as cores
from bayestensor.entry import factor as factors
from bayestensor.entry.core import Core
from bayestensor.entry.entries import Block, Entries, Sums
from bayestensor.entry.factor import Factor
from bayestensor.entry.forms import Form
from bayestensor.entry.noise import Noise
from bayestensor.entry.rows import Bins, Rows
from bayestensor.foundations.smoother import Sites
from bayestensor.foundations.typing import Array


@dataclass
class Fit:
    """The posterior so far. A sweep replaces its parts one by one, so that two copies never coexist."""

    form: Form
    factors: list[Factor]
    core: Core
    noise: Noise
    has_intercept: bool = True
    history: list[float] = field(default_factory=list)
    """The ELBO after each sweep at these ranks."""

    @property
    def elbo(self) -> float:
        return self.history[-1]

    def copy(self) -> Self:
        return replace(self, factors=list(self.factors), history=list(self.history))

    def moments(self) -> "Moments":
        return Moments(
            self.form,
            [factor.mean for factor in self.factors],
            [factor.second for factor in self.factors],
            self.core.mean,
            self.form.lift_core(self.core.second),
            self.core.intercept,
            self.core.intercept_variance,
            self.noise.mode,
            self.noise.relative_precision,
        )


@dataclass(frozen=True)
class Moments:
    """All that a block needs to know of the posterior."""

    form: Form
    means: list[Array]
    seconds: list[Array]
    core_mean: Array
    core_second: Array
    """Lifted."""
    intercept: float
    intercept_variance: float
    noise_mode: int | None
    relative_precision: Array

    def first_rows(self, block: Block) -> list[Rows]:
        return [
            Rows(mean.take(sites, axis=0), at)
            for mean, sites, at in zip(self.means, block.sites, block.index, strict=True)
        ]

    def second_rows(self, block: Block) -> list[Rows]:
        return [
            Rows(self.form.lift(mode, second.take(block.sites[mode], axis=0)), block.index[mode])
            for mode, second in enumerate(self.seconds)
        ]

    def precisions(self, block: Block) -> Array:
        """Each entry's noise precision, relative to the overall one."""
        if self.noise_mode is None:
            return np.ones(len(block.weight))
        return self.relative_precision[block.sites[self.noise_mode]][block.index[self.noise_mode]]

    def signal(self, block: Block) -> tuple[Array, Array]:
        """The posterior mean and variance of each entry's noise-free value."""
        mean = self.form.values(self.first_rows(block), self.core_mean)
        square = self.form.values(self.second_rows(block), self.core_second)
        return mean + self.intercept, np.maximum(square - mean**2, 0) + self.intercept_variance


def sweep(fit: Fit, entries: Entries) -> None:
    """Update the core, each factor and the noise, and record the ELBO."""
    update_core(fit, entries)
    moments = fit.moments()
    for mode in range(fit.form.n_modes):
        update_factor(fit, entries, moments, mode)
    update_noise(fit, entries, moments)
    parts = [fit.core, *fit.factors]
    fit.history.append(fit.noise.bound - sum(part.divergence for part in parts))


def update_core(fit: Fit, entries: Entries) -> None:
    sums = entries.total(partial(_core_sums, fit.moments()))
    squares, shift, overlap, totals = (fit.noise.precision * part for part in sums)
    precision = fit.form.lower_core(squares)
    total, total_shift = totals * fit.has_intercept
    fit.core = cores.solve(fit.core.scales, precision, shift.ravel(), overlap.ravel(), total, total_shift)


def update_factor(fit: Fit, entries: Entries, moments: Moments, mode: int) -> None:
    """Update one mode, and `moments` with it."""
    sites = Sites(*entries.total(partial(_site_sums, moments, fit.noise.precision, mode), mode))
    factor = fit.factors[mode] = factors.updated(fit.factors[mode], sites)
    moments.means[mode], moments.seconds[mode] = factor.mean, factor.second


def update_noise(fit: Fit, entries: Entries, moments: Moments) -> None:
    if fit.noise.mode is None:
        # The last mode's sites already hold the cross term and the model's square.
        last = fit.factors[-1]
        explained = 2 * factors.expected_log_sites(last.sites, last.mean, last.second) / fit.noise.precision
        fit.noise = fit.noise.updated(fit.noise.squares_around(fit.core) - explained)
    else:
        (sums,) = entries.total(partial(_residual_sums, moments), fit.noise.mode)
        fit.noise = fit.noise.updated_by_site(*sums.T)


def _core_sums(moments: Moments, block: Block) -> Sums:
    form, firsts = moments.form, moments.first_rows(block)
    weight = block.weight * moments.precisions(block)
    weighted = weight * block.target
    return (
        form.features(moments.second_rows(block), weight),
        form.features(firsts, weighted),
        form.features(firsts, weight),
        np.array([weight.sum(), weighted.sum()]),
    )


def _site_sums(moments: Moments, precision: float, mode: int, block: Block) -> Sums:
    form, weight = moments.form, precision * block.weight * moments.precisions(block)
    bins = Bins(block.index[mode], len(block.sites[mode]), weight)
    squares = form.partial(moments.second_rows(block), moments.core_second, mode, bins)
    bins = bins._replace(weight=weight * (block.target - moments.intercept))
    return form.lower(mode, squares), form.partial(moments.first_rows(block), moments.core_mean, mode, bins)


def _residual_sums(moments: Moments, block: Block) -> Sums:
    assert moments.noise_mode is not None
    mean, variance = moments.signal(block)
    at, squares = block.index[moments.noise_mode], (block.target - mean) ** 2 + variance
    return (np.stack([np.bincount(at, block.weight), np.bincount(at, block.weight * squares)], axis=1),)
