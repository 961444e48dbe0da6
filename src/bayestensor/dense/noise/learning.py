"""The noise model from the residuals of any fit, by backfitting: each set of levels in turn, given the rest.

All arrays have the data's shape, and are in units in which their squares are safe.
"""

import copy
import math
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr

from bayestensor.dense.noise.levels import Levels, differ_notably, group_levels, spread_out
from bayestensor.dense.noise.model import NO_NOISE, NoiseModel, slice_sums, summed_to
from bayestensor.dense.noise.tails import Tails, fitted_tails, outlier_limit
from bayestensor.foundations.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

Term: TypeAlias = tuple[int, ...]
"""The shape of a table of levels. The empty one stands for the levels by signal."""

# The signal's groups are cut at these quantiles, finer towards the ends, as far as each keeps enough cells.
_CUTS = ndtr(np.arange(-12, 13) / 4)
_LEAST_GROUP = 32
_QUANTILE_CELLS = 2**13
_MOST_CYCLES = 8
SAMPLE_CELLS = 2**12
"""Enough to show noise that is three times as high in a hundredth of the cells."""


class Update(NamedTuple):
    noise: NoiseModel
    bound: float
    """The expected log-likelihood less the levels' divergence: the noise's part of an ELBO."""


class Learned(NamedTuple):
    noise: NoiseModel
    outliers: Array
    """A mask."""
    noise_std: float
    """The root mean square over the other cells."""


def updated(noise: NoiseModel | None, squares: Array, counts: Array, signal: Array | None) -> Update:
    """One cycle for normal noise, as a step of a variational fit.

    `squares` are the expected squared residuals, and `counts` is true or 1 where a cell was observed;
    both are zero elsewhere. Without `signal`, no level depends on it.
    """
    fit = _Backfit(squares, np.asarray(counts, dtype=float), signal, noise)
    fit.cycle()
    return Update(fit.model(), fit.bound)


def learned(
    residuals: Array,
    observed: Array,
    signal: Array | None,
    leverages: Array | float = 0.0,
    start: NoiseModel | None = None,
    *,
    by_place: bool = True,
) -> Learned:
    """The whole model, for the predictive distribution: levels, tails and outliers.

    A residual has lost the share `leverages` of its variance to the fit. A cell is judged by levels that
    leave it out, so that it cannot hide in its own, and so that the doubt in the levels widens the tails.
    Without `by_place`, only the signal has levels.
    """
    counts = observed * np.maximum(1 - np.asarray(leverages), 0.01)
    squares = np.square(residuals, where=observed, out=np.zeros(observed.shape))
    fit = _Backfit(squares, counts, signal, start)
    if not by_place:
        fit.terms = [term for term in fit.terms if not term]
    outliers, before = np.zeros(observed.shape, dtype=bool), -math.inf
    for _ in range(_MOST_CYCLES):
        fit.cycle()
        scores = fit.scores(squares, counts, fit.left_out())
        tails, outliers = _tails_and_outliers(scores, observed)
        fit.reweigh(squares, counts, ~outliers, tails)
        evidence = fit.evidence(squares, counts, observed & ~outliers)
        if abs(evidence - before) < max(1.0, 1e-3 * np.count_nonzero(observed)):
            break
        before = evidence
    sound = observed & ~outliers
    fit.drop_idle_terms(squares, counts, sound)
    tails, outliers = _tails_and_outliers(fit.scores(squares, counts, fit.left_out()), observed)
    noise = fit.model()
    return Learned(
        replace(noise, std=noise.std * math.sqrt(tails.variance), degrees=tails.degrees),
        outliers,
        math.sqrt(np.sum(squares[sound] / counts[sound]) / max(np.count_nonzero(sound), 1)),
    )


def is_white(residuals: Array, observed: Array, signal: Array, leverages: Array) -> bool:
    """A quick look for any reason to call `learned`. The residuals are zero where not observed."""
    squares, counts = np.square(residuals), observed - leverages
    if squares.max() > outlier_limit(math.inf, counts.sum()) ** 2 * squares.sum() / counts.sum():
        return False
    if any(map(differ_notably, slice_sums(squares), slice_sums(counts))):
        return False
    cells = np.flatnonzero(observed)
    cells = cells[spread_out(SAMPLE_CELLS, len(cells))] if len(cells) > 2 * SAMPLE_CELLS else cells
    return looks_normal(residuals.take(cells) / np.sqrt(counts.take(cells)), signal.take(cells))


