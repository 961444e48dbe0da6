"""The noise model from the residuals of any fit, by backfitting: each set of levels in turn, given the rest.

All arrays have the data's shape, and are in units in which their squares are safe.
"""

import copy
import functools
import math
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestensor.dense.noise.groups import Groups, Term, signal_groups
from bayestensor.dense.noise.levels import Levels, differ_notably, group_levels, spread_out
from bayestensor.dense.noise.model import NO_NOISE, NoiseModel, slice_sums
from bayestensor.dense.noise.tails import Tails, fitted_tails, outlier_limit
from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array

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
    groups = Groups.of(counts > 0, signal)
    fit = _Backfit(groups, groups.kept(squares), groups.kept(counts).astype(float), noise)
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
    groups = Groups.of(observed, signal)
    residuals, observed, leverages = (
        groups.kept(np.asarray(each)) for each in (residuals, observed, leverages)
    )
    counts = observed * np.maximum(1 - leverages, 0.01)
    squares = np.square(residuals, where=observed, out=np.zeros(observed.shape))
    own = np.divide(squares, counts, where=observed, out=np.zeros(observed.shape))
    fit = _Backfit(groups, squares, counts, start)
    if not by_place:
        fit.terms = [term for term in fit.terms if not term]
    outliers, before = np.zeros(observed.shape, dtype=bool), -math.inf
    for _ in range(_MOST_CYCLES):
        fit.cycle()
        variances = fit.left_out(fit.doubts())
        tails, outliers = _tails_and_outliers(own / variances, observed)
        fit.reweigh(squares, counts, own, ~outliers, tails)
        evidence = tails.log_likelihood - float(np.log(variances[observed & ~outliers]).sum()) / 2
        if abs(evidence - before) < max(1.0, 1e-3 * np.count_nonzero(observed)):
            break
        before = evidence
    sound = observed & ~outliers
    tails, outliers = _tails_and_outliers(own / fit.without_idle_terms(own, sound), observed)
    noise = fit.model()
    return Learned(
        replace(noise, std=noise.std * math.sqrt(tails.variance), degrees=tails.degrees),
        groups.on_grid(outliers),
        math.sqrt(np.sum(own[sound]) / max(np.count_nonzero(sound), 1)),
    )


def is_white(residuals: Array, observed: Array, signal: Array, leverages: Array) -> bool:
    """A quick look for any reason to call `learned`. The residuals are zero where not observed."""
    squares, counts = np.square(residuals), observed - leverages
    if squares.max() > outlier_limit(math.inf, counts.sum()) ** 2 * squares.sum() / counts.sum():
        return False
    if any(map(differ_notably, slice_sums(squares), slice_sums(counts), strict=True)):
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
    if (found := signal_groups(signal, np.ones(len(signal), dtype=bool))) is None:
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

    def __init__(self, groups: Groups, squares: Array, counts: Array, start: NoiseModel | None) -> None:
        self.groups, self.squares, self.counts, shape = groups, squares, counts, groups.shape
        axes = [axis for axis, size in enumerate(shape) if size > 1]
        self.terms: list[Term] = [
            tuple(n if at == axis else 1 for at, n in enumerate(shape)) for axis in axes
        ]
        self.positions = [(*shape[:axis], 1, *shape[axis + 1 :]) for axis in axes if len(axes) > 2]
        self.terms += self.positions
        self.tables: dict[Term, Array] = {table.shape: table for table in (start.levels if start else ())}
        self.posteriors: dict[Term, Levels] = {}
        if groups.knots is not None:
            self.terms.insert(0, ())
            if start is not None and start.knots is not None:
                self.tables[()] = replace(start, levels=()).relative(groups.knots)
        self.relative = math.prod(
            (groups.spread(*each) for each in self.tables.items()), start=np.ones(squares.shape)
        )
        self._counts: dict[Term, Array] = {}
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
        by_signal = (self.groups.knots, self.tables[()]) if () in self.tables else (None, None)
        return NoiseModel(math.sqrt(self.variance), levels, *by_signal)

    def doubts(self) -> dict[Term, Array]:
        """For each term, the factor on a cell's level if it is learned from the other cells alone."""
        scaled, doubts = self.squares / self.relative, {}
        for term, levels in self.posteriors.items():
            rest = scaled * self.groups.spread(term, self.tables[term] / (-2 * levels.rates))
            kept = self.counts * self.groups.spread(term, levels.is_seen / (-2 * levels.shapes))
            # The other levels have moved since these sums were taken, so a cell may seem to exceed them.
            for share in (rest, kept):
                share += 1
                share.clip(0.01, out=share)
            doubts[term] = np.divide(rest, kept, out=rest)
        return doubts

    def left_out(self, doubts: dict[Term, Array]) -> Array:
        """Each cell's variance by levels that were learned from the other cells."""
        return functools.reduce(operator.imul, doubts.values(), self.variance * self.relative)

    def reweigh(self, squares: Array, counts: Array, own: Array, sound: Array, tails: Tails) -> None:
        """The E-step for Student's t: large residuals count for less, and outliers for nothing.

        `own` are the squares over their counts.
        """
        self.squares, self.counts, self._counts = squares * sound, counts * sound, {}
        if math.isfinite(tails.degrees):
            self.squares *= (tails.degrees + 1) / (tails.degrees + own / (self.variance * self.relative))

    def without_idle_terms(self, own: Array, sound: Array) -> Array:
        """Heavy tails pass for levels in the evidence of a normal, but such levels predict no other cell.

        Drops them, and returns the cells' variances by `left_out`.
        """

        def evidence(variances: Array) -> float:
            """The leave-one-out log-likelihood of the `sound` cells, with the best tails."""
            variances = variances[sound]
            return fitted_tails(own / variances).log_likelihood - float(np.log(variances).sum()) / 2

        own, doubts = own[sound], self.doubts()
        variances = self.left_out(doubts)
        best = evidence(variances) if self.tables else 0.0
        for term in reversed(list(self.tables)):
            if evidence(variances / (doubts[term] * self.groups.spread(term, self.tables[term]))) >= best:
                self._remove(term)
                best = evidence(variances := self.left_out(doubts := self.doubts()))
        return variances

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
        self._counts |= {
            term: self.groups.sums(term, self.counts) for term in rivals if term not in self._counts
        }
        found = {term: group_levels(self.groups.sums(term, scaled), self._counts[term]) for term in rivals}
        if shown := [(levels.gain, term, levels) for term, levels in found.items() if levels is not None]:
            _, term, levels = max(shown)
            self.tables[term], self.posteriors[term] = levels.variances / levels.variances.mean(), levels
            self.relative *= self.groups.spread(term, self.tables[term])

    def _remove(self, term: Term) -> None:
        if term in self.tables:
            self.relative /= self.groups.spread(term, self.tables.pop(term))
            self.posteriors.pop(term, None)
