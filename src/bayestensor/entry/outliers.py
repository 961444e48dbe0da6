"""Gross errors, left out before the fit: once in, one bends the factors until its residual is small.

They lie far from a stiff fit, scattered at random. Real readings can lie as far, but a peak's lie together,
a steep signal's lie where it is highest, and a heavy tail's leave no gap below them.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.bunching import are_bunched
from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums
from bayestensor.entry.data.units import Units
from bayestensor.entry.forms import Form
from bayestensor.entry.inference.ascent import Settings
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.pair_maps import Choice
from bayestensor.entry.problem import Problem
from bayestensor.entry.residuals import FAR, LARGEST_SHARE, Far, Residuals
from bayestensor.foundations.typing import Array

# In root mean squares. A reading this far from the mean needs no fit to be seen, and would spoil one.
_HUGE = 50.0
# The stiff fit's target is clipped at this multiple of the distance that holds all but the far share.
_CLIP = 1.5
# In standard deviations of what the stiff fit sees: where the signal is at its highest or lowest.
_EXTREME = 1.5
_FEW, _FEW_PER_ENTRY = 3, 0.003
# Far readings may be all the signal there is, as rain is. Unless they are few and huge, the stiff fit must
# explain this much of the other readings' variance before they go.
_EXPLAINED_IF_IN_DOUBT, _EXPLAINED_IF_NO_GAP = 0.25, 0.75


class Screened(NamedTuple):
    problem: Problem
    """With a standardised target."""
    units: Units
    n_outliers: int
    limit: float
    """The residual beyond which readings were left out, in the target's own units."""


@dataclass(frozen=True)
class _StiffFit:
    moments: Moments
    strides: list[int]
    units: Units

    @classmethod
    def of(cls, problem: Problem, reach: float, form: Form, settings: Settings) -> Self:
        clipped = _standardised(replace(problem, table=problem.table.revised(partial(_clipped, reach))[0]))
        return cls(*clipped.problem.stiff_fit(form, settings), clipped.units)

    def residuals(self, block: Observed) -> Array:
        return block.target - self.units.offset - self.units.scale * self._level(block)

    def overshoots(self, sign: int, block: Observed) -> Array:
        return np.maximum(sign * self.residuals(block), 0)

    def at_extremes(self, chosen: Choice, block: Observed) -> Sums:
        """How many chosen readings overshoot the fit where it is extreme, and how many are chosen."""
        marks = chosen(block)
        return (marks & (self._level(block) * np.sign(self.residuals(block)) > _EXTREME)).sum(), marks.sum()

    def _level(self, block: Observed) -> Array:
        return self.moments.mean(block.merged(self.strides))


def screened(problem: Problem, form: Form, settings: Settings, keep_all: bool) -> Screened:
    """From a problem in the target's own units. The farthest go first, since they hide the others."""
    whole = current = _standardised(problem)
    if keep_all or not problem.can_hold_out:
        return whole
    n_entries, needed = whole.problem.n_entries, 0.0
    by_need = {needed: whole}
    while True:
        allowed = max(LARGEST_SHARE * n_entries, 2) - current.n_outliers
        far, explained = _farthest(current.problem, form, settings, allowed)
        if far is None:
            break
        problem = _without(problem, current.units, far.farthest)
        limit = min(current.limit, far.limit * current.units.scale)
        current = _standardised(problem)._replace(n_outliers=current.n_outliers + far.n_entries, limit=limit)
        in_doubt = far.times < _HUGE or current.n_outliers > max(_FEW, _FEW_PER_ENTRY * n_entries)
        needed = max(needed, _EXPLAINED_IF_IN_DOUBT * in_doubt, _EXPLAINED_IF_NO_GAP * (not far.stand_apart))
        by_need[needed] = current
    # If all else is constant, even one event is the data.
    return (
        by_need[max(need for need in by_need if need <= max(explained, 0))] if current.units.spread else whole
    )


def _standardised(problem: Problem) -> Screened:
    units = Units.of(problem.table)
    return Screened(replace(problem, table=problem.table.revised(units.standardised)[0]), units, 0, np.inf)


def _farthest(problem: Problem, form: Form, settings: Settings, allowed: float) -> tuple[Far | None, float]:
    """The next outliers; or None, and the share of the variance that a stiff fit explains."""
    table = problem.table
    from_mean = Residuals(table, attrgetter("target"))
    if (far := from_mean.far(allowed, _HUGE)) and not are_bunched(table, far.company):
        return far, 0.0
    reach = _CLIP * from_mean.quantile(1 - LARGEST_SHARE)
    stiff = _StiffFit.of(problem, reach, form, settings)
    residuals = Residuals(table, stiff.residuals)
    if (far := residuals.far(allowed)) is None:
        return None, residuals.explained
    # Real peaks on one side must not shield errors on the other. One side holds half the squares.
    sides = (Residuals(table, partial(stiff.overshoots, sign)).far(allowed, FAR * 2**0.5) for sign in (-1, 1))
    for suspects in filter(None, chain([far], sides)):
        if not are_bunched(table, suspects.company):
            others = _without(problem, Units(0.0, 1.0), suspects.company)
            extreme, count = table.total(
                partial(_StiffFit.of(others, reach, form, settings).at_extremes, suspects.company)
            )
            if 2 * extreme < count:
                return suspects, 0.0
    return None, residuals.explained


def _clipped(reach: float, block: Observed) -> tuple[Observed, Sums]:
    return replace(block, target=block.target.clip(-reach, reach)), ()


def _without(problem: Problem, units: Units, chosen: Choice) -> Problem:
    """`chosen` sees the target in these units."""
    return replace(problem, table=problem.table.revised(partial(_uncounted, units, chosen))[0])


def _uncounted(units: Units, chosen: Choice, block: Observed) -> tuple[Observed, Sums]:
    copies = np.where(chosen(units.standardised(block)[0]), 0, block.copies)
    return replace(block, copies=copies, weight=copies), ()
