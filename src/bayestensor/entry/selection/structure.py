"""Which trend and cycles a mode has, by the evidence of regressions on its main effect."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.priors import MaternPrior, Prior
from bayestensor.entry.priors.structural import CycleTerm, StructuralPrior, Term, TrendTerm, harmonic_shares
from bayestensor.foundations.comparison import DECISIVE
from bayestensor.foundations.typing import Array

_MOST_HARMONICS = 8
# A trend, and the two phases of a cycle.
_MOST_CARRIERS = 3
# A trend is judged on so many averages. On a finer scale any smooth curve would pass for one.
_COARSE = 32
_MOST_SITES = 2**14
_ROUNDS = 3


class Series(NamedTuple):
    times: Array
    values: Array
    weights: Array

    def coarse(self) -> "Series":
        groups = _groups(len(self.times))
        weights = np.bincount(groups, self.weights)
        times, values = (np.bincount(groups, self.weights * part) / weights for part in self[:2])
        return Series(times, values, weights)


def with_structure(
    table: Table, priors: list[Prior], periods: Sequence[Sequence[float] | None]
) -> list[Prior]:
    """Add a clear trend and clear cycles of its `periods` to each mode that has any list of them.

    Cycles that a prior already has are given their number of harmonics, if that is 0.
    """
    modes = [
        mode
        for mode, prior in enumerate(priors)
        if periods[mode] is not None or (isinstance(prior, StructuralPrior) and prior.cycles)
    ]
    priors = list(priors)
    for mode, series in zip(modes, _main_effects(table, priors, modes), strict=True):
        prior, tried = priors[mode], periods[mode]
        assert isinstance(prior, MaternPrior)
        if isinstance(prior, StructuralPrior):
            priors[mode] = _with_harmonics(prior, series)
        elif terms := _clear_terms(prior.coordinates, series, tried or []):
            priors[mode] = StructuralPrior.of(prior, terms, _MOST_CARRIERS)
    return priors


def _with_harmonics(prior: StructuralPrior, series: Series) -> StructuralPrior:
    counts = _harmonics(series, [cycle.period for cycle in prior.cycles], 0.0)[0]
    # The main effect may hide a cycle whose phase varies with other columns.
    terms = list(prior.terms)
    for cycle, count in zip(prior.cycles, counts, strict=True):
        terms[terms.index(cycle)] = replace(cycle, harmonics=cycle.harmonics or max(count, 2))
    return replace(prior, terms=tuple(terms))


def _clear_terms(coordinates: Array, series: Series, periods: Sequence[float]) -> list[Term]:
    if len(series.times) < _COARSE // 4 or not np.ptp(series.values):
        return []
    # A cycle must be seen to repeat.
    periods = [period for period in periods if 1.9 * period <= np.ptp(series.times)]
    harmonics, adjusted = _harmonics(series, periods, DECISIVE)
    terms: list[Term] = [TrendTerm.started(coordinates)] if _has_trend(adjusted.coarse()) else []
    return terms + [
        CycleTerm.started(coordinates, *cycle) for cycle in zip(periods, harmonics, strict=True) if cycle[1]
    ]


def _has_trend(series: Series) -> bool:
    """At odds of ten to one, against any Matérn-1/2 process or their limit, the random walk."""
    if not np.ptp(series.values):
        return False
    line, variances = _line(series)
    sloped = _best_errors(series, line, variances)[1]
    return sloped - _best_errors(series, line[:, :1], variances[:1])[1] > DECISIVE / 2


def _harmonics(series: Series, periods: Sequence[float], needed: float) -> tuple[list[int], Series]:
    """How many harmonics of each period raise the evidence most; and the series without them."""
    counts, adjusted = [0] * len(periods), series
    if not periods or len(series.times) < _COARSE // 4 or not np.ptp(series.values):
        return counts, adjusted
    line, line_variances = _line(series)
    waves = [_waves(series.times, period) for period in periods]
    design = np.hstack([line, *waves])
    shares = [harmonic_shares(wave.shape[1] // 2).repeat(2) for wave in waves]
    variances = np.concatenate([line_variances, series.values.var() * np.concatenate(shares)])
    starts = 2 + np.cumsum([0] + [wave.shape[1] for wave in waves])

    def columns(counts: list[int]) -> Array:
        return np.r_[0, 1, *(slice(start, start + 2 * n) for start, n in zip(starts, counts, strict=False))]

    # A strong cycle inflates the errors and hides a weak one, so they are learned again without it.
    for _ in range(_ROUNDS):
        regression = _Regression.of(series, design, _best_errors(adjusted, line, line_variances)[0])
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


def _line(series: Series) -> tuple[Array, Array]:
    """A constant and a slope, and their prior variances."""
    centred = series.times - series.times.mean()
    return np.column_stack([np.ones_like(centred), centred / centred.std()]), series.values.var() * np.array(
        [1e4, 1]
    )


def _waves(times: Array, period: float) -> Array:
    """The cosine and sine of each harmonic up to the Nyquist frequency, where the times have one."""
    turns = np.exp(2j * np.pi * times / period)[:, None].repeat(2 * _MOST_HARMONICS, axis=1).cumprod(axis=1)
    aliased = np.append(np.abs(turns.mean(axis=0)) > 0.9, True)
    return np.ascontiguousarray(turns[:, : (aliased.argmax() + 1) // 2]).view(float)


class _Regression(NamedTuple):
    """Of a series on a design, with errors that are a Matérn-1/2 process plus noise, of unknown scale."""

    gram: Array
    """Of the design's columns and the values, over the errors' covariance."""
    log_determinant: float
    n_sites: int

    @classmethod
    def of(cls, series: Series, design: Array, errors: Array) -> "_Regression":
        """`errors` are the logs of the length scale, and of the noise over the process's mean step."""
        lengthscale, ratio = np.exp(errors) * np.ptp(series.times) ** np.array([1, 0])
        exponents = np.diff(series.times, prepend=-np.inf) / lengthscale
        kept, fresh = np.exp(-exponents[1:]), -np.expm1(-2 * exponents)
        noise = ratio * fresh[1:].mean() * series.weights.mean() / series.weights
        # Less its share of the one before, each error is correlated with its neighbours only.
        columns = np.column_stack([design, series.values - series.values.mean()])
        columns[1:] -= kept[:, None] * columns[:-1]
        diagonal, beside, _ = linalg.lapack.dpttrf(
            fresh + noise + np.append(0, kept**2 * noise[:-1]), -kept * noise[:-1]
        )
        gram = columns.T @ linalg.lapack.dpttrs(diagonal, beside, columns)[0]
        return cls(gram, np.log(diagonal).sum(), len(diagonal))

    def solved(self, chosen: Array, variances: Array) -> tuple[Array, float]:
        """The coefficients of the chosen columns, and the log evidence at the best scale."""
        gram, moments, squares = self.gram[np.ix_(chosen, chosen)], self.gram[chosen, -1], self.gram[-1, -1]
        scale = squares / self.n_sites
        for _ in range(2):
            precision = gram + np.diag(scale / variances[chosen])
            coefficients, prior_scale = np.linalg.solve(precision, moments), scale
            scale = max(squares - coefficients @ moments, 1e-10 * squares) / self.n_sites
        occam = np.linalg.slogdet(precision)[1] + np.log(variances[chosen] / prior_scale).sum()
        return coefficients, -0.5 * (self.log_determinant + self.n_sites * np.log(scale) + occam)


