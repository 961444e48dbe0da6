"""The readings as the field sees them: summed by cell."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import CELLS, Sums, Table
from bayestensor.entry.data.folds import HeldOut
from bayestensor.entry.field.cells import Cells
from bayestensor.entry.field.learning import Residuals
from bayestensor.entry.inference.moments import Moments
from bayestensor.foundations.typing import Array

Profile = tuple[int, Array]
"""A mode along which the noise varies, and the relative precision at its sites."""


@dataclass(frozen=True, eq=False)
class Readings:
    """The cells that have readings which the fit sees."""

    cells: Cells
    held_out: HeldOut | None
    profile: Profile | None
    seen: Array
    """(n,) which of all cells these are."""
    weight: Array
    target: Array
    """The weighted mean."""
    count: Array
    """The number of separate measurements."""
    copies: float
    """The sum of the weights that the user gave."""
    nugget_share: Array
    excess: Array
    """The variance of `target` around the field is nugget × `nugget_share` / `weight` + `excess`."""

    @classmethod
    def of(cls, table: Table, cells: Cells, profile: Profile | None = None) -> Self:
        sums = table.total(partial(_reading_sums, profile), CELLS)[0]
        seen = np.flatnonzero(sums[:, 0] > 0)
        weight, target, count, copies, *more = sums[seen].T
        share, excess = (
            (more[0] / weight, more[1] / weight**2)
            if more
            else np.broadcast_to([[1.0], [0.0]], (2, len(seen)))
        )
        return cls(
            cells, table.held_out, profile, seen, weight, target / weight, count, copies.sum(), share, excess
        )

    @cached_property
    def points(self) -> Array:
        return self.cells.points[self.seen]

    @property
    def typical_weight(self) -> float:
        """Of one measurement."""
        return float((self.weight / self.nugget_share).sum() / self.count.sum())

    def residuals(
        self, table: Table, moments: Moments | None, share: float = 1.0, with_variance: bool = True
    ) -> Residuals:
        """From this share of a tensor, or from none."""
        sums = table.total(partial(_residual_sums, self.profile, moments, share, with_variance), CELLS)[0][
            self.seen
        ]
        mean, square, variance = sums.T / self.weight
        scatter = max((self.weight * self.nugget_share) @ (square - mean**2) + table.coupling, 0.0)
        freedom = self.nugget_share @ (self.count - 1)
        weight = self.weight / self.nugget_share
        return Residuals(self.points, weight, mean, variance, self.excess, scatter, freedom)

    def everywhere(self, values: Array) -> Array:
        """With zeros for the other cells."""
        padded = np.zeros((len(self.cells.points), *values.shape[1:]))
        padded[self.seen] = values
        return padded


def weights(profile: Profile | None, block: Observed) -> Array:
    seen = block.seen if block.excess is None else block.seen * block.information
    return seen if profile is None else seen * block.at_entries(profile[1], profile[0])


def _reading_sums(profile: Profile | None, block: Observed) -> Sums:
    weight, seen = weights(profile, block), block.seen
    sums = [weight, weight * block.target, block.separate(seen), seen]
    if block.excess is not None:
        sums += [
            weight * block.information,
            weight**2 * block.excess.variance / np.where(seen > 0, sums[2], 1),
        ]
    return (np.column_stack(sums),)


def _residual_sums(
    profile: Profile | None, moments: Moments | None, share: float, with_variance: bool, block: Observed
) -> Sums:
    mean = variance = np.zeros(len(block.target))
    if moments is not None:
        mean, variance = moments.signal(block) if with_variance else (moments.mean(block), variance)
    residual = block.target - share * mean
    return (weights(profile, block)[:, None] * np.column_stack([residual, residual**2, share**2 * variance]),)
