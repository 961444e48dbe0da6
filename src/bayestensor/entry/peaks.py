"""Narrow peaks, whose few readings the noise model can take for wild ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bayestensor.entry.bunching import are_bunched
from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.fitting import Chosen
from bayestensor.entry.inference.ascent import TableFit
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.problem import Problem
from bayestensor.entry.residuals import LARGEST_SHARE, Residuals
from bayestensor.foundations.typing import Array

# A smaller share of the squared error is not worth a second fit.
_WORTH_A_FIT = 1 / 3


def with_its_peaks(choose: Callable[[Problem], Chosen], problem: Problem) -> Chosen:
    """The chosen model, or one without wild readings if those have swallowed a peak."""
    chosen = choose(problem)
    if chosen.fit.noise.wild_share and _misses_a_peak(chosen.fit):
        plain = choose(replace(problem, may_be_wild=False))
        if not _misses_a_peak(plain.fit):
            return plain
    return chosen


def _misses_a_peak(fit: TableFit) -> bool:
    residuals = Residuals(fit.entries, partial(_seen_residuals, fit.moments()))
    far = residuals.far(LARGEST_SHARE * fit.entries.size()[0])
    return far is not None and far.share_of_squares > _WORTH_A_FIT and are_bunched(fit.entries, far.company)


def _seen_residuals(moments: Moments, block: Observed) -> Array:
    return (block.target - moments.mean(block)) * (block.seen > 0)
