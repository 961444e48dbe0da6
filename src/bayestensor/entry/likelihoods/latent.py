"""A table of readings as one of their latents, each target at unit variance."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.data.blocks import GAP_BITS, Excess, Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.data.units import Units
from bayestensor.entry.likelihoods import Binary, Count, Likelihood, Positive, intervals
from bayestensor.entry.likelihoods.propagation import VarianceComponents, with_components
from bayestensor.foundations.typing import Array

_MARGINAL_STEPS = 12
# Where the variances start, as shares of the target's.
_FIRST_NUGGET, _FIRST_GAP = 0.1, 0.3


class Survey(NamedTuple):
    """What each target's readings are. The counts are of entries."""

    n_entries: Array
    n_measurements: Array
    """With each replicate by itself."""
    not_positive: Array
    """Those that this likelihood does not allow; and so on."""
    not_count: Array
    not_binary: Array
    zeros: Array
    censored: Array
    size: Array
    """The mean absolute reading."""
    gaps: Array
    """(GAP_BITS,) over all targets."""
    replicates: Array
    lowest: Array

    @classmethod
    def of(cls, table: Table, n_targets: int) -> Self:
        survey = cls._make(
            [
                *table.total(partial(_surveyed, n_targets)),
                table.reduced(partial(_lowest, n_targets), np.minimum.reduce),
            ]
        )
        return survey._replace(size=np.where(survey.size > 0, survey.size / survey.n_entries, 1))

    def refusals(self, kind: type[Likelihood]) -> Array:
        counts = {Positive: self.not_positive, Count: self.not_count, Binary: self.not_binary}
        return counts.get(kind, 0 * self.zeros)


def _surveyed(n_targets: int, block: Observed) -> Sums:
    values, at, exact = block.target, block.targets(n_targets), block.censored == 0
    refused = [
        ~Positive.allows(values),
        ~Count.allows(values) & exact | (values < 0),
        ~(Binary.allows(values) & exact),
    ]
    terms = [None, block.separate(block.copies), *refused, values == 0, ~exact, np.abs(values)]
    gaps = (np.bitwise_or.reduce(block.gaps).astype(np.int64) >> np.arange(GAP_BITS)) & 1
    return *(np.bincount(at, term, n_targets) for term in terms), gaps, np.sum(~block.bound)


def _lowest(n_targets: int, block: Observed) -> Array:
    lowest = np.full(n_targets, np.inf)
    np.minimum.at(lowest, block.targets(n_targets), block.target)
    return lowest


class Latents(NamedTuple):
    table: Table
    likelihoods: list[Likelihood]
    """With the offsets and scales."""
    components: VarianceComponents
    varies: bool
    log_slope: float
    """The log Jacobian of the exact readings."""


def of_readings(table: Table, likelihoods: Sequence[Likelihood], survey: Survey) -> Latents:
    """The first site of an interval is that under the target's marginal distribution."""
    n_targets = len(likelihoods)
    units = Units.by_target(table.changed(partial(_typical, likelihoods)), n_targets)
    scaled = [
        replace(each, offset=own.offset, scale=own.scale)
        for each, own in zip(likelihoods, units, strict=True)
    ]
    is_open = (survey.censored > 0) | (survey.zeros > 0) & [each.name != "gaussian" for each in likelihoods]
    is_open &= [own.spread > 0 for own in units]
    for _ in range(_MARGINAL_STEPS * bool(is_open.any())):
        count, first, second = table.total(partial(_marginal_sums, scaled))
        shifts, stds = (
            is_open * first / count,
            np.where(is_open, second / count - (first / count) ** 2, 1) ** 0.5,
        )
        scaled = [
            replace(each, offset=each.offset + each.scale * float(shift), scale=each.scale * float(std))
            for each, shift, std in zip(scaled, shifts, stds, strict=True)
        ]

    n_gaps = np.flatnonzero(survey.gaps).max(initial=-1) + 1
    components = VarianceComponents(np.zeros(n_targets), _FIRST_GAP * (survey.gaps[:n_gaps] > 0))
    has_intervals = (
        is_open.any() or survey.censored.any() or any(isinstance(each, Count | Binary) for each in scaled)
    )
    has_excess = bool(
        has_intervals or (survey.zeros.any() and scaled[0].name == "positive") or n_gaps or n_targets > 1
    )
    table, (log_slope,) = table.revised(
        partial(_latent, scaled, has_excess and components, bool(survey.replicates))
    )
    table.has_excess = has_excess
    return Latents(table, scaled, components, any(own.spread for own in units), float(log_slope))


def _by_target(likelihoods: Sequence[Likelihood], block: Observed) -> list[tuple[Likelihood, Array | slice]]:
    if len(likelihoods) == 1:
        return [(likelihoods[0], slice(None))]
    return [(likelihoods[target], block.index[-1] == k) for k, target in enumerate(block.sites[-1])]


def _typical(likelihoods: Sequence[Likelihood], block: Observed) -> Observed:
    target = np.empty(len(block.target))
    for likelihood, rows in _by_target(likelihoods, block):
        target[rows] = likelihood.typical(block.target[rows])
    return replace(block, target=target)


def _bounds(likelihoods: Sequence[Likelihood], block: Observed) -> Array:
    ends = np.empty((2, len(block.target)))
    with np.errstate(over="ignore"):
        for likelihood, rows in _by_target(likelihoods, block):
            ends[:, rows] = likelihood.bounds(block.target[rows], block.censored[rows])
    # An entry that counts for nothing may be too large to square.
    return np.where(block.copies > 0, ends, 0)


def _marginal_sums(likelihoods: Sequence[Likelihood], block: Observed) -> Sums:
    """For a step of expectation maximisation."""
    (mean, variance), at = (
        intervals.truncated_moments(*_bounds(likelihoods, block)),
        block.targets(len(likelihoods)),
    )
    return tuple(
        np.bincount(at, block.copies * term, len(likelihoods)) for term in (1, mean, mean**2 + variance)
    )


def _latent(
    likelihoods: Sequence[Likelihood],
    components: VarianceComponents | bool,
    has_replicates: bool,
    block: Observed,
) -> tuple[Observed, Sums]:
    (lower, upper), log_slope = _bounds(likelihoods, block), 0.0
    for likelihood, rows in _by_target(likelihoods, block):
        exact = (lower == upper)[rows] & (block.copies[rows] > 0)
        log_slope += block.copies[rows][exact] @ likelihood.log_slope(block.target[rows][exact])
    if not isinstance(components, VarianceComponents):
        target = lower.copy()
        return replace(block, target=target, working=target, reading=block.target), (np.array(log_slope),)
    zeros = np.zeros(len(lower))
    target, of_site = intervals.site(zeros, zeros + 1, lower, upper)
    # Equal readings of an interval are no sign that they are copies of one measurement.
    bound = block.bound & ~(has_replicates & (lower < upper) & (block.copies % 1 == 0))
    excess = Excess(lower, upper, of_site, zeros, zeros)
    block = replace(block, target=target, working=target, reading=block.target, bound=bound, excess=excess)
    return with_components(components, _FIRST_NUGGET, block), (np.array(log_slope),)
