"""Entries cut into small, self-contained blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bayestensor.foundations.typing import Array

N_FOLDS = 8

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

    def site(self, mode: int) -> Array:
        """(n,) each entry's site."""
        return self.sites[mode][self.index[mode]]

    def merged(self, strides: Sequence[int]) -> Self:
        """With site s of each mode renamed s // stride."""
        block = self
        for mode in np.flatnonzero(np.greater(strides, 1)).tolist():
            block = block.renamed(mode, block.sites[mode] // strides[mode])
        return block

    def renamed(self, mode: int, names: Array) -> Self:
        """With these names for the mode's `sites`."""
        sites, index = list(self.sites), list(self.index)
        sites[mode], positions = np.unique(names.astype(np.uint32), return_inverse=True)
        index[mode] = positions.astype(np.uint32)[index[mode]]
        return replace(self, sites=sites, index=index)


@dataclass(frozen=True)
class Observed(Block):
    """Equal readings at equal coordinates are one entry. The entries at equal coordinates are a cell."""

    target: Array
    copies: Array
    """The entry's weight: how many readings it stands for."""
    bound: Array
    """Whether its copies are held out together. They are, unless they count how often a value came up."""
    first_fold: Array
    """The fold of its first copy. Unless it is bound, further copies go to the next folds in turn."""
    box_fold: Array
    """A fold that holds it out whole, with all around it; or −1."""
    held_out: int | None
    """The fold that the fit does not see."""
    working: Array
    """What a sweep takes for the target."""
    weight: Array
    """And for its weight. With white noise these two are the target and the copies that the fit sees."""
    cell: Array = field(default_factory=partial(np.zeros, 0, np.uint32))
    """Which of the field's cells it lies in, once those are numbered."""

    def in_fold(self, fold: int | None) -> Array:
        if fold is None:
            return np.zeros(len(self.copies))
        turn, rounds = (fold - self.first_fold) % N_FOLDS, np.floor(self.copies / N_FOLDS)
        dealt = rounds + (self.copies - N_FOLDS * rounds - turn).clip(0, 1)
        scattered = np.where(self.bound, self.copies * (turn == 0), dealt)
        return np.where(self.box_fold == fold, self.copies, scattered)

    @property
    def seen(self) -> Array:
        return self.copies - self.in_fold(self.held_out)

    def separate(self, copies: Array) -> Array:
        """How many separate measurements so many of each entry's copies are."""
        return np.where(self.bound, copies > 0, copies)

    def holding_out(self, fold: int | None) -> Self:
        return replace(self, held_out=fold, working=self.target, weight=self.copies - self.in_fold(fold))


def observed_blocks(
    index: Sequence[Array], n_sites: Sequence[int], target: Array, weight: Array
) -> list[Observed]:
    """Blocks that depend only on what was read: not on the rows' order, or on weights versus repeats.

    Their folds only number the entries of each cell, until `folds.assigned` has seen them.
    """
    order = np.lexsort([target, *(index[mode] for mode in np.argsort(n_sites, kind="stable"))])
    index, target = [column[order] for column in index], target[order]
    new_cell = np.concatenate([[True], np.any([np.diff(column) != 0 for column in index], axis=0)])
    distinct = np.flatnonzero(new_cell | (np.diff(target, prepend=np.nan) != 0))
    copies = np.add.reduceat(weight[order], distinct)
    index, target, new_cell = [column[distinct] for column in index], target[distinct], new_cell[distinct]

    starts, cell = np.flatnonzero(new_cell), np.cumsum(new_cell) - 1
    alike = np.maximum.reduceat(copies, starts) == np.minimum.reduceat(copies, starts)
    bound = (alike | np.logical_or.reduceat(copies % 1 != 0, starts))[cell]
    turn = ((np.arange(len(cell)) - starts[cell]) % N_FOLDS).astype(np.int8)
    return [
        Observed(
            block.sites,
            block.index,
            target=target[rows],
            copies=copies[rows],
            bound=bound[rows],
            first_fold=turn[rows],
            box_fold=np.full_like(turn[rows], -1),
            held_out=None,
            working=target[rows],
            weight=copies[rows],
        )
        for rows, block in _cut(index, n_sites)
    ]


def block_of(index: Sequence[Array], n_sites: Sequence[int]) -> Block:
    renumbered = [_renumber(column, size) for column, size in zip(index, n_sites, strict=True)]
    return Block([sites for sites, _ in renumbered], [local for _, local in renumbered])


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
        yield rows, block_of([column[rows] for column in index], n_sites)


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
