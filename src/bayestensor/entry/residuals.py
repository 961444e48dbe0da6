"""The residuals of a standardised table, counted in classes of size."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayestensor.entry.blocks import Observed
from bayestensor.entry.bunching import are_bunched
from bayestensor.entry.entries import Sums, Table
from bayestensor.entry.pair_maps import Choice, counted
from bayestensor.foundations.typing import Array

# In root mean squares of the smaller residuals.
_FAR = 12.0
_CLASSES_PER_DOUBLING = 4
# Class c holds the sizes up to _EDGES[c].
_EDGES = 2.0 ** np.arange(-16, 20, 1 / _CLASSES_PER_DOUBLING)


class Residuals:
    def __init__(self, table: Table, of_block: Callable[[Observed], Array]) -> None:
        self._table, self._of_block = table, of_block
        (sums,) = table.total(partial(_sums_by_class, of_block))
        # Each is over the entries up to a class.
        self._count, self._squares, self._targets, self._target_squares = sums.cumsum(axis=1)

    def quantile(self, share: float) -> float:
        return float(_EDGES[np.searchsorted(self._count, share * self._count[-1])])

    def first_far_class(self, most_entries: float) -> int | None:
        """Beside precise data any misfit is far, so it must also exceed the spread of the other readings."""
        spread = self._target_squares - self._targets**2 / self._count.clip(1)
        far = self._count * _EDGES**2 > np.maximum(_FAR**2 * self._squares, spread)
        beyond = self._count[-1] - self._count
        far &= (beyond > 0) & (beyond <= most_entries)
        return int(far.argmax()) + 1 if far.any() else None

    def share_of_squares(self, first_class: int) -> float:
        return float(1 - self._squares[first_class - 1] / self._squares[-1])

    @property
    def first_large_class(self) -> int:
        """Within a factor of 4 of the largest."""
        return int(self._count.argmax()) - 2 * _CLASSES_PER_DOUBLING

    def large_are_bunched(self) -> bool:
        return are_bunched(self._table, self.from_class(self.first_large_class))

    def from_class(self, first_class: int) -> Choice:
        return partial(_reaches, self._of_block, first_class)


def _classes(residuals: Array) -> Array:
    doublings = np.log2(np.abs(residuals).clip(_EDGES[0], _EDGES[-2]) / _EDGES[0])
    return np.ceil(_CLASSES_PER_DOUBLING * doublings).astype(int)


def _sums_by_class(of_block: Callable[[Observed], Array], block: Observed) -> Sums:
    residuals, counts = of_block(block), counted(block)
    classes, terms = _classes(residuals), (1.0, residuals**2, block.target, block.target**2)
    return (np.stack([np.bincount(classes, counts * term, len(_EDGES)) for term in terms]),)


def _reaches(of_block: Callable[[Observed], Array], first_class: int, block: Observed) -> Array:
    return (_classes(of_block(block)) >= first_class) & counted(block)
