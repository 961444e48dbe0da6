"""Whether some of a table's entries lie closer together than a random choice of them would."""

from functools import partial

import numpy as np
from scipy import ndimage, special

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.entry.pair_maps import Choice, counted, pair_maps
from bayestensor.foundations.typing import Array

_MOST_NODES = 64
_SIGNIFICANCE = 0.05


def are_bunched(table: Table, chosen: Choice) -> bool:
    """A scan with windows of every size, along each mode and over each pair: an oblique ridge needs both."""
    chances = [
        _least_chance(some, entries, width)
        for some, entries in zip(_maps(table, chosen), _maps(table, counted), strict=True)
        for width in [1, *(2**power + 1 for power in range(1, max(some.shape).bit_length() - 1))]
    ]
    return min(chances) * len(chances) < _SIGNIFICANCE


def _maps(table: Table, chosen: Choice) -> list[Array]:
    modes = range(len(table.n_sites))
    by_site = [table.total(partial(_by_site, chosen, mode), mode)[0][:, 0] for mode in modes]
    return [*by_site, *pair_maps(table, chosen, modes, _MOST_NODES)]


def _by_site(chosen: Choice, mode: int, block: Observed) -> Sums:
    return (np.bincount(block.index[mode], chosen(block))[:, None],)


def _least_chance(chosen: Array, entries: Array, width: int) -> float:
    """That the window around some chosen entry would hold as many of the others as one does."""
    means = (ndimage.uniform_filter(1.0 * counts, width, mode="constant") for counts in (chosen, entries))
    company, room = (np.rint(mean[chosen > 0] * width**mean.ndim) - 1 for mean in means)
    chances = special.bdtrc(company - 1, int(chosen.sum()) - 1, room / (entries.sum() - 1))
    return float(chances.min() * len(chances))