def _best_errors(series: Series, design: Array, variances: Array) -> tuple[Array, float]:
    def cost(errors: Array) -> float:
        return -_Regression.of(series, design, errors).solved(np.arange(len(variances)), variances)[1]

    shortest, noisiest = -np.log(len(series.times)), 2 * np.log(len(series.times))
    corners = [[0.6 * shortest, 0.0], [1.0, 0.0], [0.3 * shortest, 3.0]]
    options = {"initial_simplex": corners, "xatol": 1.0, "fatol": 0.2}
    best = optimize.minimize(
        cost, corners[0], method="Nelder-Mead", bounds=[(shortest, 4), (-8, noisiest)], options=options
    )
    return best.x, -best.fun


def _main_effects(table: Table, priors: list[Prior], modes: list[int]) -> list[Series]:
    """The mean target at each site of these modes, less the others' coarse effects, by backfitting."""
    effects = [np.zeros(size) for size in table.n_sites]
    for _ in range(2 * bool(modes) * (len(priors) > 1)):
        for mode, prior in enumerate(priors):
            weights, totals = table.total(partial(_residual_sums, effects, mode), mode)[0].T
            groups = _groups(len(weights)) if isinstance(prior, MaternPrior) else np.arange(len(weights))
            effects[mode] = (np.bincount(groups, totals) / (np.bincount(groups, weights) + 1))[groups]
    series = []
    for mode in modes:
        weights, totals = table.total(partial(_residual_sums, effects, mode), mode)[0].T
        sites = np.flatnonzero(weights > 0)
        # Sites drawn at random keep every frequency; a regular stride would alias some.
        sites = np.sort(np.random.default_rng(0).permutation(sites)[:_MOST_SITES])
        series.append(Series(priors[mode].coordinates[sites], totals[sites] / weights[sites], weights[sites]))
    return series


def _residual_sums(effects: list[Array], mode: int, block: Observed) -> Sums:
    others = sum(block.at_entries(effect, k) for k, effect in enumerate(effects) if k != mode)
    weight = block.copies * block.information
    terms = (weight, weight * (block.target - others))
    return (
        np.column_stack([np.bincount(block.index[mode], term, len(block.sites[mode])) for term in terms]),
    )


def _groups(n_sites: int) -> Array:
    return np.arange(n_sites) * min(_COARSE, n_sites) // n_sites
