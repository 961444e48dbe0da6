"""The residuals of a standardised table, counted in classes of size."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.pair_maps import Choice, counted
from bayestensor.foundations.typing import Array

FAR = 12.0
"""In root mean squares of the smaller residuals."""
LARGEST_SHARE = 0.1
"""Of the entries, that may count as far from the others."""

_CLASSES_PER_DOUBLING = 4
# So many empty classes are a gap: a factor of 2.8.
_GAP = 6
# Class c holds the sizes up to _EDGES[c].
_EDGES = 2.0 ** np.arange(-16, 20, 1 / _CLASSES_PER_DOUBLING)


class Far(NamedTuple):
    farthest: Choice
    """The far entries above the highest gap in size; without a gap, those within a factor of 4 of the top."""
    company: Choice
    """Those, and all others within that factor."""
    n_entries: int
    """Of `farthest`."""
    limit: float
    """A size that parts them from the rest."""
    stand_apart: bool
    """Whether there is a gap."""
    times: float
    """How far they had to be."""
    share_of_squares: float
    """That all far residuals hold."""


class Residuals:
    def __init__(self, table: Table, of_block: Callable[[Observed], Array]) -> None:
        self._of_block = of_block
        (sums,) = table.total(partial(_sums_by_class, of_block))
        # Each is over the entries up to a class.
        self._count, self._squares, self._targets, self._target_squares = sums.cumsum(axis=1)
        self._spread = self._target_squares - self._targets**2 / self._count.clip(1)

    @property
    def explained(self) -> float:
        """The share of the target's variance that is not in the residuals."""
        return float(1 - self._squares[-1] / self._spread[-1]) if self._spread[-1] > 0 else 0.0

    def quantile(self, share: float) -> float:
        return float(_EDGES[np.searchsorted(self._count, share * self._count[-1])])

    def far(self, most_entries: float, times: float = FAR) -> Far | None:
        """The residuals beyond so many `times` the root mean square of the smaller ones, if there are any.

        Beside precise data any misfit is that far, so they must also exceed the spread of the other readings.
        """
        beyond = self._count[-1] - self._count
        is_far = self._count * _EDGES**2 > np.maximum(times**2 * self._squares, self._spread)
        is_far &= (beyond > 0) & (beyond <= most_entries)
        if not is_far.any():
            return None
        share = float(1 - self._squares[is_far.argmax()] / self._squares[-1])
        large = int(self._count.argmax()) - 2 * _CLASSES_PER_DOUBLING
        gaps = np.flatnonzero(is_far[_GAP:] & (self._count[_GAP:] == self._count[:-_GAP])) + _GAP
        last_kept = int(gaps[-1]) if len(gaps) else max(int(is_far.argmax()), large - 1)
        limit = _EDGES[last_kept - _GAP // 2 * bool(len(gaps))]
        return Far(
            self._from_class(last_kept + 1),
            self._from_class(min(last_kept + 1, large)),
            int(beyond[last_kept]),
            float(limit),
            bool(len(gaps)),
            times,
            share,
        )

    def _from_class(self, first_class: int) -> Choice:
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
