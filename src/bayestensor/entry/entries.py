"""The engine's only view of its data: sums, over blocks of entries, of a function of one block."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayestensor.entry.loops import add_rows
from bayestensor.foundations.threads import in_threads
from bayestensor.foundations.typing import Array

Sums = tuple[Array, ...]

# A block's work arrays have a row per site, so blocks are cut to hold about this many sites.
_BLOCK_SITES = 512
_BLOCK_ROWS = (2048, 65536)


@dataclass(frozen=True)
class Block:
    """n entries, with their sites numbered afresh, so that nothing in a block grows with the whole."""

    sites: list[Array]
    """For each mode, the sites that occur here."""
    index: list[Array]
    """For each mode, (n,) each entry's position in `sites`."""
    target: Array
    weight: Array


class Entries(Protocol):
    def total(self, function: Callable[[Block], Sums], mode: int | None = None) -> Sums:
        """Add up `function` over all blocks.

        With a `mode`, it returns matrices with a row for each of `block.sites[mode]`, and the totals have a
        row for each of the mode's sites.
        """
        ...


class MemoryEntries:
    """Entries in memory, summed on threads."""

    def __init__(self, index: Sequence[Array], n_sites: Sequence[int], target: Array, weight: Array) -> None:
        self.n_sites = list(n_sites)
        self.blocks = [
            Block(sites, local, target[rows], weight[rows]) for rows, sites, local in cut(index, n_sites)
        ]

    def total(self, function: Callable[[Block], Sums], mode: int | None = None) -> Sums:
        parts = in_threads(function, self.blocks)
        if mode is None:
            totals = next(parts)
            for part in parts:
                totals = tuple(map(np.add, totals, part))
            return totals
        totals = ()
        for block, part in zip(self.blocks, parts, strict=True):
            totals = totals or tuple(np.zeros((self.n_sites[mode], rows.shape[1])) for rows in part)
            for total, rows in zip(totals, part, strict=True):
                add_rows(total, block.sites[mode], rows)
        return totals


def cut(index: Sequence[Array], n_sites: Sequence[int]) -> Iterator[tuple[Array, list[Array], list[Array]]]:
    """Sort entries along the mode with most sites, and yield each block's rows, sites and local index."""
    longest = int(np.argmax(n_sites))
    order = np.argsort(index[longest], kind="stable")
    n_rows = len(order)
    block_rows = np.clip(n_rows * _BLOCK_SITES // n_sites[longest], *_BLOCK_ROWS)
    # An even number of blocks keeps two threads equally busy.
    n_blocks = 1 if n_rows <= 2 * _BLOCK_ROWS[0] else 2 * max(1, round(n_rows / block_rows / 2))
    for rows in np.array_split(order, n_blocks):
        renumbered = [_renumber(column[rows], size) for column, size in zip(index, n_sites, strict=True)]
        yield rows, [sites for sites, _ in renumbered], [local for _, local in renumbered]


def _renumber(index: Array, n_sites: int) -> tuple[Array, Array]:
    if n_sites > len(index):
        sites, local = np.unique(index, return_inverse=True)
    else:
        present = np.bincount(index, minlength=n_sites) > 0
        sites, local = np.flatnonzero(present), (np.cumsum(present) - 1)[index]
    return sites.astype(np.uint32), local.astype(np.uint32)
