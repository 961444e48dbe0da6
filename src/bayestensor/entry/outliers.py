"""Gross errors, left out before the fit: once in, one bends the factors until its residual is small.

A reading is an outlier if it lies far from a stiff first fit, and those about as far are scattered at random.
A real peak, ridge or episode lies as far, but its readings lie together.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry.ascent import Settings
from bayestensor.entry.blocks import Observed
from bayestensor.entry.bunching import Choice, are_bunched
from bayestensor.entry.entries import Sums, Table
from bayestensor.entry.forms import Form
from bayestensor.entry.moments import Moments
from bayestensor.entry.problem import Problem
from bayestensor.entry.units import Units
from bayestensor.foundations.typing import Array

Baseline = Callable[[Observed], Array]

# In root mean squares of the smaller residuals.
_FAR = 12.0
_LARGEST_SHARE = 0.1
_CLIP = 1.5
# Residuals are counted in classes of size. Those within a factor of 4 are about as far.
_CLASSES_PER_DOUBLING, _ABOUT_AS_FAR = 4, 8
_EDGES = 2.0 ** np.arange(-12, 20, 1 / _CLASSES_PER_DOUBLING)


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


def _farthest(problem: Problem, form: Form, settings: Settings, allowed: float) -> Choice | None:
    """The outliers from the mean; failing those, from a stiff fit to readings clipped near their bulk."""
    table = problem.table
    (sums,) = table.total(partial(_sums_by_class, _zero))
    if found := _outlying(table, _zero, sums, allowed):
        return found
    reach = _CLIP * _EDGES[np.searchsorted(sums[0].cumsum(), (1 - _LARGEST_SHARE) * sums[0].sum())]
    clipped = replace(problem, table=table.revised(partial(_clipped, reach))[0])
    baseline = partial(_stiff_mean, *clipped.stiff_fit(form, settings))
    return _outlying(table, baseline, table.total(partial(_sums_by_class, baseline))[0], allowed)


def _outlying(table: Table, baseline: Baseline, sums: Array, allowed: float) -> Choice | None:
    below, squares, targets, target_squares = sums.cumsum(axis=1)
    # A misfit can be far beside precise data, so it must also exceed the spread of the other readings.
    spread = target_squares - targets**2 / below.clip(1)
    far = below * _EDGES**2 > np.maximum(_FAR**2 * squares, spread)
    far &= (below < below[-1]) & (below[-1] - below <= allowed)
    if not far.any():
        return None
    company = int(np.flatnonzero(sums[0])[-1]) - _ABOUT_AS_FAR
    if are_bunched(table, partial(_reaches, baseline, company)):
        return None
    return partial(_reaches, baseline, max(int(far.argmax()) + 1, company))


def _zero(block: Observed) -> Array:
    return np.zeros(len(block.target))


def _clipped(reach: float, block: Observed) -> tuple[Observed, Sums]:
    return replace(block, target=block.target.clip(-reach, reach)), ()


def _stiff_mean(moments: Moments, strides: list[int], block: Observed) -> Array:
    return moments.mean(block.merged(strides))


def _classes(residuals: Array) -> Array:
    """Class c holds the sizes up to `_EDGES[c]`."""
    doublings = np.log2(np.abs(residuals).clip(_EDGES[0], _EDGES[-2]) / _EDGES[0])
    return np.ceil(_CLASSES_PER_DOUBLING * doublings).astype(int)


def _sums_by_class(baseline: Baseline, block: Observed) -> Sums:
    residuals, counted = block.target - baseline(block), block.copies > 0
    classes, terms = _classes(residuals), (1.0, residuals**2, block.target, block.target**2)
    return (np.stack([np.bincount(classes, counted * term, len(_EDGES)) for term in terms]),)


def _reaches(baseline: Baseline, least: int, block: Observed) -> Array:
    return (_classes(block.target - baseline(block)) >= least) & (block.copies > 0)


def _without(units: Units, chosen: Choice, block: Observed) -> tuple[Observed, Sums]:
    outlying = chosen(units.standardised(block)[0])
    copies = np.where(outlying, 0, block.copies)
    return replace(block, copies=copies, weight=copies), (outlying.sum(),)
