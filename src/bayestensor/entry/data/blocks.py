"""Entries cut into small, self-contained blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayestensor.foundations.typing import Array

N_FOLDS = 8
GAP_BITS = 60
"""Further columns share the last bit."""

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

    def targets(self, n_targets: int) -> Array:
        """(n,) which target each entry is of. Several are the sites of the last mode."""
        return self.site(-1) if n_targets > 1 else np.zeros(len(self.index[0]), np.intp)

    def cell_keys(self) -> Array:
        """(n,) a hash of each entry's sites."""
        return scrambled([self.site(mode) for mode in range(len(self.sites))])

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


class Excess(NamedTuple):
    """Of entries that say less than a plain reading: their known variance beyond the common noise."""

    lower: Array
    upper: Array
    """The interval in which the latent lies; a point for an exact reading."""
    of_site: Array
    """The variance of the Gaussian reading, the entry's target, that stands in for that interval."""
    of_row: Array
    """The variance that its target's own noise and its missing coordinates add."""
    information: Array
    """Roughly, its precision as a share of what it would be without these."""

    @property
    def variance(self) -> Array:
        return self.of_site + self.of_row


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
    patch_fold: Array
    """A fold that holds it out whole, with all around it; or −1."""
    held_out: int | None
    """The fold that the fit does not see."""
    working: Array
    """What a sweep takes for the target."""
    weight: Array
    """And for its weight. With white noise these two are the target and the copies that the fit sees."""
    cell: Array = field(default_factory=partial(np.zeros, 0, np.uint32))
    """Which of the field's cells it lies in, once those are numbered."""
    marks: Array | None = None
    """See `marked`."""
    reading: Array | None = None
    """In its own units, once the target is the latent."""
    excess: Excess | None = None
    idle: Block | None = None
    """The sites along modes that the model leaves out."""

    @property
    def censored(self) -> Array:
        return np.zeros(len(self.copies), np.int8) if self.marks is None else (self.marks + 1) % 4 - 1

    @property
    def gaps(self) -> Array:
        """A bit for each column in which its coordinate was missing."""
        return np.zeros(len(self.copies), np.int8) if self.marks is None else self.marks >> 2

    @property
    def information(self) -> Array | float:
        return 1.0 if self.excess is None else self.excess.information

    @property
    def own_weight(self) -> Array:
        """Of one of its measurements."""
        return np.where(self.bound & (self.copies > 0), self.copies, 1)

    def in_fold(self, fold: int | None) -> Array:
        if fold is None:
            return np.zeros(len(self.copies))
        turn, rounds = (fold - self.first_fold) % N_FOLDS, np.floor(self.copies / N_FOLDS)
        dealt = rounds + (self.copies - N_FOLDS * rounds - turn).clip(0, 1)
        scattered = np.where(self.bound, self.copies * (turn == 0), dealt)
        return np.where(self.patch_fold == fold, self.copies, scattered)

    @property
    def seen(self) -> Array:
        return self.copies - self.in_fold(self.held_out)

    def separate(self, copies: Array) -> Array:
        """How many separate measurements so many of each entry's copies are."""
        return np.where(self.bound, copies > 0, copies)

    def keeping(self, modes: Sequence[int], columns: Array) -> Self:
        """Gaps count only in the `columns` that are true."""
        marks = None if self.marks is None else self.marks & marked(np.full(1, -1), columns[None])
        others = [mode for mode in range(len(self.sites)) if mode not in modes]
        kept, idle = (
            Block([self.sites[k] for k in own], [self.index[k] for k in own]) for own in (modes, others)
        )
        return replace(self, sites=kept.sites, index=kept.index, idle=idle, marks=marks)

    def holding_out(self, fold: int | None) -> Self:
        return replace(self, held_out=fold, working=self.target, weight=self.copies - self.in_fold(fold))


def marked(censored: Array, missing: Array) -> Array:
    """One number for a reading's censoring (−1, 0, +1) and its missing coordinates (n, columns)."""
    bits = 4 << np.arange(missing.shape[1]).clip(max=GAP_BITS - 1)
    return np.bitwise_or.reduce(missing * bits, axis=1, initial=0) + censored % 4


def observed_blocks(
    index: Sequence[Array], n_sites: Sequence[int], target: Array, weight: Array, marks: Array | None = None
) -> list[Observed]:
    """Blocks that depend only on what was read: not on the rows' order, or on weights versus repeats.

    Their folds only number the entries of each cell, until `folds.assigned` has seen them.
    """
    values = [target] if marks is None else [marks, target]
    order = np.lexsort([*values, *(index[mode] for mode in np.argsort(n_sites, kind="stable"))])
    index, values = [column[order] for column in index], [column[order] for column in values]
    new_cell, new_value = (
        np.concatenate([[True], np.any([column[1:] != column[:-1] for column in columns], axis=0)])
        for columns in (index, values)
    )
    distinct = np.flatnonzero(new_cell | new_value)
    copies = np.add.reduceat(weight[order], distinct)
    index, target, new_cell = [column[distinct] for column in index], values[-1][distinct], new_cell[distinct]
    marks = None if marks is None else values[0][distinct]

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
            patch_fold=np.full_like(turn[rows], -1),
            held_out=None,
            working=target[rows],
            weight=copies[rows],
            marks=None if marks is None else marks[rows],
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


def lots(keys: Array) -> Array:
    """For a sample of entries, from their cells' keys. A few cells may hold them all, so each has its own."""
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    turn = np.arange(len(keys)) - first[cell]
    return np.where(turn > 0, scrambled([keys, turn]), keys)


def scrambled(keys: list[Array]) -> Array:
    """A hash of each row of keys, by multiplying and folding."""
    state = np.ones(len(keys[0]), np.uint64)
    for key in keys:
        state += key.astype(np.uint64)
        for _ in range(2):
            state *= np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(32)
    return state
