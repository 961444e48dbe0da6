"""Expectation propagation: entries that are not plain readings, as ones with a known excess variance.

Each is revised from its cavity, which is what all other entries predict for it.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.data.blocks import Excess, Observed, lots, scrambled
from bayestensor.entry.data.entries import Sums, Table, concatenated
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.readings import Profile, weights
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.likelihoods import intervals
from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

# All sites move at once, and neighbours would overshoot together at full steps.
_DAMPING = 0.75
# A factorised posterior can give an entry more than all the say in its own fit.
_MOST_LEVERAGE = 0.9
_SAMPLED = 2**15
_SALT = np.full(1, 2**42)


class Cavities(NamedTuple):
    """Leave-one-out predictions of share × tensor + field, either of which may be absent."""

    nugget: float
    profile: Profile | None
    moments: Moments | None = None
    share: float = 1.0
    by_cell: Array | None = None
    """(n, 5) the field's mean and variance without the cell; the cell's weight, mean residual and noise."""

    @classmethod
    def of(cls, field: Precision, table: Table, moments: Moments | None = None, share: float = 1.0) -> Self:
        readings = field.readings
        residuals = readings.residuals(table, moments, share, with_variance=False).mean
        mean, variance = residuals - field.times(residuals) / field.diagonal, 1 / field.diagonal - field.noise
        by_cell = np.column_stack([mean, variance.clip(0), readings.weight, residuals, field.noise])
        return cls(field.covariance.nugget, readings.profile, moments, share, readings.everywhere(by_cell))

    def __call__(self, block: Observed) -> tuple[Array, Array, Array]:
        """For one measurement of each entry: the signal's mean and variance, and the noise's variance."""
        weight = block.own_weight * (
            1 if self.profile is None else block.at_entries(self.profile[1], self.profile[0])
        )
        mean, variance, noise = np.zeros(len(weight)), np.zeros(len(weight)), self.nugget / weight
        tensor, spread = (0.0, 0.0) if self.moments is None else self.moments.signal(block)
        tensor, spread = self.share * tensor, self.share**2 * spread
        if self.by_cell is not None:
            mean, variance, total, average, cell_noise = self.by_cell.take(block.cell, axis=0).T
            own = np.minimum(weight * block.information / np.where(total > 0, total, 1), 1)
            others = np.where(own < 1 - 1e-9, 1 - own, 0)
            gain = variance / (variance * others + cell_noise + np.finfo(float).tiny)
            mean = mean + gain * (others > 0) * (average - own * (block.target - tensor) - others * mean)
            variance = variance * (1 - gain * others)
        # The tensor has seen the entry, and has moved towards it by its leverage.
        total = variance + noise + (0 if block.excess is None else block.excess.variance)
        leverage = np.minimum(spread / total, _MOST_LEVERAGE)
        mean = mean + tensor - (block.target - mean - tensor) * leverage / (1 - leverage)
        return mean, variance + spread / (1 - leverage), noise

    def coupling(self, block: Observed) -> float:
        """This block's part of `Table.coupling`."""
        if self.by_cell is None:
            return 0.0
        mean, variance, total, average, cell_noise = self.by_cell.take(block.cell, axis=0).T
        tensor = 0.0 if self.moments is None else self.share * self.moments.mean(block)
        pull = self.nugget * (average - mean) / (total * (variance + cell_noise) + np.finfo(float).tiny)
        return float(
            2 * (weights(self.profile, block) * block.information * pull) @ (block.target - tensor - average)
        )


class VarianceComponents(NamedTuple):
    """The variance that each target has beyond the common noise, and that a gap in each column adds."""

    by_target: Array
    by_gap: Array

    def design(self, block: Observed) -> Array:
        """(n, components) which of them each entry has."""
        targets = block.targets(len(self.by_target))[:, None] == np.arange(len(self.by_target))
        return np.hstack([targets, block.gaps[:, None].astype(np.int64) >> np.arange(len(self.by_gap)) & 1])

    def at(self, block: Observed) -> Array:
        return self.design(block) @ np.concatenate(self)


class Revision(NamedTuple):
    table: Table
    components: VarianceComponents
    change: float
    """How far the sites moved the posterior, in its standard deviations; or a component, relatively."""
    log_normaliser: float
    """What the intervals' log likelihood has beyond that of their sites."""


