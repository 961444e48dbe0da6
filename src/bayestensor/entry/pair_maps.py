"""Where a table's entries lie, on a coarse grid over the site numbers of each pair of modes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations

import numpy as np

from bayestensor.entry.data.blocks import Observed
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.foundations.typing import Array

Choice = Callable[[Observed], Array]
"""Marks some of a block's entries."""


def counted(block: Observed) -> Array:
    return block.copies > 0


def pair_maps(table: Table, chosen: Choice, modes: Sequence[int], most_nodes: int) -> Sums:
    """For each of the `combinations` of two modes, how many chosen entries are nearest to each node."""
    if len(modes) < 2:
        return ()
    return table.total(partial(_counts, chosen, {mode: table.n_sites[mode] for mode in modes}, most_nodes))


def _counts(chosen: Choice, n_sites: dict[int, int], most_nodes: int, block: Observed) -> Sums:
    marks, axes = chosen(block), []
    for mode, size in n_sites.items():
        side = min(size, most_nodes)
        nearest = np.rint(block.sites[mode] * ((side - 1) / max(size - 1, 1))).astype(int)
        axes.append((side, nearest[block.index[mode][marks]]))
    return tuple(
        np.bincount(row * width + column, minlength=height * width).reshape(height, width)
        for (height, row), (width, column) in combinations(axes, 2)
    )
