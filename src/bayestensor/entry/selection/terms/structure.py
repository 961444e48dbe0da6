"""Which trend and cycles a mode has, by the evidence of regressions on its main effect."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.data.entries import Table
from bayestensor.entry.inference.factor import Factor, start
from bayestensor.entry.priors import MaternPrior, Prior
from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior, Term, TrendTerm, harmonic_shares
from bayestensor.entry.selection.terms.series import (
    COARSE,
    Regression,
    Series,
    best_errors,
    line_of,
    main_effects,
)
from bayestensor.foundations import packed
from bayestensor.foundations.probability.comparison import DECISIVE
from bayestensor.foundations.typing import Array

_MOST_HARMONICS = 8
# A trend, and the two phases of a cycle.
_MOST_CARRIERS = 3
_ROUNDS = 3
_SLOPE_CHANGE = 0.25
_TUNING_STEPS = 5


class Structure(NamedTuple):
    priors: list[Prior]
    """With the cycles found, and the trends that go with them."""
    trending: list[int]
    """The modes with a clear trend. One without cycles changes little within the data, and can wait."""
    series: dict[int, Series]
    """For each mode that was tried, its main effect without cycles."""

    @classmethod
    def of(cls, table: Table, priors: list[Prior], periods: Sequence[Sequence[float] | None]) -> Self:
        """Try a trend, and cycles of its `periods`, on each mode that has any list of them.

        Cycles that a prior already has are given their number of harmonics, if that is 0.
        """
        modes = [
            k for k, prior in enumerate(priors) if periods[k] is not None or getattr(prior, "cycles", None)
        ]
        found = cls(list(priors), [], {})
        for mode, series in zip(modes, main_effects(table, priors, modes), strict=True):
            prior = priors[mode]
            if isinstance(prior, StructuralPrior):
                found.priors[mode] = _with_harmonics(prior, series)
            elif isinstance(prior, MaternPrior) and _can_be_judged(series):
                # A cycle must be seen to repeat.
                tried = [period for period in periods[mode] or () if 1.9 * period <= np.ptp(series.times)]
                harmonics, found.series[mode] = _harmonics(series, tried, DECISIVE)
                pairs = [pair for pair in zip(tried, harmonics, strict=True) if pair[1]]
                terms: list[Term] = [CycleTerm.started(prior.coordinates, *pair) for pair in pairs]
                coarse = found.series[mode].coarse()
                if _has_trend(coarse) and (periods[mode] or len(priors) == 1 or _keeps_its_slope(coarse)):
                    found.trending.append(mode)
                    terms.insert(0, TrendTerm.started(prior.coordinates))
                if pairs:
                    found.priors[mode] = StructuralPrior.of(prior, terms, _MOST_CARRIERS)
        return found


def with_trend(factor: Factor) -> Factor:
    """With a trend that has taken over the slopes of its components, where those matter most."""
    prior, weights = factor.prior, packed.diagonal(factor.sites.precision).sum(axis=0)
    if isinstance(prior, StructuralPrior) or not isinstance(prior, MaternPrior):
        return factor
    slopes = np.polynomial.polynomial.polyfit(prior.coordinates, factor.mean, 1)[1]
    carries = np.argsort(np.argsort(-weights * slopes**2)) < _MOST_CARRIERS
    rest = (factor.mean - np.outer(prior.coordinates, slopes)).var(axis=0)
    trend = TrendTerm.started(prior.coordinates).of_components(np.zeros(len(slopes), int))
    # A Matérn process that held the slope would keep it, so it starts again at the size of what is left.
    change = np.log([np.minimum(rest / prior.variance, 1) + 1e-10, np.minimum(0.3 / prior.lengthscale, 1)])
    prior = StructuralPrior.of(prior.moved(carries * change), [replace(trend, variance=carries * slopes**2)])
    rival = start(prior, factor.mean, factor.second)
    for _ in range(_TUNING_STEPS):
        rival = rival.updated(factor.sites)
    return rival


def _can_be_judged(series: Series) -> bool:
    return len(series.times) >= COARSE // 4 and bool(np.ptp(series.values))


def _with_harmonics(prior: StructuralPrior, series: Series) -> StructuralPrior:
    counts = _harmonics(series, [cycle.period for cycle in prior.cycles], 0.0)[0]
    # The main effect may hide a cycle whose phase varies with other columns.
    terms = list(prior.terms)
    for cycle, count in zip(prior.cycles, counts, strict=True):
        terms[terms.index(cycle)] = replace(cycle, harmonics=cycle.harmonics or max(count, 2))
    return replace(prior, terms=tuple(terms))


def _has_trend(series: Series) -> bool:
    """At odds of three to one, against any Matérn-1/2 process or their limit, the random walk.

    That sceptical rival reaches such odds by chance about once in twenty.
    """
    if not np.ptp(series.values):
        return False
    line, variances = line_of(series)
    sloped = best_errors(series, line, variances)[1]
    return sloped - best_errors(series, line[:, :1], variances[:1])[1] > np.log(3)


def _keeps_its_slope(series: Series) -> bool:
    """Whether its halves have about the same slope.

    Beside other columns, and off the calendar, any smooth arc would otherwise pass for a trend.
    """
    halves = zip(np.array_split(series.times, 2), np.array_split(series.values, 2), strict=True)
    first, second = (np.polynomial.polynomial.polyfit(times, values, 1)[1] for times, values in halves)
    return bool(abs(first - second) < _SLOPE_CHANGE * min(abs(first), abs(second)))


def _harmonics(series: Series, periods: Sequence[float], needed: float) -> tuple[list[int], Series]:
    """How many harmonics of each period raise the evidence most; and the series without them."""
    counts, adjusted = [0] * len(periods), series
    if not periods or not _can_be_judged(series):
        return counts, adjusted
    line, line_variances = line_of(series)
    waves = [_waves(series.times, period) for period in periods]
    design = np.hstack([line, *waves])
    shares = [harmonic_shares(wave.shape[1] // 2).repeat(2) for wave in waves]
    variances = np.concatenate([line_variances, series.values.var() * np.concatenate(shares)])
    starts = 2 + np.cumsum([0] + [wave.shape[1] for wave in waves])

    def columns(counts: list[int]) -> Array:
        return np.r_[0, 1, *(slice(start, start + 2 * n) for start, n in zip(starts, counts, strict=False))]

    # A strong cycle inflates the errors and hides a weak one, so they are learned again without it.
    for _ in range(_ROUNDS):
        regression = Regression.of(series, design, best_errors(adjusted, line, line_variances)[0])
        before = list(counts)
        for k, wave in enumerate(waves):
            options = [columns([*counts[:k], n, *counts[k + 1 :]]) for n in range(wave.shape[1] // 2 + 1)]
            scores = [regression.solved(chosen, variances)[1] for chosen in options]
            counts[k] = int(np.argmax(scores)) * bool(max(scores) - scores[0] > needed)
        if counts == before:
            break
        chosen = columns(counts)
        cycles = design[:, chosen[2:]] @ regression.solved(chosen, variances)[0][2:]
        adjusted = series._replace(values=series.values - cycles)
    return counts, adjusted


def _waves(times: Array, period: float) -> Array:
    """The cosine and sine of each harmonic up to the Nyquist frequency, where the times have one."""
    turns = np.exp(2j * np.pi * times / period)[:, None].repeat(2 * _MOST_HARMONICS, axis=1).cumprod(axis=1)
    aliased = np.append(np.abs(turns.mean(axis=0)) > 0.9, True)
    return np.ascontiguousarray(turns[:, : (aliased.argmax() + 1) // 2]).view(float)
