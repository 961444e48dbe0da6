"""Gross errors: readings that their leave-one-out predictions miss by more than the others' tail can reach.

The predictions are those of the field alone. It is linear, so they are exact, whereas a tensor that has seen
a gross error bends until its residual is small.
"""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.field.precision import Precision
from bayestensor.foundations.typing import Array

LARGEST_SHARE = 0.1
"""More errors than this are the data itself."""

# The chance that the farthest sound reading is taken for an error.
_FALSE_ALARM = 1e-3
# In standard deviations: from here on a residual pulls no harder on its neighbours' predictions.
_HUBER = 3.0
_HUBER_STEPS = 30
# A cell is adjacent to two others along each dimension, but to no more than in space.
_MOST_ADJACENT = 6
_LOG_SCORES = np.arange(0, 30, 0.01)
_LOWEST_VALUES = 256


class GrossErrors(NamedTuple):
    """The readings whose `score` passes `least`."""

    score: _Score
    least: float
    n_entries: int
    limit: float
    """A residual that parts them from the others."""

    def left_out(self, block: Observed) -> Observed:
        """With the target in its own units again."""
        assert block.reading is not None
        copies = np.where(self.score(block)[0] > self.least, 0, block.copies)
        return replace(block, target=block.reading, copies=copies, excess=None)


class _Score(NamedTuple):
    """Of an entry: its leave-one-out residual over the standard deviation, in units of those around it."""

    by_cell: Array
    """(n, 5) the field's mean and variance without the cell; its weight and mean target; the local scale."""
    nugget: float
    resolution: float
    """No residual is known more closely than the target's values are apart."""

    def __call__(self, block: Observed) -> tuple[Array, Array]:
        """Also returns the residual."""
        mean, variance, weight, target, scale = self.by_cell.take(block.cell, axis=0).T
        copies = block.copies * block.information
        others = (weight - copies).clip(0)
        others[others < 1e-9 * weight] = 0
        share = variance * others / (variance * others + self.nugget)
        theirs = target + (target - block.target) * copies / np.where(others > 0, others, np.inf)
        noise = self.nugget / block.own_weight + (0 if block.excess is None else block.excess.variance)
        # An error in its cell must not condemn a reading, so it is judged with and without the others there.
        residuals = np.abs(block.target - [mean, mean + share * (theirs - mean)]).clip(self.resolution)
        scores = residuals / np.sqrt([variance + noise, (1 - share) * variance + noise])
        # What looks like a gross error may be a coordinate that was filled in wrongly.
        return ((block.copies > 0) & (block.gaps == 0)) * scores.min(axis=0) / scale, residuals.min(axis=0)


def resolution(table: Table) -> float:
    """The least step between the target's values, as the lowest of them show it."""
    return float(np.diff(table.lowest(attrgetter("target"), _LOWEST_VALUES)).min(initial=np.inf))


def gross_errors(table: Table, alone: Precision, resolution: float, most: float) -> GrossErrors | None:
    """The k farthest readings, where a gap parts them from the rest that the rest's tail would not leave.

    In a Pareto tail of index α, here Hill's estimate, the k-th farthest lies beyond c times the next with
    probability c^(−αk). So a heavy tail keeps its readings, and a light one gives them up sooner.
    """
    score = _Score(_by_cell(alone), alone.covariance.nugget, resolution)
    counts, residuals = table.total(partial(_histogram, score))
    n_entries = counts.sum()
    n_tail = int(np.sqrt(n_entries)) + 1
    below = np.cumsum(counts)
    for upper in np.flatnonzero(counts)[1:]:
        if (n_far := n_entries - below[upper - 1]) > most:
            continue
        # Where errors are many, a few lie side by side and lower each other's scores into the gap.
        n_rest = below[upper - 1] - int(LARGEST_SHARE * n_far)
        tail = _LOG_SCORES[np.searchsorted(below, (n_rest - np.arange(n_tail + 1)).clip(1))]
        # At this depth a Gaussian tail has the index log n. No gap counts that its farthest could leave.
        hill = min(np.mean(tail[:-1] - tail[-1]), 1 / 2)  # The noise has a variance, so α is over 2.
        reach = max(hill / n_far, 1 / np.log(n_entries)) * -np.log(_FALSE_ALARM)
        if (gap := _LOG_SCORES[upper] - tail[0]) > reach:
            limit = residuals[upper] / counts[upper] * np.exp(-gap / 2)
            return GrossErrors(score, float(np.exp(_LOG_SCORES[upper])), int(n_far), float(limit))
    return None


def _by_cell(alone: Precision) -> Array:
    """Errors would spoil their neighbours' predictions, so those come from Huber's fit to the cells."""
    target, diagonal, weight = alone.readings.target, alone.diagonal, alone.working_weight
    typical = np.median(np.abs(alone.times(target)) / np.sqrt(diagonal)) / special.ndtri(0.75) + 1e-300
    # Huber's fit is the lasso on an offset for each cell. These are its accelerated proximal steps.
    # They would take long to reach a huge offset, so they start with what lies far outside the bulk.
    low, high = np.quantile(target, [LARGEST_SHARE, 1 - LARGEST_SHARE])
    offsets = ahead = target - target.clip(low - _HUBER * (high - low), high + _HUBER * (high - low))
    reach = _HUBER * typical * np.sqrt(diagonal) / (2 * weight)
    for step in range(_HUBER_STEPS):
        moved = ahead + alone.times(target - ahead) / (2 * weight)
        moved -= moved.clip(-reach, reach)
        offsets, ahead = moved, moved + step / (step + 3) * (moved - offsets)
    residual = offsets + alone.times(target - offsets) / diagonal

    # An excursion that neighbours share, as a flood is, raises the scale by which each of them is judged.
    around, own, scale = alone.neighbourhood, np.arange(len(target)), np.full(len(target), typical)
    log_size = np.log(np.maximum(np.abs(residual) * np.sqrt(diagonal) / typical, 1))
    far, count = np.flatnonzero(log_size > np.log(_HUBER)), min(2 * around.scaled.shape[2], _MOST_ADJACENT)
    for kernel in range(len(around.scaled)):
        adjacent = around.nearest(
            around.scaled[:, far], {kernel: count}, np.full_like(far, len(own)), own, far
        )
        scale[far] = np.maximum(
            scale[far], typical * np.exp(np.median(np.append(log_size, 0)[adjacent], axis=1))
        )
    variance = (1 / diagonal - alone.noise).clip(0)
    by_cell = alone.readings.everywhere(
        np.column_stack([target - residual, variance, alone.readings.weight, target, scale])
    )
    by_cell[by_cell[:, -1] == 0, -1] = 1
    return by_cell


def _histogram(score: _Score, block: Observed) -> Sums:
    scores, residuals = (part[block.copies > 0] for part in score(block))
    bins = np.searchsorted(np.exp(_LOG_SCORES[1:]), scores)
    return np.bincount(bins, minlength=len(_LOG_SCORES)), np.bincount(bins, residuals, len(_LOG_SCORES))
