"""Entries cut into small, self-contained blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayestensor.foundations.typing import Array

N_FOLDS = 8
FEWEST_TO_HOLD_OUT = 16
"""Below this, a fold is too large a loss and too small a check."""

_MOST_BOUND = 8
_DESIGN_LEVELS, _DESIGN_CELLS = 4, 64

# A block's work arrays have a row per site, so blocks are cut to hold about this many sites.
_BLOCK_SITES = 1024
_BLOCK_ROWS = (2048, 32768)


@dataclass(frozen=True)
class Block:
    """n entries, with their sites numbered afresh, so that nothing in a block grows with the whole."""

    sites: list[Array]
    """For each mode, the sites that occur here."""
    index: list[Array]
    """For each mode, (n,) each entry's position in `sites`."""

    def at_entries(self, by_site: Array, mode: int) -> Array:
        return by_site[self.sites[mode]][self.index[mode]]


@dataclass(frozen=True)
class Observed(Block):
    target: Array
    copies: Array
    """How many readings each entry stands for."""
    bound: Array
    """Whether it is held out whole, with all else at its coordinates.

    A few readings at one place often share an error, or are one reading repeated. Left in, one would give the
    others away.
    """
    first_fold: Array
    """The fold of its first reading. Unless it is bound, further readings go to the next folds in turn."""
    held_out: int | None
    """The fold that the fit does not see."""
    weight: Array
    """The readings that it does see, times how far it trusts them."""
    cluster_size: float = 1.0
    """So many entries together are one check on the fit."""

    def in_fold(self, fold: int | None) -> Array:
        if fold is None:
            return np.zeros(len(self.copies))
        turn, rounds = (fold - self.first_fold) % N_FOLDS, np.floor(self.copies / N_FOLDS)
        dealt = rounds + (self.copies - N_FOLDS * rounds - turn).clip(0, 1)
        return np.where(self.bound, self.copies * (turn == 0), dealt)

    @property
    def checks(self) -> Array:
        """How many separate checks on the fit each entry's held-out readings give."""
        held_out = self.in_fold(self.held_out)
        return np.where(self.bound, held_out > 0, held_out) / self.cluster_size

    @property
    def seen(self) -> Array:
        return self.copies - self.in_fold(self.held_out)

    def holding_out(self, fold: int | None) -> Self:
        return replace(self, held_out=fold, weight=self.copies - self.in_fold(fold))

    def merged(self, strides: Sequence[int]) -> Self:
        """With site s of each mode renamed s // stride."""
        pairs = [
            np.unique(sites // n, return_inverse=True) for sites, n in zip(self.sites, strides, strict=True)
        ]
        index = [
            at if n == 1 else renamed.astype(np.uint32)[at]
            for (_, renamed), at, n in zip(pairs, self.index, strides, strict=True)
        ]
        return replace(self, sites=[sites for sites, _ in pairs], index=index)


def observed_blocks(
    index: Sequence[Array], n_sites: Sequence[int], target: Array, weight: Array
) -> list[Observed]:
    """Blocks that depend only on what was read: not on the rows' order, or on weights versus repeats."""
    order = np.lexsort([target, *(index[mode] for mode in np.argsort(n_sites, kind="stable"))])
    index, target = [column[order] for column in index], target[order]
    new_cell = np.concatenate([[True], np.any([np.diff(column) != 0 for column in index], axis=0)])
    distinct = np.flatnonzero(new_cell | (np.diff(target, prepend=np.nan) != 0))
    copies = np.add.reduceat(weight[order], distinct)
    index, target, new_cell = [column[distinct] for column in index], target[distinct], new_cell[distinct]

    starts, cell = np.flatnonzero(new_cell), np.cumsum(new_cell) - 1
    alike = np.maximum.reduceat(copies, starts) == np.minimum.reduceat(copies, starts)
    most_bound = 1 if is_small_design(n_sites) else _MOST_BOUND
    bound = (alike & (np.diff(starts, append=len(cell)) <= most_bound))[cell]
    place_in_cell = np.where(bound, 0, np.arange(len(cell)) - starts[cell])
    first_fold = (scrambled([*index, place_in_cell]) % N_FOLDS).astype(np.int8)
    return [
        Observed(
            block.sites,
            block.index,
            target[rows],
            copies[rows],
            bound[rows],
            first_fold[rows],
            None,
            copies[rows],
        )
        for rows, block in _cut(index, n_sites)
    ]


def is_small_design(n_sites: Sequence[int]) -> bool:
    """One that cannot spare a whole cell, so that its replicates are held out one by one."""
    return max(n_sites) <= _DESIGN_LEVELS or math.prod(n_sites) <= _DESIGN_CELLS


def query_blocks(index: Sequence[Array], n_sites: Sequence[int]) -> list[tuple[Array, Block]]:
    """Blocks to predict at, each with the rows that it holds."""
    order = np.argsort(index[int(np.argmax(n_sites))])
    return [(order[rows], block) for rows, block in _cut([column[order] for column in index], n_sites)]


def _cut(index: Sequence[Array], n_sites: Sequence[int]) -> Iterator[tuple[slice, Block]]:
    """Cut entries that are sorted along the mode with most sites."""
    n_rows = len(index[0])
    block_rows = np.clip(n_rows * _BLOCK_SITES // max(n_sites), *_BLOCK_ROWS)
    # An even number of blocks keeps two threads equally busy.
    n_blocks = 1 if n_rows <= 2 * _BLOCK_ROWS[0] else 2 * max(1, round(n_rows / block_rows / 2))
    for number in range(n_blocks):
        rows = slice(number * n_rows // n_blocks, (number + 1) * n_rows // n_blocks)
        renumbered = [_renumber(column[rows], size) for column, size in zip(index, n_sites, strict=True)]
        yield rows, Block([sites for sites, _ in renumbered], [local for _, local in renumbered])


def _renumber(index: Array, n_sites: int) -> tuple[Array, Array]:
    if n_sites > len(index):
        sites, local = np.unique(index, return_inverse=True)
    else:
        present = np.bincount(index, minlength=n_sites) > 0
        sites, local = np.flatnonzero(present), (np.cumsum(present) - 1)[index]
    return sites.astype(np.uint32), local.astype(np.uint32)


def scrambled(keys: list[Array]) -> Array:
    """A hash of each row of keys, by multiplying and folding."""
    state = np.ones(len(keys[0]), np.uint64)
    for key in keys:
        state += key.astype(np.uint64)
        for _ in range(2):
            state *= np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(32)
    return state
