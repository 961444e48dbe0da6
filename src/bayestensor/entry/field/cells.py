"""The cells that a field lives on: a table's distinct coordinates, merged where they are too many."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import Observed, scrambled
from bayestensor.entry.data.entries import CELLS, Sums, Table
from bayestensor.entry.field.space import Space
from bayestensor.entry.priors import CategoricalPrior
from bayestensor.foundations.typing import Array

MOST_CELLS = 2**19
# Keeps the cells' order independent of the folds, which hash the same sites.
_SALT = np.full(1, 2**40)


class Cells(NamedTuple):
    """In the order of a hash of their sites, which is random, yet the same however the rows came."""

    space: Space
    points: Array
    """(n, D) the mean of each cell's entries."""
    sites: Array
    """(n, modes) the lowest site that each covers."""
    is_merged: bool


def numbered(table: Table, space: Space) -> tuple[Table, Cells | None]:
    """The table with each entry's cell. There are none if its categories alone make too many."""
    strides = np.ones(len(table.n_sites), int)
    mergeable = np.array([not isinstance(prior, CategoricalPrior) for prior in space.priors])
    mergeable &= [prior.coordinates.ndim == 1 for prior in space.priors]
    while len(keys := table.lowest(partial(_keys, strides), MOST_CELLS + 1)) > MOST_CELLS:
        # Hashes are uniform, so the last of the lowest tells how many there are.
        excess, most = 2.0**64 / float(keys[-1]), np.max(mergeable * -(-np.array(table.n_sites) // strides))
        if most <= 1:
            return table, None
        sizes = -(-np.array(table.n_sites) // strides)
        finest = mergeable & (2 * sizes > most)
        # Sparse readings do not begin to share cells until there are about as many cells as readings.
        sparsity = np.exp(np.log(sizes).sum() - np.log(excess * MOST_CELLS)) if mergeable.all() else 1
        strides[finest] *= max(int(min((sparsity * excess) ** (1 / len(sizes)), most) / 2), 2)
    table = table.changed(partial(_numbered, strides, keys))
    table.n_cells = len(keys)
    count, points, sites = table.total(partial(_positions, space, strides), CELLS)
    return table, Cells(
        space, points / count, np.rint(sites / count).astype(np.uint32), bool(strides.max() > 1)
    )


def _keys(strides: Array, block: Observed) -> Array:
    return scrambled([*(block.site(mode) // stride for mode, stride in enumerate(strides)), _SALT])


def _numbered(strides: Array, keys: Array, block: Observed) -> Observed:
    return replace(block, cell=np.searchsorted(keys, _keys(strides, block)).astype(np.uint32))


def _positions(space: Space, strides: Array, block: Observed) -> Sums:
    index = list(map(block.site, range(len(strides))))
    lowest = np.column_stack(index) // strides * strides
    return np.ones((len(lowest), 1)), space.at_sites(index), lowest.astype(float)
