"""Readings far from the others: gross errors if they are scattered at random, a peak if they lie together.

Gross errors are left out before the fit, because once in, one bends the factors until its residual is small.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from bayestensor.entry.ascent import Settings, TableFit
from bayestensor.entry.blocks import Observed
from bayestensor.entry.entries import Sums
from bayestensor.entry.fitting import Chosen
from bayestensor.entry.forms import Form
from bayestensor.entry.moments import Moments
from bayestensor.entry.pair_maps import Choice
from bayestensor.entry.problem import Problem
from bayestensor.entry.residuals import Residuals
from bayestensor.entry.units import Units
from bayestensor.foundations.typing import Array

_LARGEST_SHARE = 0.1
_CLIP = 1.5
# Of the squared error. A smaller share is not worth a second fit.
_PEAK_SHARE = 1 / 3


class Screened(NamedTuple):
    problem: Problem
    """With a standardised target."""
    units: Units
    n_outliers: int


def screened(problem: Problem, form: Form, settings: Settings, keep_all: bool) -> Screened:
    """From a problem in the target's own units. The farthest go first, since they hide the others."""
    whole = current = _standardised(problem, 0)
    while problem.can_hold_out and not keep_all:
        allowed = _LARGEST_SHARE * whole.problem.n_entries - current.n_outliers
        if (found := _farthest(current.problem, form, settings, allowed)) is None:
            break
        table, (count,) = problem.table.revised(partial(_without, current.units, found))
        problem = replace(problem, table=table)
        current = _standardised(problem, current.n_outliers + int(count))
    # If all else is constant, the rare events are the data.
    return current if current.units.spread else whole


def _standardised(problem: Problem, n_outliers: int) -> Screened:
    units = Units.of(problem.table)
    return Screened(replace(problem, table=problem.table.revised(units.standardised)[0]), units, n_outliers)


def with_its_peaks(choose: Callable[[Problem], Chosen], problem: Problem) -> Chosen:
    """The chosen model, or one without wild readings if those have swallowed a narrow peak."""
    chosen = choose(problem)
    if chosen.fit.noise.wild_share and _misses_a_peak(chosen.fit):
        plain = choose(replace(problem, may_be_wild=False))
        if not _misses_a_peak(plain.fit):
            return plain
    return chosen


def _misses_a_peak(fit: TableFit) -> bool:
    residuals = Residuals(fit.entries, partial(_seen_residuals, fit.moments()))
    far = residuals.first_far_class(_LARGEST_SHARE * fit.entries.size()[0])
    return far is not None and residuals.share_of_squares(far) > _PEAK_SHARE and residuals.large_are_bunched()


def _farthest(problem: Problem, form: Form, settings: Settings, allowed: float) -> Choice | None:
    """The outliers from the mean; failing those, from a stiff fit to readings clipped near their bulk."""
    table = problem.table
    from_mean = Residuals(table, attrgetter("target"))
    if found := _outlying(from_mean, allowed):
        return found
    clipped = table.revised(partial(_clipped, _CLIP * from_mean.quantile(1 - _LARGEST_SHARE)))[0]
    stiff = replace(problem, table=clipped).stiff_fit(form, settings)
    return _outlying(Residuals(table, partial(_stiff_residuals, *stiff)), allowed)


def _outlying(residuals: Residuals, allowed: float) -> Choice | None:
    far = residuals.first_far_class(allowed)
    if far is None or residuals.large_are_bunched():
        return None
    return residuals.from_class(max(far, residuals.first_large_class))


def _clipped(reach: float, block: Observed) -> tuple[Observed, Sums]:
    return replace(block, target=block.target.clip(-reach, reach)), ()


def _stiff_residuals(moments: Moments, strides: list[int], block: Observed) -> Array:
    return block.target - moments.mean(block.merged(strides))


def _seen_residuals(moments: Moments, block: Observed) -> Array:
    return (block.target - moments.mean(block)) * (block.seen > 0)


def _without(units: Units, chosen: Choice, block: Observed) -> tuple[Observed, Sums]:
    outlying = chosen(units.standardised(block)[0])
    copies = np.where(outlying, 0, block.copies)
    return replace(block, copies=copies, weight=copies), (outlying.sum(),)
