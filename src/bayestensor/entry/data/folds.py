"""Which rows a fit does not see, so that they can check it: scattered ones, and whole patches of neighbours.

Folds come from a hash of the coordinates, so they depend neither on the rows' order nor on their partitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayestensor.entry.data.blocks import N_FOLDS, Block, Observed, block_of, lots, scrambled
from bayestensor.entry.data.entries import Sums, Table, concatenated
from bayestensor.foundations.typing import Array

FEWEST_TO_HOLD_OUT = 2 * N_FOLDS
"""Below this, a fold is too large a loss and too small a check."""

_MOST_GATHERED = 2**15


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A fold's rows, or a sample of them, gathered in one place and in an order of their own."""

    fold: int
    n_sites: Sequence[int]
    index: list[Array]
    """For each mode, (n,) their sites."""
    target: Array
    count: Array
    """How many separate measurements each is."""
    patch: Array
    """The patch that it was held out with, or −1."""
    lower: Array
    upper: Array
    information: Array
    """As in `Excess`."""

    @cached_property
    def block(self) -> Block:
        return block_of(self.index, self.n_sites)


class Patches(NamedTuple):
    """Of neighbouring cells."""

    number: Array
    """(n,) each cell's patch."""
    fold: Array
    """(n,) the fold that holds it out, or −1."""


def assigned(table: Table) -> Table:
    """With the folds of its scattered rows."""
    return table.changed(_assigned)


def of_places(n_places: int) -> Array:
    """The fold in which each is taken for a new place."""
    return (scrambled([np.arange(n_places)]) % N_FOLDS).astype(np.int64)


def holding_out(table: Table, patches: Patches | None, n_entries: int, fold: int | None) -> Table:
    """The table that a fit sees without one fold, or whole."""
    table = table.changed(partial(_holding_out, None if patches is None else patches.fold, fold))
    table.held_out = None
    if fold is not None:
        thinning = 1 + n_entries // (N_FOLDS * _MOST_GATHERED)
        key, *columns = table.reduced(partial(_held_out, patches, thinning), concatenated)
        order = np.lexsort([columns[0], key])
        values = [column[order] for column in columns]
        table.held_out = HeldOut(fold, table.n_sites, values[6:], *values[:6]) if len(key) else None
    return table


def _assigned(block: Observed) -> Observed:
    return replace(
        block, first_fold=((block.cell_keys() % N_FOLDS).astype(np.int8) + block.first_fold) % N_FOLDS
    )


def _holding_out(patch_fold: Array | None, fold: int | None, block: Observed) -> Observed:
    return (block if patch_fold is None else replace(block, patch_fold=patch_fold[block.cell])).holding_out(
        fold
    )


def _held_out(patches: Patches | None, thinning: int, block: Observed) -> Sums:
    key, count = block.cell_keys(), block.separate(block.in_fold(block.held_out))
    patch = np.where(
        block.patch_fold == block.held_out, -1 if patches is None else patches.number[block.cell], -1
    )
    # A row whose coordinates were filled in checks the filling more than the fit.
    rows = (count > 0) & ((lots(key) >> 16) % thinning == 0) & (block.gaps == 0)
    ends = (block.target, block.target) if block.excess is None else block.excess[:2]
    values = key, block.target, count, patch, *ends, np.broadcast_to(block.information, len(key))
    return tuple(part[rows] for part in (*values, *map(block.site, range(len(block.sites)))))
