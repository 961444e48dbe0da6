"""Whether some of a table's entries lie closer together than a random choice of them would."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np
from scipy import ndimage, special

from bayestensor.entry.blocks import Observed
from bayestensor.entry.entries import Sums, Table
from bayestensor.foundations.typing import Array

Choice = Callable[[Observed], Array]

_CELLS_PER_SIDE = 64
_SIGNIFICANCE = 0.05


def are_bunched(table: Table, chosen: Choice) -> bool:
    """A scan with windows of every size, along each mode and over each pair: an oblique ridge needs both."""
    maps = [table.total(partial(_by_site, chosen, mode), mode)[0].T for mode in range(len(table.n_sites))]
    maps += table.total(partial(_by_pair, chosen, table.n_sites))
    chances = [
        _least_chance(counts[0], counts[1], width)
        for counts in maps
        for width in [1, *(2**power + 1 for power in range(1, counts.shape[1].bit_length() - 1))]
    ]
    return min(chances) * len(chances) < _SIGNIFICANCE


def _least_chance(chosen: Array, entries: Array, width: int) -> float:
    """That the window around some chosen entry would hold as many of the others as one does."""
    centres = chosen > 0
    company, room = (
        np.rint(ndimage.uniform_filter(counts, width, mode="constant")[centres] * width**counts.ndim) - 1
        for counts in (chosen, entries)
    )
    chances = special.bdtrc(company - 1, int(chosen.sum()) - 1, room / (entries.sum() - 1))
    return float(chances.min() * len(chances))


def _counts(chosen: Array, block: Observed, cells: Array, n_cells: int) -> Array:
    return np.stack([np.bincount(cells, weights, n_cells) for weights in (chosen, block.copies > 0)])


def _by_site(chosen: Choice, mode: int, block: Observed) -> Sums:
    return (_counts(chosen(block), block, block.index[mode], len(block.sites[mode])).T.copy(),)


def _by_pair(chosen: Choice, n_sites: Sequence[int], block: Observed) -> Sums:
    side, marks = _CELLS_PER_SIDE, chosen(block)
    places = [
        (sites.astype(int) * side // size)[at]
        for sites, size, at in zip(block.sites, n_sites, block.index, strict=True)
    ]
    return tuple(
        _counts(marks, block, row * side + column, side**2).reshape(2, side, side)
        for row, column in combinations(places, 2)
    )