def revised(table: Table, cavities: Cavities, components: VarianceComponents) -> Revision:
    """New sites, and a step of Fisher scoring on the components. The table must be whole."""
    table, (slope, information, totals) = table.revised(partial(_with_new_sites, cavities, components))
    count, change, log_normaliser, log_variance, coupling = totals
    # Where the data says little, a component stays near the others, on the scale of a prediction's variance.
    ridge, before = np.exp(-2 * log_variance / count), np.concatenate(components)
    after = before + np.linalg.solve(information + ridge * np.eye(len(slope)), slope)
    by_target, by_gap = np.split(after, [len(components.by_target)])
    components = VarianceComponents(by_target - by_target.min(), by_gap.clip(0))
    moved = np.abs(np.concatenate(components) - before) / (before + ridge**-0.5)
    table = table.changed(partial(with_components, components, cavities.nugget))
    # The coupling moves the nugget. As a sum of squares, it is measured in that sum's standard error.
    moved = np.append(moved, abs(coupling - table.coupling) / (cavities.nugget * np.sqrt(count)))
    table.coupling = float(coupling)
    return Revision(table, components, max(np.sqrt(change / count), moved.max() / 2), float(log_normaliser))


def with_components(components: VarianceComponents, nugget: float, block: Observed) -> Observed:
    assert block.excess is not None
    excess = block.excess._replace(of_row=components.at(block))
    information = nugget / (nugget + block.own_weight * excess.variance)
    return replace(block, excess=excess._replace(information=information))


def _with_new_sites(
    cavities: Cavities, components: VarianceComponents, block: Observed
) -> tuple[Observed, Sums]:
    old: Excess = block.excess  # type: ignore[assignment]
    mean, variance, noise = cavities(block)
    variance = variance + noise + old.of_row
    target, of_site = intervals.site(mean, variance, old.lower, old.upper)

    # A site is damped in what it does to its cavity: the shift, and the share of the variance that it takes.
    taken, old_taken = variance / (variance + of_site), variance / (variance + old.of_site)
    shift, old_shift = taken * (target - mean), old_taken * (block.target - mean)
    count, design = block.separate(block.copies), components.design(block)
    slope = count * (shift**2 / variance - taken) / (2 * variance) @ design
    information = (design.T * (count * (taken / variance) ** 2 / 2)) @ design
    change = count @ ((shift - old_shift) ** 2 / variance)
    is_exact = old.lower == old.upper
    taken, shift = old_taken + _DAMPING * (taken - old_taken), old_shift + _DAMPING * (shift - old_shift)
    target, of_site = np.where(is_exact, old.lower, mean + shift / taken), variance * (1 / taken - 1)

    std = np.sqrt(variance)
    mass = intervals.log_mass((old.lower - mean) / std, (old.upper - mean) / std)
    density = -0.5 * (shift**2 / (taken * variance) + np.log(variance / taken) + LOG_TWO_PI)
    totals = [
        count.sum(),
        change,
        block.copies @ np.where(is_exact, 0, mass - density),
        count @ np.log(variance),
        cavities.coupling(block),
    ]
    block = replace(block, target=target, working=target, excess=old._replace(of_site=of_site))
    return block, (slope, information, np.array(totals))


class Sample(NamedTuple):
    """Some complete entries, by a hash of their sites, with their cavities."""

    reading: Array
    censored: Array
    weight: Array
    target: Array
    mean: Array
    variance: Array
    """Of the signal."""
    noise: Array
    of_site: Array
    sites: Array
    """(n, modes)"""

    @classmethod
    def of(cls, table: Table, cavities: Cavities, n_entries: int) -> Self:
        key, *parts = table.reduced(partial(_sampled, cavities, 1 + n_entries // _SAMPLED), concatenated)
        # The first rows must be a fair sample too, and not the lowest readings of one cell.
        order = np.lexsort([parts[0], key])
        return cls(*parts).where(order[np.argsort(lots(key[order]))])

    @property
    def spread(self) -> float:
        """The typical variance of a prediction's error."""
        return float(np.exp(np.log(self.variance + self.noise).mean()))

    def where(self, rows: Array | slice) -> Self:
        return type(self)(*(part[rows] for part in self))

    def of_target(self, target: int, n_targets: int) -> Self:
        return self.where(self.sites[:, -1] == target) if n_targets > 1 else self


def _sampled(cavities: Cavities, thinning: int, block: Observed) -> Sums:
    sites = list(map(block.site, range(len(block.sites))))
    key, (mean, variance, noise) = scrambled([*sites, _SALT]), cavities(block)
    of_site, of_row = (0 * noise, 0) if block.excess is None else block.excess[2:4]
    assert block.reading is not None
    own = block.reading, block.censored, block.separate(block.copies), block.target
    rows = (lots(key) % thinning == 0) & (block.copies > 0) & (block.gaps == 0)
    return tuple(
        part[rows] for part in (key, *own, mean, variance, noise + of_row, of_site, np.column_stack(sites))
    )
