"""Which rows a fit does not see, so that they can check it: scattered ones, and whole boxes of neighbours.

Folds come from a hash of the coordinates, so they depend neither on the rows' order nor on their partitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import prod

import numpy as np

from bayestensor.entry.data.blocks import N_FOLDS, Block, Observed, block_of, scrambled
from bayestensor.entry.data.entries import Sums, Table
from bayestensor.foundations.typing import Array

FEWEST_TO_HOLD_OUT = 2 * N_FOLDS
"""Below this, a fold is too large a loss and too small a check."""

# A fold has so many scattered rows for each that lies in a box.
_SCATTERED_PER_BOXED = 3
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
    box: Array
    """The box that it was held out with, or −1."""
    lower: Array
    upper: Array
    information: Array
    """As in `Excess`."""

    @cached_property
    def block(self) -> Block:
        return block_of(self.index, self.n_sites)


def assigned(table: Table, is_ordered: Sequence[bool], n_entries: int) -> Table:
    """With its folds. n entries get about √n boxes: gaps, outages, or clouds, as the modes have it."""
    strides = _box_strides(table.n_sites, is_ordered, n_entries)
    can_spare_a_box = len(table.lowest(partial(_hashed, strides=strides), N_FOLDS)) == N_FOLDS
    return table.changed(partial(_assigned, strides, N_FOLDS * can_spare_a_box))


def holding_out(table: Table, is_ordered: Sequence[bool], n_entries: int, fold: int | None) -> Table:
    """The table that a fit sees without one fold, or whole."""
    table = table.changed(partial(Observed.holding_out, fold=fold))
    table.held_out = None
    if fold is not None:
        thinning = 1 + n_entries // (N_FOLDS * _MOST_GATHERED)
        strides = _box_strides(table.n_sites, is_ordered, n_entries)
        key, *columns = table.reduced(partial(_held_out, strides, thinning), _concatenated)
        order = np.lexsort([columns[0], key])
        values = [column[order] for column in columns]
        table.held_out = HeldOut(fold, table.n_sites, values[6:], *values[:6]) if len(key) else None
    return table


def _box_strides(n_sites: Sequence[int], is_ordered: Sequence[bool], n_entries: int) -> list[int]:
    unordered = prod(size for size, ordered in zip(n_sites, is_ordered, strict=True) if not ordered)
    cuts = max((np.sqrt(n_entries) / unordered) ** (1 / max(sum(is_ordered), 1)), 2)
    return [
        int(np.ceil(size / cuts)) if ordered else 1 for size, ordered in zip(n_sites, is_ordered, strict=True)
    ]


def _hashed(block: Block, strides: Sequence[int]) -> Array:
    return scrambled([block.site(mode) // stride for mode, stride in enumerate(strides)])


def _assigned(strides: Sequence[int], n_box_folds: int, block: Observed) -> Observed:
    first = (_hashed(block, [1] * len(strides)) % N_FOLDS).astype(np.int8)
    box = ((_hashed(block, strides) >> 32) % (N_FOLDS * _SCATTERED_PER_BOXED)).astype(np.int8)
    return replace(
        block, first_fold=(first + block.first_fold) % N_FOLDS, box_fold=np.where(box < n_box_folds, box, -1)
    )


def _held_out(strides: Sequence[int], thinning: int, block: Observed) -> Sums:
    key, count = _hashed(block, [1] * len(strides)), block.separate(block.in_fold(block.held_out))
    box = np.where(block.box_fold == block.held_out, (_hashed(block, strides) >> 1).astype(np.int64), -1)
    # A row whose coordinates were filled in checks the filling more than the fit.
    rows = (count > 0) & ((key >> 16) % thinning == 0) & (block.gaps == 0)
    ends = (block.target, block.target) if block.excess is None else block.excess[:2]
    values = key, block.target, count, box, *ends, np.broadcast_to(block.information, len(key))
    return tuple(part[rows] for part in (*values, *map(block.site, range(len(strides)))))


def _concatenated(parts: list[Sums]) -> Sums:
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
