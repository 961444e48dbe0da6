"""The target's mean and spread, so that a fit sees the same numbers whatever its units."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table


class Units(NamedTuple):
    offset: float
    spread: float
    """The standard deviation."""

    @classmethod
    def of(cls, table: Table) -> Self:
        """Each pass measures in the units of the one before, so that nothing cancels or overflows."""
        offset, reach = 0.0, 1.0
        for _ in range(2):
            count, total, absolute = table.total(partial(_first_powers, offset))[0]
            offset, reach = offset + total / count, absolute / count or 1.0
        (squares,) = table.total(partial(_squares, offset, reach))
        return cls(float(offset), float(reach * np.sqrt(squares / count)))

    @property
    def scale(self) -> float:
        return self.spread or abs(self.offset) or 1.0

    def standardised(self, block: Observed) -> Observed:
        # An entry that counts for nothing may be too large to square.
        target = np.where(block.copies > 0, block.target - self.offset, 0) / self.scale
        return replace(block, target=target, working=target)


def _first_powers(offset: float, block: Observed) -> Sums:
    centred = block.target - offset
    return (np.array([block.copies.sum(), block.copies @ centred, block.copies @ np.abs(centred)]),)


def _squares(offset: float, reach: float, block: Observed) -> Sums:
    return (block.copies @ Units(offset, reach).standardised(block).target ** 2,)
