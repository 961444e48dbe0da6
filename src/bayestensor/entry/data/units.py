"""The target's mean and spread, so that a fit sees the same numbers whatever its units."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.foundations.typing import Array


class Units(NamedTuple):
    offset: float
    spread: float
    """The standard deviation."""

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls.by_target(table, 1)[0]

    @classmethod
    def by_target(cls, table: Table, n_targets: int) -> list[Self]:
        """Each pass measures in the units of the one before, so that nothing cancels or overflows."""
        offset, reach = np.zeros(n_targets), np.ones(n_targets)
        for _ in range(2):
            count, total, absolute = table.total(partial(_first_powers, offset))
            offset, reach = offset + total / count, np.where(absolute > 0, absolute / count, 1)
        (squares,) = table.total(partial(_squares, offset, reach))
        return list(map(cls, offset.tolist(), (reach * np.sqrt(squares / count)).tolist(), strict=True))

    @property
    def scale(self) -> float:
        return self.spread or abs(self.offset) or 1.0

    def standardised(self, block: Observed) -> Observed:
        # An entry that counts for nothing may be too large to square.
        target = np.where(block.copies > 0, block.target - self.offset, 0) / self.scale
        return replace(block, target=target, working=target)


def _first_powers(offset: Array, block: Observed) -> Sums:
    at = block.targets(len(offset))
    centred = block.target - offset[at]
    return tuple(np.bincount(at, block.copies * term, len(offset)) for term in (1, centred, np.abs(centred)))


def _squares(offset: Array, reach: Array, block: Observed) -> Sums:
    at = block.targets(len(offset))
    scaled = np.where(block.copies > 0, block.target - offset[at], 0) / reach[at]
    return (np.bincount(at, block.copies * scaled**2, len(offset)),)
