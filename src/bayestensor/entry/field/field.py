"""The field as a fit sees it: correlated noise, behind a working target and a weight.

With residuals e = y − E[f] of precision Q, a sweep is handed the working target E[f] + W⁻¹ Q e and diagonal
weights W. It then climbs a surrogate of the bound, and stands still at the generalised least-squares fit.
"""

import dataclasses
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import CELLS, Sums, Table
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.field.readings import Profile, weights
from bayestensor.entry.inference.moments import Moments
from bayestensor.entry.inference.noise import Noise
from bayestensor.foundations.probability.distributions import LOG_TWO_PI
from bayestensor.foundations.typing import Array


@dataclass(frozen=True)
class Field:
    """A `NoiseModel`."""

    inverse: Precision
    white: Noise
    """The white noise that it has replaced, which keeps any profile."""
    residuals: Array = dataclasses.field(default_factory=partial(np.zeros, 0))
    """Of each cell that has readings."""
    working: Array = dataclasses.field(default_factory=partial(np.zeros, 0))
    """The mean working target of each."""
    bound: float = -np.inf

    mode = None
    relative_precision = None

    @property
    def count(self) -> float:
        return float(self.inverse.readings.count.sum())

    @property
    def precision(self) -> float:
        """The mean working weight of a measurement. The entries' weights are multiples of it."""
        return float(self.inverse.working_weight.sum() / self.count)

    @property
    def variance(self) -> float:
        return 1 / self.precision

    def on(self, table: Table, moments: Moments) -> tuple[Self, Table]:
        field = replace(self, inverse=self.inverse.on(table, self.inverse.readings.profile))
        return field.after_sweep(table, moments, np.nan)

    def after_sweep(self, entries: Any, moments: Moments, squares: float) -> tuple[Self, Any]:
        inverse, readings = self.inverse, self.inverse.readings
        table, (sums,) = entries.revised(partial(_evaluated, readings.profile, moments), CELLS)
        residuals, square, working_squares = sums[readings.seen].T
        residuals /= readings.weight
        innovations, nugget = inverse.root @ residuals, inverse.covariance.nugget
        scatter, freedom = square.sum() - readings.weight @ residuals**2, self.count - len(residuals)
        misfit = (
            innovations @ innovations + scatter / nugget + self.precision * (squares - working_squares.sum())
        )
        size = self.count * LOG_TWO_PI + freedom * np.log(nugget / readings.typical_weight)
        size += np.log(readings.count).sum() - inverse.log_determinant

        shift = innovations @ inverse.root / inverse.working_weight
        multiple = inverse.working_weight / (self.precision * readings.weight)
        # Within a merged cell the tensor still varies, and the readings' own residuals speak of that.
        by_cell = np.column_stack([shift - readings.cells.is_merged * residuals, multiple])
        table = table.changed(
            partial(_worked, readings.profile, readings.cells.is_merged, readings.everywhere(by_cell))
        )
        working = readings.target - residuals + shift
        return replace(self, residuals=residuals, working=working, bound=float(-0.5 * (misfit + size))), table

    def pushed(self, table: Table, step: Array) -> Table:
        """With each cell's working target moved."""
        return table.changed(partial(_pushed, self.inverse.readings.everywhere(step)))


def _evaluated(profile: Profile | None, moments: Moments, block: Observed) -> tuple[Observed, Sums]:
    """The tensor's mean waits in the place of the working target."""
    mean = moments.mean(block)
    residual = block.target - mean
    weighted = weights(profile, block) * residual
    sums = np.column_stack([weighted, weighted * residual, block.weight * (block.working - mean) ** 2])
    return replace(block, working=mean), (sums,)


def _worked(profile: Profile | None, is_merged: bool, by_cell: Array, block: Observed) -> Observed:
    shift, multiple = by_cell.take(block.cell, axis=0).T
    working = (block.target if is_merged else block.working) + shift
    return replace(block, working=working, weight=multiple * weights(profile, block))


def _pushed(step: Array, block: Observed) -> Observed:
    return replace(block, working=block.working + step[block.cell])