def looks_normal(scores: Array, signal: Array) -> bool:
    """Whether some standardised residuals show neither heavy tails nor a level that follows the signal."""
    squares = np.square(scores)
    if not squares.any():
        return True
    squares /= squares.mean()
    # The score test for Student's t, at the price that its degrees of freedom have in `fitted_tails`.
    kurtosis = squares @ squares / len(squares) - 3
    if kurtosis > 0 and len(squares) * kurtosis**2 / 48 > math.log(len(squares)):
        return False
    if (found := _signal_groups(signal, np.ones(len(signal), dtype=bool))) is None:
        return True
    return not differ_notably(np.bincount(found[1], squares), np.bincount(found[1]))


def _tails_and_outliers(scores: Array, observed: Array) -> tuple[Tails, Array]:
    """Starting from a normal, the tails take back as many of the largest squared scores as they explain."""
    values = scores[observed]
    limit = outlier_limit(math.inf, len(values)) ** 2
    while True:
        inside = values <= limit
        tails = fitted_tails(values[inside])
        limit = max(limit, tails.variance * outlier_limit(tails.degrees, len(values)) ** 2)
        if np.count_nonzero(values <= limit) == np.count_nonzero(inside):
            return tails, observed & (scores > limit)


class _Backfit:
    """`relative` is the product of the `tables`, each spread over the cells."""

    def __init__(self, squares: Array, counts: Array, signal: Array | None, start: NoiseModel | None) -> None:
        self.squares, self.counts, shape = squares, counts, squares.shape
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        self.terms: list[Term] = [
            tuple(n if at == axis else 1 for at, n in enumerate(shape)) for axis in axes
        ]
        self.positions = [(*shape[:axis], 1, *shape[axis + 1 :]) for axis in axes if len(axes) > 2]
        self.terms += self.positions
        self.tables: dict[Term, Array] = {table.shape: table for table in (start.levels if start else ())}
        self.posteriors: dict[Term, Levels] = {}
        if signal is not None and (groups := _signal_groups(signal, counts > 0)) is not None:
            self.knots, self.groups = groups
            self.terms.insert(0, ())
            if start is not None and start.knots is not None:
                self.tables[()] = replace(start, levels=()).relative(self.knots)
        self.relative = math.prod((self._spread(*each) for each in self.tables.items()), start=np.ones(shape))
        self.variance = 1.0

    def cycle(self) -> None:
        """Slices and positions can stand in for each other, so new levels by position are tried first too."""
        if not self.tables:  # Levels that span decades show in every sum, until they are divided out.
            self._refit([term for term in self.terms if term not in self.positions])
        had_positions = any(term in self.tables for term in self.positions)
        self._refit_all()
        if not had_positions and (found := [term for term in self.positions if term in self.tables]):
            rival = copy.copy(self)
            rival.tables, rival.posteriors, rival.relative = {}, {}, np.ones(self.relative.shape)
            rival._refit(found)
            rival._refit_all()
            if rival.bound > self.bound:
                vars(self).update(vars(rival))

    @property
    def bound(self) -> float:
        """With the variance at its optimum."""
        count, divergence = self.counts.sum(), sum(levels.divergence for levels in self.posteriors.values())
        log_variances = np.vdot(self.counts, np.log(self.relative)) + count * math.log(self.variance)
        return float(-(log_variances + count * (1 + LOG_TWO_PI)) / 2 - divergence)

    def model(self) -> NoiseModel:
        levels = tuple(table for term, table in self.tables.items() if term)
        by_signal = (self.knots, self.tables[()]) if () in self.tables else (None, None)
        return NoiseModel(math.sqrt(self.variance), levels, *by_signal)

    def left_out(self, without: Term | None = None) -> Array:
        """Each cell's variance by levels that were learned from the other cells."""
        variances = self.variance * self.relative
        for term, levels in self.posteriors.items():
            if term == without:
                variances /= self._spread(term, self.tables[term])
                continue
            own = self.squares / self.relative * self._spread(term, self.tables[term] / levels.rates)
            kept = 1 - self.counts * self._spread(term, levels.is_seen / (2 * levels.shapes))
            # The other levels have moved since these sums were taken, so a cell may seem to exceed them.
            variances *= np.maximum(1 - own / 2, 0.01) / np.maximum(kept, 0.01)
        return variances

    @staticmethod
    def scores(squares: Array, counts: Array, variances: Array) -> Array:
        return np.divide(squares, counts * variances, where=counts > 0, out=np.zeros(squares.shape))

    def evidence(self, squares: Array, counts: Array, sound: Array, without: Term | None = None) -> float:
        """The leave-one-out log-likelihood of the `sound` cells, with the best tails."""
        variances = self.left_out(without)
        tails = fitted_tails(self.scores(squares, counts, variances)[sound])
        return tails.log_likelihood - float(np.log(variances[sound]).sum()) / 2

    def reweigh(self, squares: Array, counts: Array, sound: Array, tails: Tails) -> None:
        """The E-step for Student's t: large residuals count for less, and outliers for nothing."""
        self.squares, self.counts = squares * sound, counts * sound
        if math.isfinite(tails.degrees):
            scores = self.scores(squares, counts, self.variance * self.relative)
            self.squares *= (tails.degrees + 1) / (tails.degrees + scores)

    def drop_idle_terms(self, squares: Array, counts: Array, sound: Array) -> None:
        """Heavy tails pass for levels in the evidence of a normal, but such levels predict no other cell."""
        for term in reversed(list(self.tables)):
            if self.evidence(squares, counts, sound, term) >= self.evidence(squares, counts, sound):
                self.terms.remove(term)
                self._remove(term)

    def _refit_all(self) -> None:
        """An array has one set of levels by position at most."""
        for term in self.terms:
            if term not in self.positions:
                self._refit([term])
        chosen = [term for term in self.positions if term in self.tables]
        self._refit(chosen or [term for term in self.positions if term in self.terms])
        self.variance = float(np.sum(self.squares / self.relative) / (self.counts.sum() or 1.0)) or NO_NOISE

    def _refit(self, rivals: list[Term]) -> None:
        """Keep the term with the highest evidence, if any has some."""
        for term in rivals:
            self._remove(term)
        scaled = self.squares / self.relative
        found = {
            term: group_levels(self._sums(term, scaled), self._sums(term, self.counts)) for term in rivals
        }
        if shown := [(levels.gain, term, levels) for term, levels in found.items() if levels is not None]:
            _, term, levels = max(shown)
            self.tables[term], self.posteriors[term] = levels.variances / levels.variances.mean(), levels
            self.relative *= self._spread(term, self.tables[term])

    def _remove(self, term: Term) -> None:
        if term in self.tables:
            self.relative /= self._spread(term, self.tables.pop(term))
            self.posteriors.pop(term, None)

    def _sums(self, term: Term, values: Array) -> Array:
        return (
            summed_to(values, term)
            if term
            else np.bincount(self.groups.ravel(), values.ravel(), len(self.knots))
        )

    def _spread(self, term: Term, table: Array) -> Array:
        return table if term else table.take(self.groups)


def _signal_groups(signal: Array, observed: Array) -> tuple[Array, Array] | None:
    """The middle of each group of cells with a like signal, and each cell's group."""
    values = signal[observed]
    cuts = _CUTS[np.minimum(_CUTS, 1 - _CUTS) * len(values) >= _LEAST_GROUP]
    values = np.sort(values[:: len(values) // _QUANTILE_CELLS | 1])
    edges = np.unique(values[(cuts * len(values)).astype(np.intp)])
    edges = edges[edges > values[:1]] if len(edges) else edges
    if not len(edges):
        return None
    starts = np.concatenate([[0], np.searchsorted(values, edges), [len(values)]])
    groups = np.zeros(signal.shape, dtype=np.uint8)
    for edge in edges:  # Several times as fast as a binary search, which cannot predict its branches.
        groups += signal >= edge
    return values[(starts[:-1] + starts[1:] - 1) // 2], groups.astype(np.intp)
